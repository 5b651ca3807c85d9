"""Runs a program under each observer in turn, on the same tracepoints, and prints its timings.

    python -m bench.observed tx|route|rx NETNS ROUNDS PROGRAM...

The observers are ready beforehand, so that each run is within a tenth of a second of the untraced
ones on either side. tracefs must be mounted.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bench.interleaving import interleaved
from latprobe.timeline.timestamps import Interval
from latprobe.tracer.capture.backend import MAX_RING_SHIFT
from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.rows import get_timestamps
from latprobe.tracer.capture.session import Device, open_session
from latprobe.tracer.libbpf import BpfObject, checked, libbpf

# As for other programs' packets, which cost more than latprobe's own.
_CONFIGS: dict[str, dict[str, Any]] = {
    "tx": {"sends": True, "follows_processes": True},
    "route": {"forwards": True, "is_virtual": True, "logs_headers": True},
    "rx": {"reads": True, "logs_headers": True},
}
_SPANS = {"tx": ("CALL", "RETURNED"), "route": ("BACKLOG", "POSTED"), "rx": ("BACKLOG", "RETURNED")}
_ROUNDS_A_LOAD = 10  # where the kernel puts the programs and maps moves the cost by some ns
_BUFFER_KB = 16_000

Observer = Callable[[], int]


class Program:
    """tests/fixtures/truth.c, with its arguments."""

    def __init__(self, argv: list[str]) -> None:
        self._argv = argv
        self.least_packets = 0.9 * int(argv[8])

    def run(self) -> int:
        return int(subprocess.check_output(self._argv))


@contextmanager
def open_latprobe(
    command: str, netns: str, program: Program, hits: list[int]
) -> Iterator[tuple[Observer, list[str]]]:
    """Also yields the tracepoints. Each run appends a packet's median hit count to `hits`."""
    config = CaptureConfig(
        backend="bpf",
        tracepoints_only=True,
        is_external=True,
        ring_shift=MAX_RING_SHIFT,  # holds a whole run, so that no reader competes with it
        **_CONFIGS[command],
    )
    with open_session(config) as session:
        if command != "tx":
            session.select_ports([Device(Path(netns).stat().st_ino)])
        session.follow_processes(everyone=command != "tx", children=True)

        def run_observed() -> int:
            session.attach_probes()
            ns = program.run()
            session.backend.attach(())
            session.flush()
            spans = [
                Interval.between(*get_timestamps(rows, _SPANS[command]).values())
                for rows in session.correlator.take_rows()
            ]
            counts = np.concatenate([span.hits[span.raw_ns > 0] for span in spans])
            assert len(counts) >= program.least_packets, f"latprobe followed {len(counts)}"
            # The timed span begins before the first hit; a router's also ends before the last.
            hits.append(int(np.median(counts)) + (command != "route"))
            return ns

        yield run_observed, sorted({row.hook for row in session.probes.values()})


@contextmanager
def bare_stamps(events: list[str], program: Program) -> Iterator[Observer]:
    source, include = Path(__file__).with_name("bare.bpf.c"), "/usr/include/x86_64-linux-gnu"
    flags = ["-O2", "-g", "-target", "bpf", "-I", include]
    with BpfObject(subprocess.check_output(["clang", *flags, "-c", "-o", "-", source])) as bpf:
        bpf.load()

        def observed() -> int:
            stamp, before = bpf.programs["stamp"].fd, bytes(bpf.memory(".bss")[:8])
            with ExitStack() as links:
                for event in events:
                    link = checked(libbpf().bpf_raw_tracepoint_open(event.encode(), stamp))
                    links.callback(os.close, link)
                ns = program.run()
            assert bytes(bpf.memory(".bss")[:8]) != before, "no stamp was taken"
            return ns

        yield observed


@contextmanager
def tracefs_events(events: list[str], program: Program) -> Iterator[Observer]:
    """What trace-cmd turns on, with no reader, in an instance of its own."""
    instance = Path(f"/sys/kernel/tracing/instances/bench-{os.getpid()}")

    def observed() -> int:
        (instance / "trace").write_text("")
        (instance / "set_event").write_text("\n".join(events) + "\n")
        ns = program.run()
        (instance / "set_event").write_text("")
        stats = "".join(path.read_text() for path in instance.glob("per_cpu/*/stats"))
        recorded = sum(map(int, re.findall(r"^entries: (\d+)", stats, re.MULTILINE)))
        assert recorded >= 7 * program.least_packets, f"tracefs recorded {recorded} events"
        return ns

    instance.mkdir()
    try:
        (instance / "buffer_size_kb").write_text(str(_BUFFER_KB))
        yield observed
    finally:
        instance.rmdir()


def main(command: str, netns: str, rounds: str, *argv: str) -> None:
    program, hits = Program(list(argv)), []
    added: dict[str, list[float]] = {}
    for first in range(0, int(rounds), _ROUNDS_A_LOAD):
        with ExitStack() as stack:
            own, events = stack.enter_context(open_latprobe(command, netns, program, hits))
            observers = {
                "bare": stack.enter_context(bare_stamps(events, program)),
                "latprobe": own,
                "tracefs": stack.enter_context(tracefs_events(events, program)),
            }
            now = min(_ROUNDS_A_LOAD, int(rounds) - first)
            for name, ns, true_ns in interleaved(observers, program.run, now):
                added.setdefault(name, []).append(ns - true_ns)
    print(json.dumps({"hits": int(np.median(hits)), "added_ns": added}))


if __name__ == "__main__":
    main(*sys.argv[1:])
