"""Loaded probes and their correlator: which probes are attached, and what they select."""

import ctypes
import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from latprobe.host.clock import require_kernels_clock
from latprobe.host.errors import UnsupportedError, require_root
from latprobe.host.machine import empty_syscall_ns
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import XDP_POINTS
from latprobe.timeline.series import Array
from latprobe.tracer.btf import find_drop_reason
from latprobe.tracer.capture.backend import ProbeBackend, open_backend
from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.correlator import Correlator, load_library
from latprobe.tracer.capture.layouts import get_dtype
from latprobe.tracer.capture.reference import measure_reference_overhead
from latprobe.tracer.capture.trace_points import TracePoint
lazy from latprobe.tracer.capture.bpf_backend import BpfBackend

_REQUIRED_PROBES = ("queued", "softirq_entry", "dropped")
# The correlator derives these from other probes' events.
_DERIVED_POINTS = {"STEERED": "GRO"}


class Device(NamedTuple):
    """A namespace's inode and an interface's index. 0 stands for any."""

    netns: int
    ifindex: int = 0
    is_input_only: bool = False  # what it transmits has not passed the port


Port = list[Device]


class ProbeSession:
    def __init__(
        self, config: CaptureConfig, backend: ProbeBackend, correlator: Correlator, reader: int
    ) -> None:
        self.config = config
        self.backend = backend
        self.correlator = correlator
        self.logs_doorbells = False
        self.kernel_exit_ns = round(empty_syscall_ns() / 2)
        self._reader = reader
        self._stamps_xdp = False
        self._is_filtering = bool(config.expression)
        self._reference = measure_reference_overhead(backend)
        self.drain()
        self._set_control(own_pid=backend.own_pid)
        correlator.configure(
            forwards=config.forwards,
            reads=config.reads,
            polls_by_softirq="softirq_raise" in self.probes,
            has_message_probe="message_sent" in self.probes,
            awaits_completion=not config.is_virtual,
            has_generic_xdp=bool(config.xdp and config.xdp.is_generic),
            unspecified_drop_reason=find_drop_reason("NOT_SPECIFIED"),
            silent_weight=self._reference.silent_weight,
            weights=self._reference.get_event_weights(self.probes.values()),
        )
        self.select_ports()

    @property
    def probes(self) -> dict[str, TracePoint]:
        """The probes of a complete capture."""
        rows = self.backend.trace_points
        return {name: row for name, row in rows.items() if "reference" not in row.roles}

    @property
    def points(self) -> set[str]:
        """The points that have a timestamp on this kernel."""
        points = {point for row in self.probes.values() for point in row.points}
        points |= {derived for derived, source in _DERIVED_POINTS.items() if source in points}
        return points | (set(XDP_POINTS) if self._stamps_xdp else set())

    @property
    def has_function_probes(self) -> bool:
        return not all(row.is_tracepoint for row in self.probes.values())

    @property
    def ring_size(self) -> int:
        return int(self.backend.rings.shape[1])

    def list_hooks(self) -> list[str]:
        return sorted(set(map(self.backend.describe_hook, self.probes.values())))

    def get_reference_model(self) -> OverheadModel:
        """Return the overhead of probe hits with warm caches. Cold caches make it higher."""
        return self._reference.build_model(self.probes.values())

    def attach_probes(self, names: Collection[str] | None = None) -> None:
        """Leave exactly those probes attached; by default, all."""
        names = list(self.probes) if names is None else names
        is_partial = not self.probes.keys() <= set(names)
        if is_partial:
            self.drain()
            self.correlator.configure(is_calibrating=True)
        self.backend.attach(names)
        if not is_partial:
            self.drain()
            self.correlator.configure(is_calibrating=False)

    def select_ports(
        self,
        *ports: Port,
        uses_filter: bool = True,
        logs_doorbells: bool = False,
        confirms_input: bool = False,
    ) -> None:
        """Select the packets of those ports. A row has a bit for each port that it passed.

        `confirms_input`: also log the device that IP sees, where a port is stacked on others.
        """
        rules = [(*device, index) for index, port in enumerate(ports) for device in port]
        table = self.correlator.config["port_rules"]
        if len(rules) > len(table):
            raise UnsupportedError(f"{len(rules)} devices are selected; the limit is {len(table)}")
        self.drain()
        for index, rule in enumerate(rules):
            table[index] = rule
        self.correlator.configure(port_rule_count=len(rules))
        namespaces = {netns for netns, *_ in rules}
        masks = [1 << ifindex % 64 if ifindex else 2**64 - 1 for _, ifindex, *_ in rules]
        self.logs_doorbells = logs_doorbells
        self._is_filtering = uses_filter and bool(self.config.expression)
        self._set_control(
            netns=namespaces.pop() if len(namespaces) == 1 else 0,
            ifindex_mask=np.bitwise_or.reduce(np.array(masks, np.uint64)),
            skips_filter=not uses_filter,
            logs_doorbells=logs_doorbells,
            confirms_input=confirms_input,
        )
        self.set_sample_interval(1)

    def set_sample_interval(self, interval: int) -> None:
        """Select one packet in `interval`, at random."""
        self._set_control(sample_interval=interval)
        self.correlator.configure(sample_interval=interval, selects_all=not self._is_filtering)

    def follow_processes(self, *pids: int, everyone: bool = False, children: bool = False) -> None:
        """Time those processes and what they start; with `children`, also what latprobe starts."""
        followed = self.backend.state["followed"]
        followed[:] = 0
        self._set_control(follows_all=everyone, follows_children=children)
        self.add_processes(pids)

    def add_processes(self, pids: Collection[int]) -> None:
        for pid in pids:
            self.backend.state["followed"][pid // 32] |= 1 << pid % 32

    def drain(self) -> None:
        """Correlate all events that have been logged."""
        load_library().reader_drain(self._reader)

    def flush(self) -> None:
        """Correlate all events, and end the packets that are still in flight."""
        self.drain()
        self.correlator.flush(time.monotonic_ns())

    def count_losses(self) -> int:
        """Return the events and packets that have been lost so far, for any reason."""
        counters = self.correlator.get_counters()
        return (
            counters["lost_events"] + counters["lost_packets"] + self.backend.count_skipped_hits()
        )

    @contextmanager
    def drain_in_background(self, avoided_cpu: int | None = None) -> Iterator[None]:
        """Keep the rings empty from a thread, which stays off `avoided_cpu` if it can."""
        stop = ctypes.c_int()
        cpus = os.sched_getaffinity(0)

        def run_reader() -> None:
            os.sched_setaffinity(0, cpus - {avoided_cpu} or cpus)
            load_library().reader_run(self._reader, ctypes.byref(stop))

        thread = threading.Thread(target=run_reader)
        thread.start()
        try:
            yield
        finally:
            stop.value = 1
            thread.join()

    @contextmanager
    def record_events(self, capacity: int) -> Iterator[dict[str, Array]]:
        """Yield a dictionary that afterwards holds the arguments of `Correlator.replay`."""
        log = {"events": np.zeros(capacity, get_dtype("event")), "cpus": np.zeros(capacity, "u2")}
        self.drain()
        load_library().reader_set_log(
            self._reader, *(a.ctypes.data for a in log.values()), capacity
        )
        try:
            yield log
        finally:
            self.drain()
            count = load_library().reader_set_log(self._reader, None, None, 0)
            log |= {name: array[:count] for name, array in log.items()}

    @contextmanager
    def attach_xdp_stamp(self, interface_index: int) -> Iterator[None]:
        """Attach latprobe's own XDP program. Raises OSError if the driver refuses it."""
        assert self.config.xdp and isinstance(self.backend, BpfBackend)
        link = self.backend.attach_xdp_stamp(interface_index, self.config.xdp.is_generic)
        self._stamps_xdp = True
        try:
            yield
        finally:
            os.close(link)

    def _set_control(self, **fields: object) -> None:
        for name, value in fields.items():
            self.backend.state["control"][name] = value


@contextmanager
def open_session(config: CaptureConfig) -> Iterator[ProbeSession]:
    """Load the probes that `config` needs, with none attached yet."""
    require_root("timing packets")
    require_kernels_clock()
    with ExitStack() as stack:
        backend = stack.enter_context(open_backend(config))
        _require_probes(config, backend)
        cpu_count, ring_size = backend.rings.shape
        correlator = stack.enter_context(Correlator(history_size=max(ring_size // 2, 1 << 13)))
        reader = load_library().reader_create(
            correlator.handle,
            backend.state.ctypes.data,
            backend.rings.ctypes.data,
            cpu_count,
            ring_size.bit_length() - 1,
            backend.name == "module",
        )
        stack.callback(load_library().reader_destroy, reader)
        yield ProbeSession(config, backend, correlator, reader)


def _require_probes(config: CaptureConfig, backend: ProbeBackend) -> None:
    if missing := [name for name in _REQUIRED_PROBES if name not in backend.trace_points]:
        raise UnsupportedError(
            f"this kernel has no tracepoint for the probe {missing[0]!r}",
            "use a kernel built with CONFIG_DEBUG_INFO_BTF=y and CONFIG_BPF_EVENTS=y",
        )
    sees_sockets = any("IN_SOCKET" in row.points for row in backend.trace_points.values())
    if config.reads and not (config.sends or config.forwards or sees_sockets):
        raise UnsupportedError(
            "before Linux 6.3, only a function probe shows a packet's arrival in its socket",
            "leave out --tracepoints-only, or use a kernel that has fentry or sk_data_ready",
        )
