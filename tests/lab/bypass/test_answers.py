"""The ordinary `ping` and a plain UDP socket, against AF_XDP and `metal`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from latprobe.lab.guest.wiring import PRESETS, C
from tests.lab.rtt.pair import FAR, NEAR

ROOT = Path(__file__).parents[3]
SCRIPT = [sys.executable, "-m", "tests.lab.bypass.visit"]
CABLE = {
    "nic": C.port,
    "address": PRESETS["LATPROBE_RTT_ADDRESS"],
    "far": C.host,
    "far_nic": C.host_port,
    "far_address": PRESETS["LATPROBE_RTT_PEER_ADDRESS"],
}


def visit_in_guest(arguments):
    from tests.lab.bypass.visit import visit

    return visit(**arguments)


def assert_all_answered(seen, count):
    packets = seen["report"]["packets"]
    summary = seen["ping"].rpartition("---")[2]
    assert f"{count} packets transmitted, {count} received, 0% packet loss" in summary, packets
    assert "wrong data" not in seen["ping"]
    assert seen["udp"] == count
    assert seen["messages"] == ""
    assert packets["complete"] == 2 * count + (50 if "syscalls" in seen else 0)
    drops = {drop["reason"]: drop["count"] for drop in packets["drops"]}
    drops.pop("not for us", None)  # the far end's IPv6 chatter
    assert drops == seen["faulty"]
    (timeline,) = seen["report"]["timelines"]
    assert [stage["end"] for stage in timeline["stages"]] == [
        *("buffer loaded", "reply built", "doorbell written")
    ]


def test_af_xdp_answers_on_a_veth_of_four_queues_under_the_sanitizer(pair, sanitized):
    built, environment = sanitized
    pair.near.configure("address flush dev near")
    ends = {"nic": "near", "address": NEAR, "far": pair.far.path, "far_nic": "far"}
    arguments = {"stack": "af-xdp", "count": 1000, "far_address": FAR, "built": built} | ends
    with pair.near.entered():
        command = [*SCRIPT, json.dumps(arguments)]
        output = subprocess.check_output(command, cwd=ROOT, env=os.environ | environment)
    assert_all_answered(json.loads(output), 1000)


@pytest.mark.parametrize("stack", ["af-xdp", "metal"])
def test_answers_across_ring_wraps(guest, stack):
    seen = guest.call(visit_in_guest, CABLE | {"stack": stack, "count": 300, "traced": True})
    assert_all_answered(seen, 300)
    if stack == "metal":
        assert seen["syscalls"] == 0
        assert "vfio" not in seen["interrupts"]
    else:
        assert seen["syscalls"] >= 50


@pytest.mark.stress
@pytest.mark.parametrize("stack", ["af-xdp", "metal"])
def test_answers_100_000_packets(guest, stack):
    seen = guest.call(visit_in_guest, CABLE | {"stack": stack, "count": 100_000}, timeout=3000)
    assert_all_answered(seen, 100_000)


@pytest.mark.stress
@pytest.mark.parametrize("stack", ["af-xdp", "metal"])
def test_answers_under_the_sanitizer(guest, sanitized, stack):
    built, environment = sanitized
    arguments = CABLE | {"stack": stack, "count": 1000, "built": built}
    output = guest.output([*SCRIPT, json.dumps(arguments)], cwd=ROOT, env=environment, timeout=900)
    assert_all_answered(json.loads(output), 1000)
