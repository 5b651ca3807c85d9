"""Link state, and the devices below a bond, bridge, VLAN or macvlan."""

import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from latprobe.host.errors import LatprobeError
from latprobe.host.interfaces import Interface, find_interface
from latprobe.host.netns import NAMED, Namespace

LINK_TIMEOUT_S = 10  # copper takes about four seconds to negotiate

# For these kinds IFLA_LINK is the lower device. For a veth it is the peer.
_STACKED_KINDS = ("vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec")
_UNNAMED_NAMESPACES = (Path("/proc/thread-self/ns/net"), Path("/proc/1/ns/net"))
_NLMSG_ERROR, _RTM_GETNSID, _NLM_F_REQUEST, _NETNSA_FD = 2, 90, 1, 3
# nlmsghdr, a padded rtgenmsg and one 32-bit attribute: the layout of request and reply
_NSID_MESSAGE = struct.Struct("IHH8x4xHHi")


def wait_for_link(namespace: Namespace, name: str) -> None:
    """Block until interface `name` can transmit, or raise after LINK_TIMEOUT_S."""
    deadline = time.monotonic() + LINK_TIMEOUT_S
    while time.monotonic() < deadline:
        (link,) = namespace.query("link", "show", "dev", name)
        # operstate lags the carrier by up to 1 s in both directions, so check both.
        if "LOWER_UP" in link["flags"] and link["operstate"] in ("UP", "UNKNOWN"):
            return
        time.sleep(0.1)
    find_interface(name, namespace).require_up()


def walk_device_stack(
    namespace: Namespace, name: str, stack: ExitStack
) -> Iterator[tuple[Namespace, str]]:
    """Yield interface `name`, then its lower devices. `stack` owns any namespace opened."""
    yield namespace, name
    for link in namespace.query("link", "show"):
        if link.get("master") == name:
            yield from walk_device_stack(namespace, link["ifname"], stack)
        if (
            link["ifname"] != name
            or link.get("linkinfo", {}).get("info_kind") not in _STACKED_KINDS
        ):
            continue
        if "link_netnsid" not in link:
            yield from walk_device_stack(namespace, link["link"], stack)
        elif lower_namespace := _open_namespace_by_id(namespace, link["link_netnsid"], stack):
            for lower in lower_namespace.query("link", "show"):
                if lower["ifindex"] == link["link_index"]:
                    yield from walk_device_stack(lower_namespace, lower["ifname"], stack)


def find_nic(
    namespace_name: str | None, name: str | None = None, destination: object = None
) -> Interface | None:
    """Return the PCI NIC at or below interface `name`, or on the route to `destination`.

    An unknown name or missing route gives None: the command reports it when it opens the path.
    """
    if not (name or destination):
        return None
    with suppress(LatprobeError), ExitStack() as stack:
        namespace = stack.enter_context(
            Namespace.named(namespace_name) if namespace_name else Namespace()
        )
        name = name or get_route(namespace, str(destination))["dev"]
        for owner, device_name in walk_device_stack(namespace, name, stack):
            if (interface := find_interface(device_name, owner)).pci_address:
                return interface
    return None


def get_route(namespace: Namespace, destination: str) -> dict[str, str]:
    """Return `ip route get` for an address, which may carry a %interface scope."""
    address, _, scope = destination.partition("%")
    return namespace.query("route", "get", address, *(["oif", scope] if scope else []))[0]


def _open_namespace_by_id(namespace: Namespace, nsid: int, stack: ExitStack) -> Namespace | None:
    """The kernel maps only a descriptor to an ID, so try our own, init's and the named ones."""
    with namespace.entered():
        netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
    with netlink:
        for path in (*_UNNAMED_NAMESPACES, *NAMED.glob("*")):
            with suppress(OSError), path.open("rb") as file:
                header = _NSID_MESSAGE.size, _RTM_GETNSID, _NLM_F_REQUEST
                netlink.send(_NSID_MESSAGE.pack(*header, 8, _NETNSA_FD, file.fileno()))
                reply = _NSID_MESSAGE.unpack_from(netlink.recv(4096))
                if reply[1] != _NLMSG_ERROR and reply[-1] == nsid:
                    return stack.enter_context(Namespace(path))
    return None
