"""However a command ends, the machine is as it was found."""

import json
import random
import shlex
import signal
import subprocess

import pytest

from tests.support.cli import LATPROBE
from tests.support.interruptions import FAR, PORT, Interruption, interrupt_privately

LIMIT_S = 2
DETACH_S = 0.14  # for each function with an fentry probe, most of it a sleep in the kernel

# `timeout` moves to a process group of its own, and `setsid` to a session.
FAMILY = """
sleep 600 & timeout 600 sleep 600 & setsid --fork sleep 601
for i in $(seq {sends}); do echo >/dev/udp/127.0.0.1/9; sleep 0.01; done
"""
PROBES = ("bpf", "link")


def words(line):
    return tuple(shlex.split(line))


def family(sends):
    return ("tx", "--", "bash", "-c", FAMILY.format(sends=sends))


def interrupt_in(guest, interruptions):
    def run(interruptions):
        from tests.support.interruptions import interrupt

        return interrupt(interruptions)

    return guest.call(run, interruptions, timeout=3600)


def assert_nothing_left(outcomes):
    for outcome in outcomes:
        assert outcome.was_running, outcome
        assert outcome.left is None, outcome
        assert "Traceback" not in outcome.output, outcome
        assert outcome.exit_code in (-signal.SIGKILL, 0, 1), outcome


def soon_after(number, changes):
    """For each command: a signal at a seeded moment, soon after it has made the given change."""
    chance = random.Random(number)
    return [
        Interruption(command, number, once, chance.uniform(0, 0.2)) for command, once in changes
    ]


LASTING_HERE = [
    (words("route --ping -n 50000"), PROBES),
    (words("tx -n 200000"), PROBES),
    (family(1000), ("processes", "'sleep 601")),
    (words("rx -n 100000"), PROBES),
    (words(f"rx -n 100000 --in {PORT} --from {FAR} --xdp native"), ("interfaces", "prog")),
    (words(f"watch {PORT} --duration 20"), PROBES),
    (words("filter --firewall nftables,xdp-filter --rules 32 -n 50000"), PROBES),
    (words("rtt --stack af-xdp -n 100000"), PROBES),
]
LASTING_IN_GUEST = [
    (words("mmio eth0 --idle-gap 10000"), ("modules", "latprobe")),
    (words("route --ping"), ("tracing", "set_graph_function")),
    (words("rtt --stack metal"), ("drivers", "vfio-pci")),
    (family(1000), ("processes", "'sleep 601")),
]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=lambda s: s.name)
def test_a_signal_leaves_nothing_here(number):
    assert_nothing_left(interrupt_privately(soon_after(number, LASTING_HERE)))


# On 6.1 latprobe must borrow the top tracing instance, so there is more to put back.
@pytest.mark.parametrize("guest", ["6.1"], indirect=True)
def test_a_kill_leaves_nothing_in_the_guest(guest):
    assert_nothing_left(interrupt_in(guest, soon_after(signal.SIGKILL, LASTING_IN_GUEST[:2])))


def test_a_commands_own_end_leaves_nothing():
    (outcome,) = interrupt_privately([Interruption(family(20), delay_s=300)])
    assert (outcome.exit_code, outcome.left) == (0, None)


@pytest.mark.parametrize("guest", ["6.1"], indirect=True)
def test_the_snapshot_sees_each_kind_of_leftover(guest):
    def unnoticed():
        import ctypes
        import os
        import subprocess

        from latprobe.host.netns import Namespace
        from tests.support import snapshot

        def run(script):
            subprocess.run(["sh", "-ec", script], check=True)

        os.environ["TMPDIR"] = "/dev/shm"
        before = snapshot.snapshot()
        override = "/sys/class/net/eth2/device/driver_override"
        run(f"""
            mkdir /run/left /sys/kernel/tracing/instances/left; mount -t tmpfs none /run/left
            insmod $LATPROBE_MODULE; echo left >{override}; nft add table ip left
            ip link set lo mtu 9000
        """)
        array = ctypes.CDLL("libbpf.so.1").bpf_map_create(2, None, 4, 4, 1, None)
        with Namespace.create(), subprocess.Popen(["cat"], stdin=subprocess.PIPE):
            after = snapshot.snapshot()
        os.close(array)
        run(f"""
            umount /run/left; rmdir /run/left /sys/kernel/tracing/instances/left
            rmmod latprobe; echo >{override}; nft delete table ip left; ip link set lo mtu 65536
        """)
        return [name for name in before if before[name] == after[name]]

    assert guest.call(unnoticed) == []


@pytest.mark.parametrize("command", ["route --ping", "tx", "rx"])
def test_two_runs_at_once_each_time_their_own_packets(command):
    counts = (400, 500)
    runs = [
        subprocess.Popen(
            [LATPROBE, *words(command), "--json", "--rate", "2000", "-n", str(count)],
            stdout=subprocess.PIPE,
        )
        for count in counts
    ]
    packets = [json.loads(run.communicate(timeout=300)[0])["packets"] for run in runs]
    assert [(p["seen"], p["complete"]) for p in packets] == [(count, count) for count in counts]


@pytest.mark.stress
def test_two_runs_that_want_the_same_thing_take_turns_or_one_is_refused(guest):
    def twice(command):
        run = f"latprobe {command} --json >/run/$n.out 2>/run/$n.err; echo $? >/run/$n.code"
        guest.output(f"for n in 1 2; do ({run}) & done; wait", timeout=900)
        ends = [guest.output(f"cd /run; cat {n}.code {n}.err {n}.out; rm {n}.*") for n in (1, 2)]
        return [end.split("\n", 1) for end in sorted(ends)]

    for code, output in twice("route --ping -n 50"):
        assert code == "0", output
        document = json.loads(output)
        assert document["packets"]["complete"] == 50
        assert document["tree"] and document["reads"]

    (first, output), (second, complaint) = twice("rtt --stack metal -n 5000 --rate 500")
    assert (first, json.loads(output)["stacks"][0]["sent"]) == ("0", 5000)
    assert second != "0" and "eth2" in complaint and "Traceback" not in complaint


BRIEF = [
    family(100),
    *map(words, ["tx -n 500", "rx -n 500", "filter --rules 32 -n 50"]),
]
BRIEF_HERE = [
    *BRIEF,
    *map(words, ["route --ping", f"watch {PORT} --duration 1", "rtt -n 500"]),
    words(f"rx -n 500 --in {PORT} --from {FAR} --xdp native"),
]
BRIEF_IN_GUEST = [
    *BRIEF,
    *map(words, ["mmio eth0", "route --ping -n 50", "watch eth0 --duration 2", "rtt -n 100"]),
    words("rx -n 100 --in eth0 --from A --xdp generic"),
]


def at_random(commands, count, seed):
    chance = random.Random(seed)
    turns = (commands[turn % len(commands)] for turn in range(count))
    return [Interruption(command, share=chance.random()) for command in turns]


def printed(outcomes):
    for outcome in outcomes:
        print(f"{outcome.clean_after_s:5.2f} s", *outcome.interruption.arguments[:3], outcome.left)
    return outcomes


@pytest.mark.stress
def test_twenty_kills_at_random_moments_leave_nothing_here():
    outcomes = printed(interrupt_privately(at_random(BRIEF_HERE, 20, seed=0)))
    assert_nothing_left(outcomes)
    assert max(outcome.clean_after_s for outcome in outcomes) <= LIMIT_S


@pytest.mark.stress
@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
def test_thirty_kills_at_random_moments_leave_nothing_in_the_guest(guest):
    """Without the time limit, which the exact guest's tests look at."""
    assert_nothing_left(printed(interrupt_in(guest, at_random(BRIEF_IN_GUEST, 30, seed=1))))


@pytest.mark.stress
def test_ctrl_c_leaves_nothing_in_the_guest(guest):
    assert_nothing_left(interrupt_in(guest, soon_after(signal.SIGINT, LASTING_IN_GUEST)))


def kill_a_daemons_tracer():
    """Seconds from the kill to the daemon's end and to latprobe's, and the functions it probed."""
    import select
    import subprocess
    import time
    from pathlib import Path

    from latprobe.host.descriptors import open_process

    daemon = "setsid --fork sh -c 'echo $$; exec sleep infinity'; exec sleep infinity"
    with subprocess.Popen(
        ["latprobe", "tx", "--", "sh", "-c", daemon], stderr=subprocess.PIPE
    ) as run:
        ended = open_process(int(run.stderr.readline()))
        infos = [info.read_text() for info in Path(f"/proc/{run.pid}/fdinfo").iterdir()]
        killed = time.monotonic()
        run.kill()
        select.select([ended], [], [])
        daemon_s = time.monotonic() - killed
    return daemon_s, time.monotonic() - killed, sum("link_type:\ttracing" in i for i in infos)


@pytest.mark.stress
def test_a_kill_ends_daemons_at_once_and_probes_as_fast_as_the_kernel_can(exact_guest):
    daemon_s, latprobe_s, functions = exact_guest.call(kill_a_daemons_tracer)
    print(daemon_s, latprobe_s, functions)
    assert daemon_s < 0.5
    assert latprobe_s < 0.3 + functions * DETACH_S
