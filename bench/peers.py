"""Other tracers on the boundaries that latprobe's tracepoints use for a send.

Each runs a sender, and gives the sender's output and the send calls' durations as it saw them.
"""

import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

EVENTS = (
    "raw_syscalls:sys_enter",
    "net:net_dev_queue",
    "net:net_dev_start_xmit",
    "net:net_dev_xmit",
    "irq:softirq_entry",
    "irq:softirq_exit",
    "raw_syscalls:sys_exit",
)
HITS_PER_SEND = len(EVENTS) + 3  # the router passes the three net events again
_SENDTO = 44
_BUFFER_KB = 60_000

Result = tuple[str, list[int]]


def _calls(text: str, entry: str, leave: str) -> list[int]:
    """Pairs the lines of a sendto's entry and exit; each holds a time in seconds."""
    durations, began = [], None
    for line in text.splitlines():
        if (is_entry := re.search(entry, line)) or re.search(leave, line):
            time = re.search(r"(\d+\.\d{9}|\b\d{9,}):", line)
            assert time, line
            ns = int(time[1].replace(".", ""))
            if not is_entry and began:
                durations.append(ns - began)
            began = ns if is_entry else None
    return durations


def _from_events(text: str) -> list[int]:
    return _calls(text, rf"sys_enter: +NR {_SENDTO} ", rf"sys_exit: +NR {_SENDTO} ")


def with_tracefs(place: Any, script: str) -> str:
    """In a mount namespace of its own, so that no mount is left behind."""
    mount = "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing"
    return str(place.output(["unshare", "--mount", "sh", "-ec", f"{mount}\n{script}"]))


def perf(place: Any, sender: str, folder: Path) -> Result:
    events = " ".join(f"-e {event}" for event in EVENTS)
    output = with_tracefs(
        place, f"perf record -q -B -N -m 1024 -o {folder}/perf.data {events} {sender}"
    )
    text = with_tracefs(place, f"perf script --ns -F time,event,trace -i {folder}/perf.data")
    return output, _from_events(text)


def trace_cmd(place: Any, sender: str, folder: Path) -> Result:
    # `start` and `extract` keep its reader processes off the CPU, which is its cheapest form.
    events = " ".join(f"-e {event}" for event in EVENTS)
    output = with_tracefs(
        place,
        f"trap 'trace-cmd reset' EXIT; trace-cmd start -b 8000 {events}; {sender}; trace-cmd stop\n"
        f"trace-cmd extract -o {folder}/trace.dat >/dev/null 2>&1",
    )
    return output, _from_events(place.output(f"trace-cmd report -t -i {folder}/trace.dat"))


def tracefs_events(place: Any, sender: str, folder: Path) -> Result:
    """What trace-cmd turns on, in an instance of its own, for a kernel where it cannot start."""
    output = with_tracefs(
        place,
        f"cd /sys/kernel/tracing/instances; mkdir bench-$$; trap 'cd ..; rmdir bench-$$' EXIT\n"
        f"cd bench-$$; echo {_BUFFER_KB} >buffer_size_kb\n"
        f"echo {' '.join(EVENTS)} | tr ' ' '\\n' >set_event; {sender}; echo 0 >tracing_on\n"
        f"cat trace >{folder}/trace.txt",
    )
    # The text has microseconds only, so the count is checked and the durations are averaged.
    text = re.sub(r"(\d+\.\d{6}):", r"\g<1>000:", (folder / "trace.txt").read_text())
    durations = sorted(_from_events(text))
    middle = durations[len(durations) // 10 : len(durations) * 9 // 10]
    return output, [round(sum(middle) / len(middle))] * len(durations)


def bpftrace(place: Any, sender: str, folder: Path) -> Result:
    first, *inner, last = (f"tracepoint:{event}" for event in EVENTS)
    program = (
        f"{first} /args->id == {_SENDTO}/ {{ @began[tid] = nsecs; }}"
        + "".join(f"{event} {{ @at{n}[tid] = nsecs; }}" for n, event in enumerate(inner))
        + f'{last} /args->id == {_SENDTO}/ {{ printf("took %d\\n", nsecs - @began[tid]); }}'
    )
    script = f"bpftrace -o {folder}/bpftrace.txt -e {shlex.quote(program)} -c {shlex.quote(sender)}"
    output = with_tracefs(place, script)
    text = place.output(["cat", folder / "bpftrace.txt"])
    return output, [int(ns) for ns in re.findall(r"took (\d+)", text)]


def function_graph(place: Any, sender: str, folder: Path) -> Result:
    output = with_tracefs(
        place,
        "trap 'trace-cmd reset' EXIT; trace-cmd start -b 30000 -p function_graph -g __sys_sendto\n"
        f"{sender}; trace-cmd stop; trace-cmd extract -o {folder}/graph.dat >/dev/null 2>&1",
    )
    text = Path(folder, "graph.txt")
    place.output(
        f"trace-cmd report -O fgraph:tailprint -i {folder}/graph.dat | grep __sys_sendto >{text}"
    )
    times = re.findall(r"([\d.]+) us \|.*/\* __sys_sendto \*/", text.read_text())
    return output, [round(float(us) * 1000) for us in times]


Peer = Callable[[Any, str, Path], Result]

IN_THE_GUEST: dict[str, Peer] = {
    "trace-cmd": trace_cmd,
    "perf record": perf,
    "bpftrace": bpftrace,
    "function_graph": function_graph,
}
WITHOUT_FTRACE: dict[str, Peer] = {"tracefs events": tracefs_events, "perf record": perf}
