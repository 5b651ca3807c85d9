"""What a row's copy of the packet's first bytes says. The copy is never saved."""

import ipaddress
from collections.abc import Collection

import numpy as np

from latprobe.timeline.series import Array

TCP, UDP, ESP = 6, 17, 50
_NAMES = {1: "icmp", TCP: "tcp", UDP: "udp", ESP: "esp", 58: "icmp6"}

FLOW = np.dtype(
    [
        ("version", "u1"),
        ("protocol", "u1"),
        ("ports", ">u2", 2),
        ("source", "u1", 16),
        ("destination", "u1", 16),
    ]
)


def _is_ipv4(rows: Array) -> Array:
    return np.asarray(rows["header"][:, 0] >> 4 == 4)


def get_protocols(rows: Array) -> Array:
    return np.where(_is_ipv4(rows), rows["header"][:, 9], rows["header"][:, 6])


def is_later_fragment(rows: Array) -> Array:
    """For IPv4. An IPv6 fragment has a protocol number of its own."""
    header = rows["header"]
    return np.asarray(_is_ipv4(rows) & (header[:, 6] & 0x1F | header[:, 7] != 0))


def get_transport_bytes(rows: Array) -> Array:
    """Return the 8 bytes after the IP header; zeros for a later fragment or a short copy."""
    header = rows["header"]
    offsets = np.where(_is_ipv4(rows), (header[:, 0] & 15).astype(int) * 4, 40)
    is_present = (offsets + 8 <= rows["header_length"]) & ~is_later_fragment(rows)
    columns = (offsets * is_present)[:, None] + np.arange(8)
    return np.asarray(np.take_along_axis(header, columns, axis=1) * is_present[:, None], np.uint8)


def get_ports(rows: Array) -> Array:
    """Return the source and destination ports; zeros for protocols that have none."""
    both = np.ascontiguousarray(get_transport_bytes(rows)[:, :4]).view(">u2")
    return np.asarray(both * np.isin(get_protocols(rows), (TCP, UDP))[:, None])


def get_flows(rows: Array) -> Array:
    header, is_ipv4 = rows["header"], _is_ipv4(rows)
    flows = np.zeros(len(rows), FLOW)
    flows["version"], flows["protocol"] = header[:, 0] >> 4, get_protocols(rows)
    flows["ports"] = get_ports(rows)
    for field, ipv4_offset, ipv6_offset in (("source", 12, 8), ("destination", 16, 24)):
        flows[field][is_ipv4, :4] = header[is_ipv4, ipv4_offset : ipv4_offset + 4]
        flows[field][~is_ipv4] = header[~is_ipv4, ipv6_offset : ipv6_offset + 16]
    return flows


def is_addressed_to(rows: Array, addresses: Collection[bytes]) -> Array:
    """Return which packets are multicast, or are for one of the packed `addresses`."""
    destinations = np.ascontiguousarray(get_flows(rows)["destination"])
    is_group = destinations[:, 0] >= np.where(_is_ipv4(rows), 224, 0xFF)
    is_listed = np.isin(destinations.view("S16")[:, 0], np.array(list(addresses), "S16"))
    return np.asarray((is_group | is_listed) & (rows["header_length"] > 0))


def format_flow(flow: np.void) -> str:
    def format_endpoint(address: Array, port: int) -> str:
        is_ipv4 = flow["version"] == 4
        text = str(ipaddress.ip_address(address[: 4 if is_ipv4 else 16].tobytes()))
        return text if not port else f"{text}:{port}" if is_ipv4 else f"[{text}]:{port}"

    protocol = _NAMES.get(int(flow["protocol"]), f"protocol {flow['protocol']}")
    ends = map(format_endpoint, (flow["source"], flow["destination"]), flow["ports"], strict=True)
    return f"{protocol} {' > '.join(ends)}"
