"""The processes whose packets are timed: a COMMAND, or those that --pid names."""

import os
import select
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from latprobe.host import programs
from latprobe.host.cpus import choose_cpu
from latprobe.host.descriptors import open_process
from latprobe.host.errors import UnsupportedError, UsageError
from latprobe.host.machine import read_setting
from latprobe.measure.config import ExternalTraffic
from latprobe.measure.ports import open_namespace
from latprobe.tracer.capture.session import ProbeSession


@dataclass
class FollowedProcesses:
    descriptors: list[int] = field(default_factory=list)
    command_status: int = 0

    def have_ended(self) -> bool:
        """Return whether there are any, and all have exited."""
        count = len(self.descriptors)
        return count > 0 and len(select.select(self.descriptors, [], [], 0)[0]) == count


def follow_processes(
    session: ProbeSession, traffic: ExternalTraffic, stack: ExitStack
) -> list[int]:
    """Select the processes of `traffic` and their descendants. Return a pidfd for each --pid."""
    pids = traffic.packet_filter.pids
    if pids and session.backend.own_pid != os.getpid():
        raise UnsupportedError(
            "--pid cannot work inside a PID namespace", "run latprobe outside it"
        )
    descriptors = []
    for pid in pids:
        try:
            descriptors.append(open_process(pid))
        except OSError:
            raise UsageError(f"there is no process {pid}", "name a process, not a thread") from None
        stack.callback(os.close, descriptors[-1])
    session.follow_processes(
        *pids, everyone=not traffic.has_processes, children=bool(traffic.command)
    )
    return descriptors


def find_descendants(pids: Collection[int]) -> set[int]:
    """Return the existing descendants of `pids`, except latprobe itself and what it started."""
    children = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*/stat") if pids else ():
        # The name before the last parenthesis may hold spaces.
        if fields := (read_setting(path) or "").rpartition(")")[2].split():
            children[int(fields[1])].append(int(path.parent.name))
    descendants: set[int] = set()
    pending = list(pids)
    while pending:
        found = set(children[pending.pop()]) - descendants - {os.getpid()}
        descendants |= found
        pending += found
    return descendants


@contextmanager
def run_command(traffic: ExternalTraffic, processes: FollowedProcesses) -> Iterator[None]:
    """Run the COMMAND of `traffic` as one of `processes`; it is killed when the block ends."""
    cpu = None if traffic.cpu is None else choose_cpu(traffic.cpu)
    with ExitStack() as stack:
        with open_namespace(traffic.packet_filter, stack).entered():
            parent = stack.enter_context(programs.kept(traffic.command, cpu, stdout=sys.stderr))
        processes.descriptors.append(open_process(parent.pid))
        stack.callback(os.close, processes.descriptors[-1])
        yield
        processes.command_status = parent.poll() or 0
