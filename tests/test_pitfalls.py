"""Faults that other tracers are known for, where no test of a single part would show them."""

import contextlib
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

from latprobe.host.cpus import choose_cpu, pinned
from latprobe.lab.network import RIGHT, chain
from latprobe.timeline.calls import Call
from latprobe.timeline.histograms import Histograms, parts_of
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import SENT
from latprobe.tracer.analysis.function_choice import select_functions_to_profile
from latprobe.tracer.analysis.functions import compute_stacks
from latprobe.tracer.capture.blocks import finish_capture
from latprobe.tracer.capture.capture import BlockKind, Capture
from latprobe.tracer.capture.classes import PacketClass, select_sent
from latprobe.tracer.capture.config import CaptureConfig
from latprobe.tracer.capture.results import build_run
from latprobe.tracer.capture.rows import get_timestamps
from latprobe.tracer.capture.session import open_session
from tests.support.cli import LATPROBE, assert_refused, report
from tests.support.places import Here, named_chain

NO_OVERHEAD = OverheadModel(default_unit_ns=0)
PASSES = """
__attribute__((section("xdp"))) int passes(void *frame) { return 2; }
char LICENSE[] __attribute__((section("license"))) = "GPL";
"""


@pytest.mark.parametrize("command", [["route", "--ping"], ["tx"], ["rx", "--xdp", "generic"]])
def test_each_figure_has_its_ends_its_floor_its_clock_and_its_hooks(command):
    run = report(*command, "-n", 40, "--tracepoints-only")
    for stage in [run["total"], *(stage for stage in run["stages"] if stage["ns"])]:
        assert stage["start"] and stage["end"] and stage["start"] != stage["end"], stage
        assert stage["ns"]["p50"] <= stage["raw_ns"]["p50"]
        assert stage["floor_ns"] > 0
    assert run["machine"]["clock"] == "monotonic"
    assert {hook.split("/")[0] for hook in run["probes"]["hooks"]} == {"tp_btf"}


def test_a_time_namespace_gives_no_figure_from_two_clocks():
    shifted = ["unshare", "--time", "--monotonic=100000", LATPROBE]
    with named_chain(Here(), 2) as (host, _):
        watch = Here().run([*shifted, "watch", "right0", "--netns", host.name, "--duration", 0.1])
    assert_refused(watch, 3, "time namespace")
    assert Here().run([*shifted, "tx", "-n", 20]).returncode != 0


def test_fixed_bins_lose_no_value_however_long():
    ns = np.array([0, 70e6, 2**32, 600e9, 1e15])
    histograms = Histograms("sent", SENT)
    histograms.add(dict.fromkeys(parts_of(SENT), np.stack([ns] * 3)), np.arange(len(ns)))
    stats = histograms.timeline(NO_OVERHEAD, None).total.ns.stats
    assert (stats.n, stats.p50) == (len(ns), pytest.approx(2**32, rel=0.01))


@contextlib.contextmanager
def capture_sends(**options):
    """Yield the capture, the sender's namespace, and a function that sends datagrams."""
    sent = PacketClass("sent", SENT.without(["USER"]), select_sent(through_port=False))
    config = CaptureConfig(sends=True, **options)
    with open_session(config) as session, chain(2) as (near, far), pinned(choose_cpu(None)):
        with near.namespace.entered():
            source = socket.socket(type=socket.SOCK_DGRAM)
        capture = Capture(session, [sent])
        session.attach_probes()
        session.follow_processes(session.backend.own_pid)
        capture.begin_block(BlockKind.TIMED)
        with source:
            yield (
                capture,
                near.namespace,
                lambda count: [source.sendto(bytes(83), (far.ipv4, 9)) for _ in range(count)],
            )


def test_ring_overrun_is_counted_as_lost_events():
    with capture_sends(ring_shift=10) as (capture, _, send):
        send(500)
        finish_capture(capture)
        run, _ = build_run("tx", capture, NO_OVERHEAD)
    min_events_per_send = 5  # the call's entry and exit, the queue, the driver's entry and exit
    assert 0 < run.packets.complete == run.total.ns.stats.n <= 2**10 // min_events_per_send
    assert run.packets.lost_events >= (499 - run.packets.seen) * min_events_per_send


def test_packet_freed_with_no_event_is_not_joined_to_the_next_at_its_address():
    with capture_sends(tracepoints_only=True) as (capture, namespace, send):
        session = capture.session
        add_shaper = f"tc qdisc add dev {RIGHT} root tbf rate 8bit burst 200 limit 100000".split()
        namespace.run(add_shaper)
        send(100)
        session.backend.attach(())  # without the correlator's knowledge
        namespace.run(["tc", "qdisc", "del", "dev", RIGHT, "root"])  # the next sends get its skbs
        namespace.run(add_shaper)
        reattached_ns = time.monotonic_ns()
        session.attach_probes()
        send(100)
        session.flush()
        rows = np.concatenate([rows.copy() for rows in session.correlator.take_rows()])
    called, queued = get_timestamps(rows, ["CALL", "QUEUED"]).values()
    assert sorted(called.ns > reattached_ns) == [False] * 100 + [True] * 100
    assert ((called.ns > reattached_ns) == (queued.ns > reattached_ns)).all()


def skip_probes():
    """The probes read the clock, so one on the clock's function would run inside itself."""
    import re
    import time
    from copy import replace
    from pathlib import Path

    from latprobe.tracer.capture.bpf_backend import get_function_programs
    from latprobe.tracer.capture.config import CaptureConfig
    from latprobe.tracer.capture.session import open_session

    config = CaptureConfig(functions=("ip_rcv_core.isra.0", "bpf_ktime_get_ns"))
    with open_session(config) as session:
        backend, name = session.backend, get_function_programs(2)[0]
        backend.trace_points[name] = replace(backend.trace_points["task_switch"], name=name)
        session.attach_probes([name, "task_switch"])
        time.sleep(0.05)
        session.attach_probes(())
        paths = [Path(f"/proc/self/fdinfo/{backend.programs[n].fd}") for n in (name, "task_switch")]
        misses = [re.search(r"recursion_misses:\s+(\d+)", path.read_text())[1] for path in paths]
        return list(backend.functions.values())[1:], session.count_losses(), sum(map(int, misses))


@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
def test_a_clone_costs_no_other_probe_and_skipped_probes_are_counted(guest):
    probed, lost, skipped = guest.call(skip_probes)
    assert probed == ["bpf_ktime_get_ns"]
    assert lost == skipped > 0


def test_a_clone_is_never_chosen_for_a_probe():
    heavy = Call(name="ip_rcv_core.isra.0", calls=1, total_ns=900)
    light = Call(name="nf_hook_slow", calls=1, total_ns=10)
    tree = Call(name="ip_rcv", calls=1, total_ns=1000, children=[heavy, light])
    assert set(select_functions_to_profile([tree], 19)) == {"ip_rcv", "nf_hook_slow"}


def test_a_function_nested_in_itself_keeps_its_outer_call():
    steps, numbers = np.array([[0, 1, 1, 1, -1, -1, -1], [-1, 7, 8, 7, 7, 8, 7]])
    stacks = compute_stacks(steps, numbers, since=np.zeros(len(steps), int))
    running = [[number for number in stack if number >= 0] for stack in stacks.T.tolist()]
    assert running == [[], [7], [8, 7], [7, 8, 7], [8, 7], [7], []]


@pytest.mark.parametrize("mode", ["xdpdrv", "xdpgeneric"])
def test_a_packet_that_xdp_rebuilds_is_still_forwarded(mode, tmp_path):
    here, program = Here(), tmp_path / "passes.o"
    here.output(["clang", "-O2", "-target", "bpf", "-c", "-xc", "-", "-o", program], input=PASSES)
    with named_chain(here, 3) as (a, router, b):
        attach = ["link", "set", "left0", mode, "object", program, "section", "xdp"]
        here.output(["ip", "-n", router.name, *attach])
        ends = ["--in", "left0", "--out", "right0", "--from", a.name, "--to", b.ipv4]
        run = report("route", "--ping", "-n", 40, "--no-map", "--netns", router.name, *ends)
    assert (run["packets"]["seen"], run["packets"]["complete"]) == (40, 40)


def test_tracefs_is_found_wherever_it_is_mounted(tmp_path):
    find = """
from latprobe.tracer.graph.tracefs import opened_tracefs
with opened_tracefs() as tracefs:
    print(tracefs.path.readlink(), tracefs.has("tracing_on"))
"""
    moved = 'umount -a -t tracefs; mount -t tracefs none "$0" && exec "$@"'
    argv = ["unshare", "--mount", "sh", "-c", moved, tmp_path, sys.executable, "-c", find]
    assert subprocess.check_output(argv, text=True) == f"{tmp_path} True\n"
