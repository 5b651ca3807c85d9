"""Turns interface names into the devices that the probes see their packets on."""

import ipaddress
from collections.abc import Sequence
from contextlib import ExitStack

from latprobe.host.interfaces import Interface, all_interfaces, find_interface
from latprobe.host.links import walk_device_stack
from latprobe.host.machine import read_setting
from latprobe.host.netns import Namespace
from latprobe.measure.config import PacketFilter
from latprobe.tracer.capture.classes import HostView
from latprobe.tracer.capture.session import Device, Port

# These take only some of their lower device's packets.
_SELECTIVE_KINDS = ("vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec")
_TUNNEL_KINDS = {"vxlan", "geneve", "gre", "gretap", "ip6gre", "ip6gretap", "ipip", "sit"}
_TUNNEL_KINDS |= {"ip6tnl", "wireguard", "xfrm", "vti", "vti6"}


def open_namespace(packet_filter: PacketFilter, stack: ExitStack) -> Namespace:
    name = packet_filter.netns
    return stack.enter_context(Namespace.named(name) if name else Namespace())


def resolve_port(namespace: Namespace, interface: Interface) -> Port:
    """Return `interface` and the devices below it.

    netif_receive_skb fires once, on the lowest device, before a VLAN or a bond takes the packet.
    """
    port = [Device(namespace.inode, interface.index)]
    if interface.kind == "veth":
        return port
    with ExitStack() as stack:
        _, *lower_devices = walk_device_stack(namespace, interface.name, stack)
        for owner, name in lower_devices:
            port.append(Device(owner.inode, find_interface(name, owner).index, is_input_only=True))
    return port


def list_tunnels(namespace: Namespace) -> Port:
    """Return the devices on which a decapsulated packet arrives again."""
    tunnels = [each for each in all_interfaces(namespace) if each.kind in _TUNNEL_KINDS]
    return [Device(namespace.inode, each.index, is_input_only=True) for each in tunnels]


def is_forwarding(namespace: Namespace, interface: Interface) -> bool:
    with namespace.entered():
        switches = ("ipv4/ip_forward", "ipv6/conf/all/forwarding")
        return interface.is_bridged or "1" in (read_setting(f"/proc/sys/net/{s}") for s in switches)


def build_host_view(
    namespace: Namespace, interfaces: Sequence[Interface], forwards: bool = False
) -> HostView:
    """`interfaces` are the ports, in order. With `forwards`, packets may be for other hosts."""
    accepted_inputs = {
        index: _list_upper_indexes(namespace, interface)
        for index, interface in enumerate(interfaces)
        if interface.kind in _SELECTIVE_KINDS
    }
    return HostView(_list_local_addresses(namespace) if forwards else None, accepted_inputs)


def _list_upper_indexes(namespace: Namespace, interface: Interface) -> set[int]:
    links = namespace.query("link", "show")
    names = [interface.name]
    for name in names:
        uppers = [link["ifname"] for link in links if link.get("link") == name]
        masters = [link["master"] for link in links if link["ifname"] == name and "master" in link]
        names += [upper for upper in uppers + masters if upper not in names]
    return {link["ifindex"] for link in links if link["ifname"] in names}


def _list_local_addresses(namespace: Namespace) -> list[bytes]:
    entries = [entry for link in namespace.query("address", "show") for entry in link["addr_info"]]
    texts = [entry[key] for entry in entries for key in ("local", "broadcast") if key in entry]
    return [ipaddress.ip_address(text).packed for text in texts]
