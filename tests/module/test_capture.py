"""The module's probes are safe against SIGKILL, rmmod, CPU hotplug and a driver's unloading."""

import pytest

from tests.support.guest import Guest


def kill_captures(round_count):
    """Load, capture, kill and unload under traffic. Return the events that each round logged."""
    import os
    import signal
    import subprocess
    import time
    from pathlib import Path

    from latprobe.tracer.capture.config import CaptureConfig
    from latprobe.tracer.capture.session import Device, open_session

    def run_command(script):
        return subprocess.run(["sh", "-ec", script], capture_output=True).returncode

    def capture_until_killed(pipe):
        config = CaptureConfig(
            sends=True, forwards=True, reads=True, is_external=True, logs_headers=True,
            expression="icmp", backend="module", ring_shift=12,
        )  # fmt: skip
        with open_session(config) as session:
            session.select_ports([Device(0)])
            session.follow_processes(everyone=True)
            session.attach_probes()
            event_count = session.correlator.get_counters()["event_count"]
            time.sleep(0.1)
            session.drain()
            os.write(pipe, b"%d" % (session.correlator.get_counters()["event_count"] - event_count))
            signal.pause()

    disturbances = [
        "echo 0 >/sys/devices/system/cpu/cpu1/online; echo 1 >/sys/devices/system/cpu/cpu1/online",
        "modprobe dummy numdummies=1; ip link set dummy0 up; ping -6 -c1 -W0.1 ff02::1%dummy0 || :;"
        "rmmod dummy",
        "true",
    ]
    event_counts = []
    ping = ["ip", "netns", "exec", "A", "ping", "-q", "-i0.01", "-w3000", "198.19.1.2"]
    with subprocess.Popen(ping, stdout=subprocess.DEVNULL) as traffic:
        try:
            for index in range(round_count):
                assert run_command("insmod $LATPROBE_MODULE") == 0
                read_end, write_end = os.pipe()
                if not (pid := os.fork()):
                    try:
                        capture_until_killed(write_end)
                    finally:
                        os._exit(1)
                os.close(write_end)
                event_counts.append(int(os.read(read_end, 20)))
                os.close(read_end)
                assert run_command("rmmod latprobe") != 0
                assert run_command(disturbances[index % len(disturbances)]) == 0
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
                assert Path("/sys/kernel/tracing/enabled_functions").read_text() == ""
                assert run_command("rmmod latprobe") == 0
        finally:
            traffic.kill()
    return event_counts


def assert_rounds_are_clean(guest, round_count):
    event_counts = guest.call(kill_captures, round_count, timeout=3000)
    assert len(event_counts) == round_count
    assert min(event_counts) > 0


def test_a_killed_capture_leaves_no_probe(guest):
    assert_rounds_are_clean(guest, 2)


@pytest.mark.stress
def test_100_rounds_with_slab_debugging_give_no_warning():
    with Guest("6.12", vm_args=["--append", "slub_debug=FZPU"]) as guest:
        assert_rounds_are_clean(guest, 100)
        assert guest.new_trouble() == ""
