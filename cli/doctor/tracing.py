"""Trials of the clock and the tracers."""

import os
from dataclasses import dataclass, field

from latprobe.host.clock import require_fast_clocksource, require_stable_tsc
from latprobe.host.errors import UnsupportedError
from latprobe.host.machine import this_machine
from latprobe.tracer.capture.backend import open_backend
from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.session import open_session
from latprobe.tracer.graph.session import TracerBusy, check_function_graph

_EVERY_PATH = CaptureConfig(
    sends=True, forwards=True, reads=True, ipv6=False, protocol="udp", backend="bpf", ring_shift=12
)


def clock() -> str:
    require_stable_tsc()
    require_fast_clocksource()
    source = this_machine().tuning.get("clocksource")
    return f"the kernel keeps time by {source or 'a clock that it does not name'}"


@dataclass
class ProbeTrial:
    """One load of the probes answers several questions."""

    points: set[str] = field(default_factory=set)
    cost_ns: float | None = None
    _has_fentry: bool = False

    def tracepoints(self) -> str:
        if os.geteuid() != 0:
            with open_backend(_EVERY_PATH):  # it fails, and names what root could not change first
                pass
        with open_session(_EVERY_PATH) as session:
            self.cost_ns = round(session.get_reference_model().average_ns, 1)
            self.points, self._has_fentry = session.points, session.has_function_probes
        return f"they load and attach; a warm hit costs an estimated {self.cost_ns:,.0f} ns"

    def fentry(self) -> str:
        if not self._has_fentry:
            raise UnsupportedError(
                "the kernel refuses probes on functions",
                "boot one with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS and kernel.ftrace_enabled=1",
            )
        return "probes on functions attach"


@dataclass
class GraphTrial:
    """Without the tracer, commands do without a call tree. If it is busy, they refuse."""

    _busy: TracerBusy | None = None

    def present(self) -> str:
        try:
            check_function_graph()
        except TracerBusy as error:
            self._busy = error
        return "the kernel has this tracer"

    def idle(self) -> str:
        if self._busy:
            raise self._busy
        return "nobody else is using it"
