"""Sets up `af-xdp` or `metal` at the near end of a path."""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from latprobe.host.errors import UnsupportedError
from latprobe.host.links import wait_for_link
from latprobe.lab.bypass.endpoint import Endpoint
from latprobe.lab.bypass.metal import metal_port
from latprobe.lab.bypass.xdp import Claim, xdp_port
from latprobe.lab.rtt.echo import bound
from latprobe.lab.rtt.exchange import NoAnswerError
from latprobe.lab.rtt.paths import Path

NEEDS_NIC = UnsupportedError("metal needs a NIC of its own", "--take a spare Intel 82574 (e1000e)")
_ARP_WAIT_S = 3
_DISCARD_PORT = 9


@contextmanager
def bypassed(stack: str, path: Path, serves_on: int | None = None) -> Iterator[Endpoint]:
    """It gets the UDP port `serves_on`, or else a free one."""
    if path.address is None or ":" in path.address:
        raise UnsupportedError(f"{stack} speaks IPv4 only")
    with ExitStack() as held:
        # Holding the port in the kernel keeps other programs from being given it.
        holder = bound(path.near, socket.SOCK_DGRAM, path.address, serves_on or 0)
        number = held.enter_context(holder).getsockname()[1]
        if stack == "metal":
            if path.nic is None:
                raise NEEDS_NIC
            port = held.enter_context(metal_port(path.nic, path.near))
        else:
            claim = Claim(path.address, number, bool(serves_on)) if path.next_hop else None
            port = held.enter_context(xdp_port(path.near, path.interface, claim))
            wait_for_link(path.near, path.interface)  # many drivers restart it for XDP
        yield Endpoint(stack, port, path.address, number)


def next_hop_mac(path: Path) -> str | None:
    """The kernel's answer, where the kernel keeps the interface's ARP to itself."""
    if path.next_hop is None:
        return None
    deadline = time.monotonic() + _ARP_WAIT_S
    while time.monotonic() < deadline:
        for entry in path.near.query("neighbour", "show", path.next_hop, "dev", path.interface):
            if "lladdr" in entry:
                return str(entry["lladdr"])
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as prompt:
            prompt.sendto(b"", (path.to, _DISCARD_PORT))
        time.sleep(0.2)
    raise NoAnswerError(f"{path.next_hop} does not answer ARP")
