"""function_graph text: traces of known calls are written in every layout and read back."""

import io
import json
import os
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from latprobe.host.errors import LatprobeError
from latprobe.timeline.calls import Call
from latprobe.tracer.recorded.text import chunks_of, read_text

SAMPLES = Path(os.environ.get("LATPROBE_SAMPLES", "/nonexistent"), "funcgraph")
MANIFEST = json.loads((SAMPLES / "MANIFEST.json").read_text()) if SAMPLES.is_dir() else []
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)

NAMES = st.sampled_from(["ip_rcv", "us", "e1000_clean [e1000]", "fib.isra.0", "0xffffffffc0de0000"])
CALLS = st.recursive(
    st.tuples(NAMES, st.integers(0, 3_000_000), st.just([])),
    lambda callees: st.tuples(NAMES, st.integers(0, 3_000_000), st.lists(callees, max_size=3)),
    max_leaves=8,
)

LAYOUTS = [
    " {cpu}) {took}|  {call}",
    "  384.905506 |   {cpu})  Web Con-{pid}  |  d.h2 | {took}|  {call}",
    "       12 us |   {cpu})   <idle>-0   | {took}|  {call}",
    "  a-b:c-{pid} | {took}|  {call}",
    "     (sd-pam)-{pid} [00{cpu}]  2882.242765: funcgraph_{event}:  {took}|  {call}",
    "inner:  <idle>-0  [00{cpu}] d.s1. 2882.242765123: (+12) funcgraph_{event}:  {took}|  {call}",
    "kworker/-{pid}   {cpu}d.s1. 2882.242765: funcgraph_{event}:  {took}|  {call}",
]
DECORATIONS = [
    ("{name}() {{", "{name}();", "}}"),
    ("{name}() {{", "{name}(); /* = -11 */", "}} /* {name} = 0x0 */"),
    ("{name}(a=(nil), b=1|2) {{ /* <-up+0x1/0x2 */", "{name}(a=1);", "}} /* {name} ret=true */"),
    ("{name}() {{ (3)", "{name}(); (3)", "}} /* ret=0x0 */"),
]
SAVED = [
    lambda text: text,
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\r"),
    lambda text: f"root@box:~# cat trace | head\n```\n{text}```",
    lambda text: "".join(f"\t{line}" for line in text.splitlines(True)),
    lambda text: "".join(f"> {line}" for line in text.splitlines(True)),
    lambda text: "".join(f"[  12.345678] {line}" for line in text.splitlines(True)),
    lambda text: "\n".join(" ".join(line.split()) for line in text.splitlines()),
    lambda text: text.replace(" ", "\u00a0"),
    lambda text: text.replace(" us", "\x1b[0m us").replace("|", "\x1b[1;31m|"),
]


def read(text):
    return read_text(chunks_of(io.BytesIO(text.encode())))


def figures(text):
    return {f.name: (f.calls, f.total_ns, f.self_ns) for f in read(text).functions()}


def steps(call, depth, decoration, truth):
    """The lines of a call as (event, duration, text), and its duration."""
    name, own, callees = call
    opening, leaf, closing = ("  " * depth + form.format(name=name) for form in decoration)
    inside = [steps(callee, depth + 1, decoration, truth) for callee in callees]
    total = own + sum(ns for _, ns in inside)
    for figure, value in enumerate((1, total, own)):
        truth[name.split()[0], figure] += value
    took = f"{'#' if total > 10**6 else ' '} {total // 1000}.{total % 1000:03} us".ljust(14)
    if not callees:
        return [("entry", took, leaf)], total
    middle = [line for lines, _ in inside for line in lines]
    return [("entry", " " * 14, opening), *middle, ("exit", took, closing)], total


@seeded
@given(
    st.lists(CALLS, min_size=1, max_size=3),
    st.sampled_from(LAYOUTS),
    st.sampled_from(DECORATIONS),
    st.sampled_from(SAVED),
    st.randoms(use_true_random=False),
)
def test_any_layout_gives_the_calls_that_were_made(calls, layout, decoration, saved, random):
    truth = Counter()
    cpus = [
        [
            layout.format(cpu=cpu, pid=100 + cpu, event=event, took=took, call=text) + "\n"
            for event, took, text in steps(call, 0, decoration, truth)[0]
        ]
        for cpu, call in enumerate(calls)
    ]
    turns = [cpu for cpu, lines in enumerate(cpus) for _ in lines]
    random.shuffle(turns)
    text = "".join(cpus[cpu].pop(0) for cpu in turns)
    assert figures(saved(text)) == {n: tuple(truth[n, i] for i in range(3)) for n, _ in truth}


@seeded
@given(CALLS, st.sampled_from(LAYOUTS), st.sampled_from(DECORATIONS), st.data())
def test_a_cut_end_invents_nothing(call, layout, decoration, data):
    truth = Counter()
    text = "".join(
        layout.format(cpu=1, pid=7, event=event, took=took, call=line) + "\n"
        for event, took, line in steps(call, 0, decoration, truth)[0]
    )
    for name, found in figures(text[: data.draw(st.integers(0, len(text)))]).items():
        assert all(found[i] <= truth[name, i] for i in range(3))


PIECES = [
    "\n",
    " ",
    "    ",
    "|",
    " 1)",
    "}",
    "a() {",
    "b();",
    "1.5 us",
    "/* ",
    "a */",
    "x-1",
    "=> ",
]
PIECES += [
    "[1]",
    " 1.0: ",
    "funcgraph_exit:",
    "func=1 depth=",
    "9" * 30,
    "net_dev_queue:",
    "\0",
    "\t",
]


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=200))
def test_any_text_gives_consistent_figures(pieces):
    tally = read("".join(pieces))
    assert tally.events.total() <= tally.totals.lines
    assert all((f.self_ns or 0) <= (f.total_ns or 0) for f in tally.functions())


def test_tasks_are_followed_across_switches_and_cpus():
    assert figures("""
 0)               |  reader() {
 0)   1.000 us    |    lock();
 ------------------------------------------
 0)  sshd-10  =>  Web Con-20
 ------------------------------------------
 0)               |  writer() {
 1)   2.000 us    |  lock();
 1)  <idle>-0  =>  sshd-10
 1) + 50.000 us   |  }
 0)   7.000 us    |  }
""") == {"reader": (1, 50_000, 49_000), "writer": (1, 7000, 7000), "lock": (2, 3000, 3000)}


def test_late_news_of_a_cpus_first_task_leaves_its_newer_calls_open():
    assert figures("""
 1)   1.000 us    |  lock();
 0)  <idle>-0  =>  ping-10
 0)               |  send() {
 1)  ping-10  =>  ksoftir-28
 0)   7.000 us    |  }
""") == {"lock": (1, 1000, 1000), "send": (1, 7000, 7000)}


def test_a_return_is_not_given_to_an_entry_from_before_a_loss():
    tally = read(" 0)  |  early() {\nCPU:0 [LOST 52 EVENTS]\n 0) 9.000 us |  }\n")
    assert tally.functions() == []
    assert (tally.totals.lost_events, tally.totals.unfinished, tally.totals.unopened) == (52, 1, 1)


def test_a_named_return_without_an_entry_leaves_its_caller_open():
    assert figures("""
 0)            |  outer() {
 0)  1.000 us  |      inner();
 0)  3.000 us  |    } /* hidden */
 0)  2.000 us  |    }
 0)  9.000 us  |  } /* I think this is slow */
""") == {"outer": (1, 9000, 4000), "hidden": (1, 3000, 2000), "inner": (1, 1000, 1000)}


def test_interrupts_that_strike_between_depth_and_record():
    assert figures("""
 0)            |  outer() {
 0)  4.000 us  |      early_irq();
 0)            |    inner() {
 0)            |    late_irq() {
 0)  10.00 us  |    }
 0)  5.000 us  |    } /* inner */
 0)  20.00 us  |  }
""") == {
        "outer": (1, 20_000, 5000),
        "inner": (1, 5000, 1000),
        "early_irq": (1, 4000, 4000),
        "late_irq": (1, 10_000, 10_000),
    }


@pytest.mark.parametrize("cpu", ["", " 3) "])
def test_calls_without_durations_have_no_time(cpu):
    text = f"# tracer: function_graph\n{cpu}outer() {{\n{cpu}  inner();\n{cpu}}}\n"
    assert figures(text) == {"outer": (1, None, None), "inner": (1, None, None)}
    assert read(text).tree() == [Call(name="outer", children=[Call(name="inner")])]


def test_a_wrapped_line_is_reported_by_number():
    text = " 0) 1.000 us |  a();\r\n\r\n" * 20_000 + " 0) 1.000 us |\r\n b();\r\n"
    totals = read(text).totals
    assert (totals.graph_lines, totals.broken_lines, totals.first_broken_line) == (
        20_000,
        1,
        40_001,
    )


def test_a_pruned_tree_keeps_the_heaviest_paths_with_their_callers():
    text = " 0) 2.0 us |  light();\n 0)  |  open() {\n 0) 1.0 us |    a();\n 0) 9.0 us |    b();\n"
    heavy = Call(name="b", total_ns=9000)
    assert read(text).tree(2) == [Call(name="open", calls=0, children=[heavy])]


def test_limits_are_refused_with_the_line():
    with pytest.raises(LatprobeError, match=r"line 201: .* nested more than 200"):
        read("".join(f" 0)  |  {'  ' * depth}f() {{\n" for depth in range(300)))
    with pytest.raises(LatprobeError, match=r"line 1: .* more than 65536 bytes"):
        read_text(iter(lambda: b"x" * 4096, None))


@pytest.mark.parametrize("sample", MANIFEST, ids=lambda sample: sample["file"])
def test_real_traces(sample):
    found = figures((SAMPLES / sample["file"]).read_text())
    for label in sample["expect"]:
        calls, total_ns, self_ns = found[label["function"]]
        assert (calls, total_ns) == (label["calls"], round(label["total_us"] * 1000))
        if "self_us" in label:
            assert self_ns == round(label["self_us"] * 1000)
