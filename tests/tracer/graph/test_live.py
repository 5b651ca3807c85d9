import fnmatch
from collections import Counter

import pytest

from latprobe.timeline.calls import Call, merged
from latprobe.tracer.graph import live

TOP = "/sys/kernel/tracing"

FORWARDING = ("ip_forward", "ip_output", "__dev_queue_xmit", "dev_hard_start_xmit")
REQUEST = ("net_rx_action", "e1000e_poll", "ip_list_rcv", *FORWARDING, "e100_xmit_frame")
REPLY = ("net_rx_action", "e100_poll", "netif_receive_skb", *FORWARDING, "e1000_xmit_frame")

DIRTY = f"""
cd {TOP}
echo vfs_read > set_graph_function
echo ip_forward > set_graph_notrace
echo vfs_write > set_ftrace_filter
echo e100_poll >> set_ftrace_filter
echo ip_rcv_core* > set_ftrace_notrace
echo 1 > set_ftrace_pid
echo 2 > max_graph_depth
echo 500000 > tracing_thresh
echo 1 > tracing_cpumask
echo 64 > buffer_size_kb
echo 0 > tracing_on
for option in nofuncgraph-irqs nofuncgraph-cpu nofuncgraph-duration raw; do
    echo $option > trace_options
done
"""

CLEAN = f"""
cd {TOP}
echo nop > current_tracer
for list in set_event set_graph_function set_graph_notrace set_ftrace_filter set_ftrace_notrace \
    set_ftrace_pid trace; do echo > $list; done
echo 0 > max_graph_depth
echo 0 > tracing_thresh
printf %x $(((1 << $(nproc)) - 1)) > tracing_cpumask
echo 1408 > buffer_size_kb
echo 1 > tracing_on
for option in funcgraph-irqs funcgraph-cpu funcgraph-duration noraw; do
    echo $option > trace_options
done
"""

STATE = f"""
cd {TOP}
grep -H '' current_tracer tracing_on set_event set_graph_* set_ftrace_* max_graph_depth \
    tracing_thresh tracing_cpumask buffer_size_kb options/*
ls instances; grep entries per_cpu/*/stats; grep -c . enabled_functions; cat /proc/mounts
"""


@pytest.fixture
def tracing(guest):
    guest.output(CLEAN)
    yield guest
    guest.output(CLEAN)


def map_pings(after_a_killed_run=False):
    """Maps three pings from a mount namespace that has no tracefs."""
    import ctypes
    import os
    import subprocess
    import time
    from pathlib import Path

    from latprobe.host.netns import Namespace
    from latprobe.tracer.graph.live import map_calls

    if after_a_killed_run:
        armed, tell = os.pipe()
        if (other := os.fork()) == 0:
            map_calls(["ip_rcv"], lambda: (os.write(tell, b"."), time.sleep(600)))
        os.close(tell)
        assert os.read(armed, 1)
        killer = subprocess.Popen(["sh", "-c", f"sleep 1; kill -9 {other}"])

    assert ctypes.CDLL(None).unshare(0x20000) == 0
    subprocess.run("mount --make-rprivate / && umount /sys/kernel/tracing", shell=True, check=True)
    mounts = Path("/proc/self/mounts").read_text()

    def ping():
        assert not after_a_killed_run or killer.poll() is not None, "two runs held the tracer"
        Namespace.named("A").run(["ping", "-c3", "-i0.05", os.environ["LATPROBE_ROUTE_TO"]])

    trees = map_calls(["net_rx_action", "e100_intr", "no_such_function"], ping)
    assert Path("/proc/self/mounts").read_text() == mounts
    return trees


def refusal():
    from latprobe.host.errors import LatprobeError
    from latprobe.tracer.graph.live import map_calls

    try:
        map_calls(["ip_rcv"], lambda: 1 / 0)
    except LatprobeError as error:
        return type(error).__name__, f"{error.cause}; {error.fix}"
    return None, ""


def walk(calls):
    for call in calls:
        yield call
        yield from walk(call.children)


def routes(calls, above=()):
    """For each call of a router's transmit function, the landmarks that it is nested in."""
    for call in calls:
        route = (*above, call.name) if call.name in REQUEST + REPLY else above
        if call.name in (REQUEST[-1], REPLY[-1]):
            yield route
        yield from routes(call.children, route)


def assert_maps_three_pings(trees):
    names = [call.name for call in walk(trees)]
    assert {tree.name for tree in trees} == {"net_rx_action", "e100_intr"}
    forwards = [call for call in walk(trees) if call.name == "ip_forward"]
    assert len(forwards) == 6
    # With two CPUs a reply's tree may be listed first, so each is known by the NIC it came in by.
    assert Counter(routes(trees)) == {REQUEST: 3, REPLY: 3}
    assert not [name for name in names if "[" in name or name.startswith(("0x", "__sysvec"))]
    assert names.count("e100_intr") == sum(tree.name == "e100_intr" for tree in trees)
    assert all(call.calls == 1 and call.total_ns > 0 for call in [*trees, *forwards])


def test_dirty_settings_are_put_back(tracing):
    """6.1 lends its top instance, so there a run is killed while another waits for it."""
    private = tracing.kernel != "6.1"
    tracing.output(f"echo precious > {TOP}/trace_marker" if private else "true")
    tracing.output(DIRTY)
    before = tracing.output(STATE)
    assert_maps_three_pings(tracing.call(map_pings, not private, timeout=600))
    assert tracing.output(STATE) == before
    if private:
        assert "precious" in tracing.output(f"echo noraw > {TOP}/trace_options; cat {TOP}/trace")


@pytest.mark.stress
def test_a_killed_run_is_undone_within_two_seconds(exact_guest):
    def seconds_to_undo():
        import contextlib
        import ctypes
        import os
        import time

        from latprobe.tracer.graph.live import map_calls

        ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: to wait for the guardians
        armed, tell = os.pipe()
        if (child := os.fork()) == 0:
            map_calls(["ip_rcv"], lambda: (os.write(tell, b"."), time.sleep(600)))
        os.close(tell)
        assert os.read(armed, 1)
        killed = time.monotonic()
        os.kill(child, 9)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        return time.monotonic() - killed

    before = exact_guest.output(CLEAN + DIRTY + STATE)
    seconds = exact_guest.call(seconds_to_undo)
    after = exact_guest.output(STATE + CLEAN)
    print(f"{seconds:.2f} s")
    assert after == before
    assert seconds < 2


def test_a_tracer_in_use_is_refused_and_left_alone(tracing):
    uses = {
        "tracer is": "echo getname > set_ftrace_filter; echo function_graph >current_tracer",
        "set_graph_function lists": "echo nop > current_tracer; echo 'tcp_*' > set_graph_function",
    }
    if tracing.kernel == "6.1":
        uses["buffer holds a trace"] = "echo 1 > tracing_on; echo precious > trace_marker"
        uses["skb:kfree_skb is on"] = "echo 0 > tracing_on; echo kfree_skb > set_event"
    for sign, use in uses.items():
        before = tracing.output(f"cd {TOP}; echo 0 > tracing_on; {use}; {STATE}")
        kind, message = tracing.call(refusal)
        assert kind == "TracerBusy"
        assert "a tracer that someone else is using" in message
        assert sign in message
        assert tracing.output(STATE) == before


def test_function_tracing_that_is_switched_off_is_unsupported(guest):
    guest.output("sysctl kernel.ftrace_enabled=0")
    try:
        assert guest.call(refusal)[0] == "NoFunctionGraph"
    finally:
        guest.output("sysctl kernel.ftrace_enabled=1")


def call(name, ns, *children, calls=1):
    return Call(name=name, calls=calls, total_ns=ns, children=list(children))


def test_an_interrupt_is_cut_out_and_its_roots_follow():
    handler = call("e100_intr", 30)
    softirq = call("net_rx_action", 200)
    interrupt = [
        call("irq_enter_rcu", 5),
        call("__common_interrupt", 45, handler),
        call("irq_exit_rcu", 250, softirq),
    ]
    send = call(
        "send.isra.0", 1000, call("xmit", 600, call("a", 1), *interrupt, call("0xffff1", 2))
    )
    unfinished = call("send", None, call("e100_intr", 7), calls=0)
    roots = ["send", "e100_intr", "net_rx_action"]
    assert live.outermost([call("stranger", 2000, send), unfinished], roots) == [
        call("send.isra.0", 700, call("xmit", 300, call("a", 1), call("unknown", 2))),
        handler,
        softirq,
        call("e100_intr", 7),
    ]


def test_few_patterns_match_every_root_and_clone():
    roots = ["ip_rcv", "net_rx_action", "__dev_queue_xmit", "e100_intr", "e1000_intr_msix_rx"]
    patterns = live._patterns(roots)
    assert len(patterns) == 2

    def matched(name):
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)

    assert all(matched(root) and matched(f"{root}.constprop.0") for root in roots)
    assert not any(map(matched, ["do_idle", "schedule", "_raw_spin_lock", "do_syscall_64"]))


def test_merged_folds_equal_siblings_at_every_level():
    trees = [call("a", 10, call("b", 1), call("c", 2), call("b", 3)), call("a", 5, call("c", None))]
    assert merged(trees) == [call("a", 15, call("b", 4, calls=2), call("c", 2, calls=2), calls=2)]
    assert len(trees[0].children) == 3
