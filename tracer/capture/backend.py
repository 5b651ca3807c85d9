"""The interface of the two back ends, and the choice between them."""

import os
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal, Protocol

import numpy as np

from latprobe.host.errors import UnsupportedError, UsageError
from latprobe.module.loader import is_loaded
from latprobe.timeline.series import Array
from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.layouts import get_dtype
from latprobe.tracer.capture.trace_points import TracePoint
lazy from latprobe.tracer.capture.bpf_backend import open_bpf_backend
lazy from latprobe.tracer.capture.module_backend import open_module_backend

MAX_RING_SHIFT = 18
_MIN_RING_SHIFT = 14
_ALL_RINGS_SHIFT = 19  # 16 MiB of events, shared out among the CPUs


class ProbeBackend(Protocol):
    name: Literal["module", "bpf"]
    trace_points: dict[str, TracePoint]  # those that are loaded
    state: Array  # a struct capture_state, shared with the probes
    rings: Array  # one row of events for each CPU
    own_pid: int  # outside any PID namespace

    def attach(self, names: Collection[str]) -> None:
        """Leave exactly those probes attached."""

    def describe_hook(self, row: TracePoint) -> str:
        """Return where the probe is attached, for the run's record."""

    def count_skipped_hits(self) -> int:
        """Return how often the kernel skipped a probe to keep it from running inside itself."""


@contextmanager
def open_backend(config: CaptureConfig) -> Iterator[ProbeBackend]:
    """Load the probes of the back end that `config` chooses, with none attached."""
    constants = _build_constants(config)
    stamps_xdp = config.xdp and not config.xdp.program_id
    if config.backend == "module" and stamps_xdp:
        raise UsageError("--xdp cannot be used with --backend module", "use --backend bpf")
    needs_bpf = config.xdp or config.functions
    prefers_module = not needs_bpf and (config.needs_module or is_loaded())
    with ExitStack() as stack:
        backend: ProbeBackend | None = None
        if config.backend == "module" or (config.backend == "auto" and prefers_module):
            try:
                backend = stack.enter_context(open_module_backend(config, constants))
            except UnsupportedError:
                if config.backend == "module":
                    raise
        yield backend or stack.enter_context(open_bpf_backend(config, constants))


def _build_constants(config: CaptureConfig) -> Array:
    cpu_bits = (os.sysconf("SC_NPROCESSORS_CONF") - 1).bit_length()
    default_shift = min(max(_ALL_RINGS_SHIFT - cpu_bits, _MIN_RING_SHIFT), MAX_RING_SHIFT)
    ring_shift = config.ring_shift or default_shift
    constants = np.zeros((), get_dtype("capture_constants"))
    for name, value in {
        "ring_shift": ring_shift,
        "ring_mask": (1 << ring_shift) - 1,
        "sends": config.sends,
        "arrivals": config.has_arrivals,
        "reads": config.reads,
        "has_filter": bool(config.expression),
        "logs_headers": config.logs_headers,
        "uses_marks": config.uses_marks,
    }.items():
        constants[name] = value
    return constants
