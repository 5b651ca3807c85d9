import io

from rich.console import Console

from latprobe.cli.views import functions, tree
from latprobe.timeline.calls import Call, Function
from latprobe.timeline.machine import Machine
from latprobe.timeline.run import Run
from latprobe.timeline.stages import Stage


def shown(view, **parts):
    console = Console(file=io.StringIO(), width=80)
    for part in view.render(Run(command="report", machine=Machine(), **parts)):
        console.print(part)
    return console.file.getvalue().splitlines()


def test_each_stage_shows_its_three_heaviest_a_packet_in_path_order():
    timed = [
        Function(name=name, calls=packets, total_ns=own, self_ns=own, stage=stage, packets=packets)
        for name, own, packets, stage in [
            ("xmit", 90_000, 10, "link_tx"),
            ("a", 1000, 100, "net_rx"),
            ("b", 400, 10, "net_rx"),
            ("c", 300, 10, "net_rx"),
            ("d", 500, 10, "net_rx"),
        ]
    ]
    lines = shown(functions, functions=timed, stages=[Stage(name="net_rx"), Stage(name="link_tx")])
    assert [line.split() for line in lines[2:]] == [
        ["net_rx", "d=50", "b=40", "c=30"],
        ["link_tx", "xmit=9,000"],
    ]


def test_an_unknown_time_is_not_shown_as_zero():
    lines = shown(functions, functions=[Function(name="f", calls=2, total_ns=None, self_ns=None)])
    assert lines[3].split() == ["f", "2", "-", "-", "-", "-"]


def test_a_deep_tree_fits_80_columns_with_whole_names():
    calls = []
    for depth in reversed(range(200)):
        calls = [Call(name=f"netif_receive_skb_list_{depth}\x1b", total_ns=1e3, children=calls)]
    lines = shown(tree, tree=calls)
    assert max(map(len, lines)) <= 80
    assert "inflated" in lines[2]
    assert all(f"list_{depth}\\x1b" in line for depth, line in enumerate(lines[-200:]))


def test_no_tree_is_said():
    assert "no call tree" in shown(tree)[2]
