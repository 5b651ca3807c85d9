"""The steps of a block of traffic: sending it, and waiting for its last packets."""

import math
import time
from collections.abc import Callable

import numpy as np

from latprobe.host.stop import get_stop_reason
from latprobe.timeline.sent import Sent
from latprobe.timeline.series import Array
from latprobe.tracer.capture.capture import BlockKind, Capture

Progress = Callable[[str], None]
Traffic = Callable[[int], Sent]  # sends up to that many packets

POLL_INTERVAL_S = 0.02
_ARRIVAL_TIMEOUT_S = 0.06
_SEND_TIMEOUT_S = 0.3  # longer than TCP's cork timer and its shortest retransmission timeout
_STOP_TIMEOUT_S = 1.0
_MAX_EVENTS_PER_PACKET = 128
_MAX_TIMED_BURSTS = 64


def send_block(capture: Capture, traffic: Traffic, count: int) -> Array | None:
    """Send `count` packets, or fewer after a stop request. Return the sender's call times, if any.

    Events are read between bursts, so that reading never delays a packet.
    """
    calls: list[Array] = []
    max_burst = capture.session.ring_size // _MAX_EVENTS_PER_PACKET
    unread_count = 0
    while count > 0 and not get_stop_reason():
        sent = traffic(min(count, max_burst - unread_count))
        count -= sent.count
        unread_count += sent.count
        if sent.called_ns is not None:
            capture.add_call_times(sent.called_ns)
        if sent.call_ns is not None and len(calls) < _MAX_TIMED_BURSTS:
            calls.append(sent.call_ns)
        if unread_count >= max_burst:
            capture.collect()
            unread_count = 0
        elif count > 0:  # the sender's time slice is over, and other work has logged events too
            capture.session.drain()
    return np.concatenate(calls) if calls else None


def finish_capture(capture: Capture) -> None:
    """End the current block, and file all packets once those in flight have had time to end."""
    capture.begin_block(BlockKind.DISCARD)
    wait_for_last_packets(capture)
    capture.collect(flush=True)


def wait_for_last_packets(capture: Capture, timeout_s: float | None = None) -> None:
    """Wait until no timed packet has ended for `timeout_s`, or none is left."""
    if timeout_s is None:
        timeout_s = _SEND_TIMEOUT_S if capture.session.config.sends else _ARRIVAL_TIMEOUT_S
    min_count, idle_s, stopping_s = math.inf, 0.0, 0.0
    capture.collect()
    while (count := capture.count_in_flight()) and stopping_s < _STOP_TIMEOUT_S:
        if count < min_count:
            min_count, idle_s = count, 0.0
        elif idle_s >= timeout_s:
            return
        pause_s = min(max(idle_s, 0.002), POLL_INTERVAL_S)
        time.sleep(pause_s)
        idle_s += pause_s
        stopping_s += pause_s * bool(get_stop_reason())
        capture.collect()
