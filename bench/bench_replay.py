"""The correlator's speed on one core, on a recorded log that is repeated to two lengths."""

import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np

from bench.places import each_place
from bench.table import print_table
from latprobe.timeline.series import Array
from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.correlator import Correlator
from latprobe.tracer.capture.layouts import get_enum
from latprobe.tracer.capture.rows import has_status
from latprobe.tracer.capture.session import Device, open_session
from tests.support.places import named_chain
from tests.support.truth import Traffic

_PACKET_COUNT = 20_000
_MAX_LOG_EVENTS = 4_000_000
_REPLAY_LENGTHS = (5_000_000, 50_000_000)  # in events
_SLICE_EVENTS = 1 << 14  # between two reads of the finished rows
_CONFIGS: dict[str, dict[str, Any]] = {
    "`tx -- COMMAND`": {"sends": True},
    "`watch`": {"sends": True, "forwards": True, "reads": True, "logs_headers": True},
}


def _record_log(fields: dict[str, Any], hosts: Any, argv: list[Any]) -> tuple[Array, Array, Array]:
    """Return the events, their CPUs, and the correlator's configuration."""
    config = CaptureConfig(is_external=True, follows_processes=True, is_virtual=True, **fields)
    with open_session(config) as session:
        if config.has_arrivals:
            session.select_ports(*([Device(Path(host.path).stat().st_ino)] for host in hosts))
        session.follow_processes(children=True)
        session.attach_probes()
        with session.record_events(_MAX_LOG_EVENTS) as log, session.drain_in_background():
            subprocess.run(list(map(str, argv)), check=True, capture_output=True)
        return log["events"], log["cpus"], session.correlator.config.copy()


def _replay_log(events: Array, cpus: Array, config: Array, min_length: int) -> list[object]:
    """The time is this thread's CPU time, and includes copying the finished rows out."""
    events = events.copy()
    has_time = events["type"] > get_enum("event_type", "EVENT_")["HEADER_END"]
    period_ns = np.ptp(events["time"][has_time]) + 1
    event_count, complete_count, cpu_s = 0, 0, 0.0
    with Correlator() as correlator:
        correlator.config[...] = config
        correlator.configure()
        while event_count < min_length:
            start_s = time.thread_time()
            for start in range(0, len(events), _SLICE_EVENTS):
                part = slice(start, start + _SLICE_EVENTS)
                correlator.replay(events[part], cpus[part])
                for rows in correlator.take_rows():
                    complete_count += int(has_status(rows, "COMPLETE").sum())
            cpu_s += time.thread_time() - start_s
            event_count += len(events)
            events["time"] += has_time * period_ns
        assert not correlator.get_counters()["lost_packets"]
    sent_count = event_count // len(events) * _PACKET_COUNT
    assert complete_count >= 0.9 * sent_count, f"{complete_count} of {sent_count} were complete"
    return [f"{event_count:,}", f"{complete_count:,}", f"{event_count / cpu_s / 1e6:.1f}"]


def main() -> None:
    for _, host, truth in each_place(guests=False):
        rows: list[list[object]] = []
        with named_chain(host, 3) as hosts:
            for protocol in ("udp", "tcp"):
                argv = truth.argv(
                    "call", hosts[0], hosts[2], Traffic(protocol, count=_PACKET_COUNT)
                )
                for name, fields in _CONFIGS.items():
                    log = _record_log(fields, hosts, argv)
                    rows += [[name, protocol, *_replay_log(*log, n)] for n in _REPLAY_LENGTHS]
        print_table(["Probes of", "Traffic", "Events", "Complete rows", "Million events/s"], rows)
