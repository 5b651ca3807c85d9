"""Call-graph discovery: what function_graph sees of a few generated packets."""

from collections.abc import Callable, Sequence

from latprobe.host.errors import LatprobeError
from latprobe.timeline.calls import Call
from latprobe.tracer.capture.blocks import Progress
from latprobe.tracer.graph.live import NoFunctionGraph, TracerBusy, map_calls
from latprobe.tracer.graph.session import TraceScope


def trace_call_trees(
    roots: Sequence[str], traffic: Callable[[], object], progress: Progress, scope: TraceScope
) -> tuple[list[Call], list[str]]:
    """Return the calls of `roots` during `traffic`; or none, and a note that says why."""
    progress("mapping the call tree")
    try:
        return map_calls(roots, traffic, scope), []
    except NoFunctionGraph as error:
        return [], [f"There is no call tree: {error.cause}."]
    except TracerBusy as error:
        raise LatprobeError(error.cause, f"add --no-map; or {error.fix}") from None


def trace_own_sends(send: Callable[[], object], progress: Progress) -> tuple[list[Call], list[str]]:
    """Every program's send() enters at the same function, so only this thread is traced."""
    return trace_call_trees(["__sys_sendto"], send, progress, TraceScope(is_own_thread_only=True))
