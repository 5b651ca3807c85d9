"""The commands that record what `latprobe report` needs, with tools that a machine already has."""

from msgspec import Struct, field

_EVENTS = (
    "net:*",
    "irq:*",
    "skb:*",
    "qdisc:qdisc_enqueue",
    "syscalls:sys_*_sendto",
    "syscalls:sys_*_sendmsg",
    "syscalls:sys_*_sendmmsg",
)
_ROOTS = ("net_rx_action", "__sys_sendto", "__sys_sendmsg")


class Recipe(Struct, frozen=True):
    gives: str = field(name="gives")  # "stages" or "functions"
    tool: str = field(name="tool")
    command: str = field(name="command")
    file: str = field(name="file")


def recipes(seconds: int = 5) -> list[Recipe]:
    events = " ".join(f"-e '{event}'" for event in _EVENTS)
    sleep = f"sleep {seconds}"
    graph = " ".join(f"-g {root}" for root in _ROOTS)
    perf_graph = graph.replace("-g ", "-G ")
    # Without -o, perf record writes to stdout whenever that is a pipe.
    return [
        Recipe("stages", "trace-cmd", f"trace-cmd record -C mono {events} {sleep}", "trace.dat"),
        Recipe(
            "stages", "perf", f"perf record -o perf.data -a -k mono {events} {sleep}", "perf.data"
        ),
        Recipe(
            "functions",
            "trace-cmd",
            f"trace-cmd record -p function_graph {graph} {sleep}",
            "trace.dat",
        ),
        Recipe(
            "functions", "perf", f"perf ftrace -a {perf_graph} {sleep} > graph.txt", "graph.txt"
        ),
    ]
