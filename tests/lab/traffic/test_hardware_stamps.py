"""QEMU's e1000e takes the settings and has a PTP device, but it stamps nothing."""

import json
import subprocess
from pathlib import Path

import pytest

WIRE_NS = 50_000
OFF, ALL, PTP = (0, 0), (0, 1), (1, 12)  # what is stamped when sent, and when received
FROM_A = ["rx", "--in", "eth0", "--from", "A", "-n", 30]


def settings_through_life():
    import ctypes
    import fcntl
    import os
    import signal
    import socket
    import struct
    import time

    from latprobe.host.interfaces import find_interface
    from latprobe.host.netns import Namespace
    from latprobe.lab.traffic.hardware_stamps import hardware_stamps
    from latprobe.timeline.wire import NoStampsError

    home, nic, handle = Namespace(), find_interface("eth0"), socket.socket()

    def setting(*new):
        config = (ctypes.c_int * 3)(0, *new)
        request = struct.pack("16sP16x", b"eth0", ctypes.addressof(config))
        fcntl.ioctl(handle, 0x89B0 if new else 0x89B1, request)
        return tuple(config[1:])

    def visit(before, meanwhile=(), interface=nic):
        setting(*before)
        try:
            with hardware_stamps(home, interface):
                during = setting(*meanwhile)
        except NoStampsError as why:
            during = str(why)
        return during, setting()

    seen = {
        "unused": visit((0, 0)),
        "on already": visit((0, 1)),
        "daemon's": visit((1, 12)),
        "daemon starts": visit((0, 0), meanwhile=(1, 12)),
        "e100": visit((0, 0), interface=find_interface("eth1")),
    }
    if not (child := os.fork()):
        with hardware_stamps(home, nic):
            os.kill(os.getpid(), signal.SIGSTOP)
    os.waitpid(child, os.WUNTRACED)
    during = setting()
    os.kill(child, signal.SIGKILL)
    for _ in range(100_000):  # the exact clock races while the restorer's files are first read
        if setting() != during:
            break
        time.sleep(0.01)
    return seen | {"killed": (during, setting())}


def test_settings_are_put_back_and_others_are_left(exact_guest):
    seen = exact_guest.call(settings_through_life)
    assert seen["unused"] == seen["killed"] == (ALL, OFF)
    assert seen["on already"] == (ALL, ALL)
    assert seen["daemon starts"] == (PTP, PTP)
    assert "ptp4l" in seen["daemon's"][0]
    assert seen["daemon's"][1] == PTP
    assert seen["e100"][0] == "eth1 offers no hardware receive stamps"


@pytest.mark.parametrize("exact_guest", ["6.1"], indirect=True)
def test_a_nic_that_only_claims_stamps_gives_no_figure(exact_guest):
    run = exact_guest.report(*FROM_A)
    wire = run["stages"][0]
    assert (wire["name"], wire["basis"], wire["ns"]) == ("wire", "unavailable", None)
    assert "stamped no packet" in wire["reason"]
    assert run["packets"]["complete"] == 30


@pytest.mark.parametrize("exact_guest", ["6.12"], indirect=True)
def test_wire_is_the_delay_that_a_simulated_nic_was_given(exact_guest, tmp_path):
    source, nic = Path(__file__).with_name("stamping_nic.c"), tmp_path / "nic.so"
    build = ["gcc", "-O2", "-shared", "-fPIC", f"-DWIRE_NS={WIRE_NS}", "-o", nic, source]
    subprocess.run(build, check=True)
    output = exact_guest.output(["latprobe", *FROM_A, "--json"], env={"LD_PRELOAD": str(nic)})
    stages = {stage["name"]: stage for stage in json.loads(output)["stages"]}
    # The kernel makes its software stamp near the end of `gro`, before that stage's only probe.
    before_gro = ("wire", "irq", "softirq_wait", "driver_poll")
    before_gro_ns = sum(stages[name]["raw_ns"]["p50"] for name in before_gro)
    assert before_gro_ns + stages["gro"]["ns"]["p50"] == pytest.approx(WIRE_NS, abs=800)
    assert stages["wire"]["ns"]["n"] == 30
    assert 0 < stages["wire"]["floor_ns"] < 500
