"""Borrows the function_graph tracer, unless someone else is using it."""

import errno
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.machine import read_setting
from latprobe.tracer.graph.tracefs import Tracefs, opened_tracefs

_TOP = ""
_FOLDER = "/sys/kernel/tracing"  # only for the commands that messages suggest
_BUFFER_KB = 1408  # the kernel's default: about 19,000 calls on each CPU
_MAX_FILTER_NAMES = 16  # the kernel searches all its functions for each name that is put back
_UNAFFECTED_TRACERS = {"nop", "function", "blk"}

# The kernel has one copy of these for all instances.
_SHARED = {"tracing_thresh": "0", "max_graph_depth": "0", "set_graph_notrace": ""}
_OF_INSTANCE = {
    "tracing_on": "0",
    "set_ftrace_filter": "",
    "set_ftrace_notrace": "",
    "set_ftrace_pid": "",
    "set_ftrace_notrace_pid": "",
    **{f"options/{name}": "0" for name in ("raw", "hex", "bin", "fields", "stacktrace")},
    **{f"options/funcgraph-{name}": "1" for name in ("cpu", "duration", "irqs")},
    "options/context-info": "1",
    "options/markers": "1",
}


@dataclass(frozen=True)
class TraceScope:
    cpus: frozenset[int] = frozenset()  # empty for all
    events: tuple[str, ...] = ()  # such as "net:net_dev_queue", to record among the calls
    is_own_thread_only: bool = False


class NoFunctionGraph(UnsupportedError):
    """This kernel cannot trace calls. Nothing was changed."""


class TracerBusy(LatprobeError):
    def __init__(self, sign: str, command: str) -> None:
        super().__init__(
            f"function_graph needs a tracer that someone else is using: {sign}",
            f"wait for them to finish or, if that is left over: {command}",
        )


@contextmanager
def function_graph(
    patterns: Sequence[str], scope: TraceScope
) -> Iterator[tuple[Tracefs, str] | None]:
    """Arms the tracer, switched off, for the functions that match the glob `patterns`.

    Yields tracefs and the prefix of the instance's files, or None if no function matches.
    """
    with ExitStack() as stack:
        tracefs = _with_function_graph(stack)
        tracefs.lock()
        _require_no_other_graph(tracefs)
        instance = _choose_instance(tracefs, stack)
        wanted = _build_target_settings(tracefs, instance, scope)
        tracer = f"{instance}current_tracer"
        found = {name: _setting(tracefs, name) for name in [*wanted, "set_graph_function", tracer]}
        changed = [name for name in wanted if found[name] != wanted[name]]
        # Ending the tracer is the slow step, so the choice that all instances share goes first.
        switch = f"{instance}tracing_on"
        order = ["set_graph_function", tracer, *(name for name in changed if name != switch)]
        restored = {name: found[name] for name in order}
        pid_filter = f"{instance}set_ftrace_pid"
        if scope.is_own_thread_only:
            # A marker left in the buffer would look like someone's trace.
            restored |= {pid_filter: found[pid_filter], f"{instance}trace": ""}
        stack.enter_context(
            tracefs.restoring([(switch, "0"), *restored.items(), (switch, found[switch])])
        )
        for name in changed:
            tracefs.write(name, wanted[name])
        if _choose_functions(tracefs, patterns):
            if scope.is_own_thread_only:
                tracefs.write(pid_filter, _read_own_tid(tracefs, instance))
            _start(tracefs, tracer)
            yield tracefs, instance
        else:
            yield None


def check_function_graph() -> None:
    """Raises what `function_graph` would now, and changes no setting."""
    with ExitStack() as stack:
        tracefs = _with_function_graph(stack)
        _require_no_other_graph(tracefs)
        instance = _choose_instance(tracefs, stack)
        for name in [
            *_build_target_settings(tracefs, instance, TraceScope()),
            "set_graph_function",
        ]:
            _setting(tracefs, name)


def _with_function_graph(stack: ExitStack) -> Tracefs:
    try:
        tracefs = stack.enter_context(opened_tracefs())
        tracers = tracefs.read("available_tracers").split()
    except OSError as error:
        raise NoFunctionGraph(
            f"the kernel's tracing files cannot be opened: {error.strerror}",
            "run as root, on a kernel that has tracefs and is not locked down",
        ) from None
    if "function_graph" not in tracers or not tracefs.has("set_graph_function"):
        raise NoFunctionGraph(
            "this kernel has no function_graph tracer",
            "boot one with CONFIG_FUNCTION_GRAPH_TRACER, or try it in `latprobe vm`",
        )
    if read_setting("/proc/sys/kernel/ftrace_enabled") == "0":
        raise NoFunctionGraph("function tracing is switched off", "sysctl kernel.ftrace_enabled=1")
    return tracefs


def _require_no_other_graph(tracefs: Tracefs) -> None:
    """Even a private instance shares its choice of functions with every other graph tracer."""
    for folder in [tracefs.path, *(tracefs.path / "instances").iterdir()]:
        name = str(folder.relative_to(tracefs.path) / "current_tracer")
        tracer = read_setting(tracefs.path / name) or "nop"
        if tracer not in _UNAFFECTED_TRACERS:
            raise TracerBusy(f"{name} is {tracer}", f"echo nop > {_FOLDER}/{name}")
    if read_setting(tracefs.path / "function_profile_enabled") == "1":
        raise TracerBusy(
            "the function profiler is on", f"echo 0 > {_FOLDER}/function_profile_enabled"
        )


def _choose_instance(tracefs: Tracefs, stack: ExitStack) -> str:
    with ExitStack() as trial:
        instance = trial.enter_context(tracefs.instance())
        # Linux 6.12 offers function_graph to instances; 6.1 keeps it for the top one.
        if "function_graph" in tracefs.read(f"{instance}available_tracers").split():
            stack.push(trial.pop_all())
            return instance
    _require_idle_top(tracefs)
    return _TOP


def _require_idle_top(tracefs: Tracefs) -> None:
    if (tracer := tracefs.read("current_tracer")) != "nop":
        raise TracerBusy(f"current_tracer is {tracer}", f"echo nop > {_FOLDER}/current_tracer")
    if events := tracefs.read("set_event").split():
        raise TracerBusy(f"the event {events[0]} is on", f"echo > {_FOLDER}/set_event")
    for cpu in (tracefs.path / "per_cpu").iterdir():
        if re.match(r"entries: [1-9]", read_setting(cpu / "stats") or ""):
            raise TracerBusy(
                "its buffer holds a trace, which a change of tracer would erase",
                f"save {_FOLDER}/trace, then echo > {_FOLDER}/trace",
            )


def _build_target_settings(tracefs: Tracefs, instance: str, scope: TraceScope) -> dict[str, str]:
    wanted = {instance + name: value for name, value in _OF_INSTANCE.items()} | _SHARED
    if scope.events:
        wanted[f"{instance}set_event"] = "\n".join(scope.events)
    cpu_bits = sum(1 << cpu for cpu in scope.cpus or range(os.sysconf("SC_NPROCESSORS_CONF")))
    if int(tracefs.read(f"{instance}tracing_cpumask").replace(",", ""), 16) != cpu_bits:
        words = range((cpu_bits.bit_length() - 1) // 32, -1, -1)
        mask = ",".join(f"{cpu_bits >> 32 * word & 0xFFFFFFFF:x}" for word in words)
        wanted[f"{instance}tracing_cpumask"] = mask
    # A buffer that was never used reads "7 (expanded: 1408)", and grows by itself.
    size = tracefs.read(f"{instance}buffer_size_kb")
    if size.isdigit() and int(size) < _BUFFER_KB:
        wanted[f"{instance}buffer_size_kb"] = str(_BUFFER_KB)
    return {name: value for name, value in wanted.items() if tracefs.has(name)}


def _setting(tracefs: Tracefs, name: str) -> str:
    """The value in a form that can be written back."""
    lines = [
        line for line in tracefs.read(name).splitlines() if line != "no pid" and line[0] != "#"
    ]
    if any(":" in line for line in lines):
        raise TracerBusy(f"{name} holds the trigger {lines[-1]}", "trace-cmd reset")
    if len(lines) > _MAX_FILTER_NAMES and not name.endswith("_pid"):
        raise TracerBusy(f"{name} lists {len(lines):,} functions", f"echo > {_FOLDER}/{name}")
    module = r":mod:\1" if "set_ftrace" in name else ""
    return "\n".join(re.sub(r" \[(.*)\]", module, line) for line in lines)


def _choose_functions(tracefs: Tracefs, patterns: Sequence[str]) -> bool:
    """False if none matched; the empty list that is left would mean every function."""
    matched = False
    for pattern in patterns:
        try:
            (tracefs.append if matched else tracefs.write)("set_graph_function", pattern)
            matched = True
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
    return matched


def _read_own_tid(tracefs: Tracefs, instance: str) -> str:
    """Return the TID that ftrace gives this thread; in a PID namespace, gettid() differs."""
    marker = "latprobe_thread"
    tracefs.write(f"{instance}tracing_on", "1")
    tracefs.append(f"{instance}trace_marker", marker)
    tracefs.write(f"{instance}tracing_on", "0")
    if match := re.search(rf".*-(\d+) .*{marker}", tracefs.read(f"{instance}trace")):
        return match[1]
    raise NoFunctionGraph(
        "the trace does not show the TID of a write to trace_marker", "add --no-map"
    )


def _start(tracefs: Tracefs, tracer: str) -> None:
    try:
        tracefs.write(tracer, "function_graph")
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        raise TracerBusy(
            "a program is reading trace_pipe",
            f"end the one that `fuser {_FOLDER}/trace_pipe` names",
        ) from None
