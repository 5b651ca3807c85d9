"""Finds out whether anything depends on an interface."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from latprobe.host.errors import LatprobeError, UsageError
from latprobe.host.interfaces import find_interface
from latprobe.host.netns import NAMED, Namespace

_STACKED_KINDS = ("vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec")


def require_spare(name: str) -> dict[str, Any]:
    """What `ip link` says of an interface that nothing uses."""
    with Namespace() as home:
        interface = find_interface(name, home)
        link = home.query("address", "show", "dev", name)[0]
        if use := next(_uses(home, link), None):
            raise UsageError(
                f"{name} is in use: {use}", "give --take a spare NIC, or leave --take out"
            )
    if interface.kind not in (None, "veth") or link["link_type"] != "ether":
        kind = interface.kind or link["link_type"]
        raise UsageError(f"{name} is a {kind} interface", "give --take a spare Ethernet NIC")
    return link


def _uses(home: Namespace, link: dict[str, Any]) -> Iterator[str]:
    """Any interface that is up gets an IPv6 link-local address and its routes: they are no use."""
    name = link["ifname"]
    for address in link["addr_info"]:
        if (address["family"], address["scope"]) != ("inet6", "link"):
            yield f"it has the address {address['local']}"
    if "master" in link:
        yield f"it is a port of {link['master']}"
    for route in home.query("route", "show", "table", "all", "dev", name):
        if route.get("protocol") != "kernel" or not route["dst"].startswith(("fe80:", "ff00:")):
            yield f"it has a route to {route['dst']}"
    if "xdp" in link:
        yield "it has an XDP program"
    for qdisc in json.loads(home.run(["tc", "-json", "qdisc", "show", "dev", name])):
        if qdisc["handle"] != "0:":  # the default ones have none
            yield f"it has a {qdisc['kind']} qdisc"
    for other in home.query("link", "show"):
        if other.get("link") == name and _kind(other) != "veth":
            yield f"{other['ifname']} runs on top of it"
    for other in _links_elsewhere(home):
        if other.get("link_index") == link["ifindex"] and _kind(other) in _STACKED_KINDS:
            yield f"{other['ifname']} runs on top of it, in another network namespace"


def _kind(link: dict[str, Any]) -> str | None:
    kind: str | None = link.get("linkinfo", {}).get("info_kind")
    return kind


def _links_elsewhere(home: Namespace) -> Iterator[dict[str, Any]]:
    """A container's macvlan leaves no sign on its parent, which often has no address."""
    seen = {home.inode}
    processes = [process / "ns/net" for process in Path("/proc").glob("[0-9]*")]
    for path in [*NAMED.glob("*"), *processes]:
        with suppress(OSError, LatprobeError), Namespace(path) as namespace:
            if namespace.inode not in seen:
                seen.add(namespace.inode)
                yield from namespace.query("link", "show")
