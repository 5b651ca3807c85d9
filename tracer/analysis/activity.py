"""What a CPU was doing while a packet waited: which interrupt, softirq or task."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from latprobe.host.machine import read_setting
from latprobe.tracer.capture.correlator import Correlator
from latprobe.tracer.capture.layouts import get_enum
from latprobe.tracer.capture.trace_points import get_trace_points

_IDLE = 0
_MAX_CONTEXTS = 64  # those that took longest; each of the rest is too short to be a cause
_SOFTIRQS = ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER"]
_SOFTIRQS += ["RCU"]


@dataclass(frozen=True)
class ExecutionContext:
    kind: str  # interrupt, softirq, task or idle
    name: str


class CpuActivity:
    """The contexts that ran on one CPU during an interval."""

    def __init__(self, correlator: Correlator, cpu: int, start_ns: int, end_ns: int) -> None:
        self._correlator = correlator
        self._entries = correlator.get_activity(cpu, start_ns, end_ns)
        bounds_ns = np.append(self._entries["ns"].astype(np.int64), end_ns).clip(start_ns)
        self._durations_ns = np.diff(bounds_ns)

    def sum_other_contexts(self, own_context: int) -> Counter[ExecutionContext]:
        """Return the nanoseconds that each context took, except for `own_context`."""
        entries, totals_ns = self._entries, Counter[ExecutionContext]()
        is_task = entries["kind"] == get_enum("occupant_kind")["OCCUPANT_TASK"]
        # All runs of one handler count together.
        handlers = entries["kind"].astype(np.int64) << 48 | entries["number"].astype(np.int64) << 32
        keys = np.where(is_task, entries["context"], handlers)
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        sums_ns = np.bincount(inverse, self._durations_ns * (entries["context"] != own_context))
        for index in np.argsort(-sums_ns)[:_MAX_CONTEXTS]:
            if sums_ns[index] and (context := self._describe_context(entries[firsts[index]])):
                totals_ns[context] += int(sums_ns[index])
        return totals_ns

    def find_last_task_name(self) -> str:
        """Return the name of the task that ran last, or that the last softirq ran on top of."""
        is_task = self._entries["kind"] == get_enum("occupant_kind")["OCCUPANT_TASK"]
        tids = self._entries["context"][is_task]
        return self._find_task_name(int(tids[-1])) if len(tids) else ""

    def _describe_context(self, entry: np.void) -> ExecutionContext | None:
        kind, number = list(get_enum("occupant_kind", "OCCUPANT_"))[entry["kind"]], entry["number"]
        if kind == "SOFTIRQ":
            return ExecutionContext("softirq", _SOFTIRQS[number])
        if kind == "VECTOR":
            name = get_trace_points()[number].hook.removesuffix("_entry")
            return ExecutionContext("interrupt", name.replace("_", " "))
        if kind == "IRQ":
            actions = read_setting(f"/sys/kernel/irq/{number}/actions")
            return ExecutionContext("interrupt", f"irq {number}" + f" ({actions})" * bool(actions))
        name = self._find_task_name(int(entry["context"]))
        if entry["context"] == _IDLE or name.startswith("swapper/"):
            return ExecutionContext("idle", "")
        return ExecutionContext("task", name) if name else None

    def _find_task_name(self, tid: int) -> str:
        return self._correlator.get_task_name(tid) or read_setting(f"/proc/{tid}/comm") or ""
