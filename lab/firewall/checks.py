"""Finds out with real packets what a private network's firewall lets through."""

import socket
from contextlib import suppress

from latprobe.host.cpus import choose_cpu, pinned
from latprobe.host.errors import LatprobeError
from latprobe.host.netns import Namespace
from latprobe.lab.firewall.idle import idle_sources
from latprobe.lab.network import LEFT
from latprobe.lab.traffic.senders import Address, family
from latprobe.lab.traffic.sockets import sink_socket

_TIMEOUT_S = 2


def require_on_path(sender: Namespace, receiver: Namespace, to: Address, count: int) -> None:
    """The last of `count` idle rules must drop its packet, and the next address must pass."""
    sources = idle_sources(count + 1, to.version == 6)[-2:]
    for interface in ("all", LEFT):  # nothing but a rule may drop them
        receiver.set_sysctl(f"net/ipv4/conf/{interface}/rp_filter", 0)
    first = None
    # From one CPU they cannot overtake each other, so there is no need to wait for the lost one.
    with sink_socket(receiver, to, 0, tcp=False) as sink, pinned(choose_cpu(None)):
        for source in sources:
            with sender.entered(), socket.socket(family(to), socket.SOCK_DGRAM) as spoofed:
                spoofed.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, True)
                spoofed.bind((str(source), 0))
                spoofed.sendto(source.packed, sink.getsockname())
        sink.settimeout(_TIMEOUT_S)
        with suppress(TimeoutError):
            first = sink.recv(16)
    if first is None:
        raise LatprobeError("it dropped a packet that no rule matches")
    if first != sources[-1].packed:
        raise LatprobeError("its rules are not on the path: a packet that one must drop came in")
