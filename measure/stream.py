"""The saturated-stream estimate of receive DMA (Du, Chang and Lin, 2009).

With the link full, the NIC is always receiving. So the time from a poll, which gives it fresh
buffers, to its next interrupt, divided by the packets that this brings, is one packet's DMA.
"""

import time
from contextlib import ExitStack

import numpy as np

from latprobe.host.errors import UsageError
from latprobe.host.netns import NAMED, Namespace
from latprobe.host.stop import get_stop_reason
from latprobe.lab.traffic.readers import reading
from latprobe.lab.traffic.senders import Sender
from latprobe.lab.traffic.sockets import flow, source_socket
from latprobe.measure.config import Address
from latprobe.timeline.assembly import unavailable
from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Stage
from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.rows import get_timestamps
from latprobe.tracer.capture.session import Port, open_session

_SECONDS = 1.0
_SEND_BYTES = 16_384
_WINDOW_BYTES = 4 << 20
_MAX_SENDS = 100_000
_MIN_INTERRUPTS = 10
_ARRIVAL_POINTS = {"IRQ", "SCHEDULED", "POLL", "GRO", "RECEIVED", "COMPLETED"}


def estimate_dma_rx(
    port: Port, source: Namespace, to: Address, sink_port: int | None, cpu: int
) -> Stage:
    batches = [np.empty((2, 0), np.int64)]
    with ExitStack() as stack:
        if sink_port:
            stream = stack.enter_context(source_socket(source, to, sink_port, tcp=True))
        else:
            ends = stack.enter_context(
                flow(source, _owner_of(to, stack), to, tcp=True, size=_WINDOW_BYTES)
            )
            stack.enter_context(reading(ends.sink, "blocking", cpu, shares_cpu=True))
            stream = ends.source
        sender = Sender(stream, to, 0, _SEND_BYTES, 0, cpu)
        config = CaptureConfig(forwards=True, protocol="tcp", ipv6=to.version == 6)
        session = stack.enter_context(open_session(config))
        session.select_ports(port)
        probes = session.probes.values()
        session.attach_probes([p.name for p in probes if p.points <= _ARRIVAL_POINTS])
        deadline, sent_count = time.monotonic() + _SECONDS, 0
        while time.monotonic() < deadline and sent_count < _MAX_SENDS and not get_stop_reason():
            sent_count += sender.send(64).count
            session.drain()
            for rows in session.correlator.take_rows():
                irq, gro, received = get_timestamps(rows, ("IRQ", "GRO", "RECEIVED")).values()
                batches.append(np.stack([irq.ns, gro.fill_from(received).ns]))
    ns = per_packet_ns(*np.concatenate(batches, axis=1))
    if len(ns) < _MIN_INTERRUPTS:
        return unavailable("dma_rx", "the stream raised too few interrupts: the NIC was polled")
    return Stage(
        name="dma_rx",
        basis="estimated",
        reason="under a saturating TCP stream: from one poll to the next interrupt, a packet",
        start="the last packet of a poll",
        end="the next interrupt",
        ns=Series.of("dma_rx_ns", ns),
        raw_ns=Series.of("dma_rx_raw_ns", ns),
    )


def per_packet_ns(interrupt_ns: Array, taken_ns: Array) -> Array:
    """For each packet: when its interrupt came (0 if it had none), and when the driver took it."""
    interrupts, packets = np.unique(interrupt_ns[interrupt_ns > 0], return_counts=True)
    taken = np.sort(taken_ns)
    before = np.searchsorted(taken, interrupts) - 1
    return np.asarray(((interrupts - taken[before]) / packets)[before >= 0])


def _owner_of(address: Address, stack: ExitStack) -> Namespace:
    for path in sorted(NAMED.glob("*")):
        namespace = stack.enter_context(Namespace(path))
        links = namespace.query("address", "show", "to", str(address))
        if any(link.get("addr_info") for link in links):
            return namespace
    raise UsageError(
        f"--saturate needs a TCP server on {address} that reads what it is sent",
        "start one there, such as `nc -lk 5001 >/dev/null`, and add --stream-port 5001",
    )
