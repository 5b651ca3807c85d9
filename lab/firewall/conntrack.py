"""Deletes connection tracking entries through ctnetlink."""

import socket
import struct
from collections.abc import Iterable

from latprobe.host.netns import Namespace
from latprobe.lab.traffic.senders import Address, family

_NETLINK_NETFILTER = 12
_CT_DELETE = 1 << 8 | 2  # NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE
_NLM_F_REQUEST = 1
_NLA_F_NESTED = 0x8000
_CTA_TUPLE_ORIG, _CTA_TUPLE_IP, _CTA_TUPLE_PROTO = 1, 1, 2
_CTA_IP_SOURCE = {4: 1, 6: 3}  # the destination's type is the next number
_CTA_PROTO_NUM, _CTA_PROTO_SRC_PORT, _CTA_PROTO_DST_PORT = 1, 2, 3


def delete_entries(
    namespace: Namespace,
    protocol: int,
    source: Address,
    source_ports: Iterable[int],
    destination: Address,
    port: int,
) -> None:
    """Delete the entry of each source port. Replies are not read: an entry may not exist."""
    source_type = _CTA_IP_SOURCE[source.version]
    addresses = _pack(source_type, source.packed) + _pack(source_type + 1, destination.packed)
    with namespace.entered():
        netlink = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
    with netlink:
        for source_port in source_ports:
            ports = (
                _pack(_CTA_PROTO_NUM, bytes([protocol]))
                + _pack(_CTA_PROTO_SRC_PORT, source_port.to_bytes(2))
                + _pack(_CTA_PROTO_DST_PORT, port.to_bytes(2))
            )
            body = struct.pack("B3x", family(source)) + _pack(
                _CTA_TUPLE_ORIG | _NLA_F_NESTED,
                _pack(_CTA_TUPLE_IP | _NLA_F_NESTED, addresses)
                + _pack(_CTA_TUPLE_PROTO | _NLA_F_NESTED, ports),
            )
            netlink.send(struct.pack("IHH8x", 16 + len(body), _CT_DELETE, _NLM_F_REQUEST) + body)


def _pack(attribute_type: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), attribute_type) + value + bytes(-len(value) % 4)
