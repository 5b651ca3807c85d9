"""`latprobe rtt` as a user runs it."""

import json
import os
import socket

import pytest

from latprobe.host.cpus import pinned
from latprobe.host.interfaces import find_interface
from latprobe.host.native import BUILT
from tests.lab.rtt.pair import FAR, FAR6, NEAR, wait_for
from tests.support.cli import assert_refused, latprobe, parsed, report

STACKS = ["icmp", "udp", "tcp", "udp-poll", "tcp-poll", "af-xdp", "metal"]


def timed(document):
    """The stacks that ran, with what each sent and lost."""
    ran = [stack for stack in document["stacks"] if stack["basis"] == "measured"]
    assert all(stack["ns"]["n"] == stack["sent"] - stack["lost"] for stack in ran)
    return {stack["name"]: (stack["sent"], stack["lost"]) for stack in ran}


def test_all_but_metal_run_on_a_private_network_and_save_and_diff(tmp_path):
    document = report("rtt", "-n", 50, "-o", tmp_path / "run")
    assert timed(document) == dict.fromkeys(STACKS[:-1], (50, 0))
    af_xdp, metal = document["stacks"][-2:]
    assert af_xdp["mode"] == "copy, native XDP"
    assert (metal["basis"], metal["ns"], metal["sent"]) == ("unavailable", None, None)
    assert "--take" in metal["reason"]

    assert report("report", tmp_path / "run")["stacks"] == document["stacks"]
    assert "tcp-poll" in latprobe("diff", tmp_path / "run", tmp_path / "run").stdout
    text = latprobe("report", tmp_path / "run").stdout
    assert "over a private veth pair" in text
    assert f"{af_xdp['ns']['p50']:,.0f}" in text
    assert max(map(len, text.splitlines())) <= 80


def test_polling_works_with_one_cpu_and_the_largest_size():
    with pinned(max(os.sched_getaffinity(0))):
        document = report("rtt", "-n", 30, "--size", 1472, "--stack", "tcp-poll, af-xdp")
    assert timed(document) == {"tcp-poll": (30, 0), "af-xdp": (30, 0)}
    assert {stack["far_end"] for stack in document["stacks"]} == {"blocking"}


def test_all_seven_run_over_the_guest_s_cable(exact_guest):
    document = exact_guest.report("rtt", "-n", 100)
    assert timed(document) == dict.fromkeys(STACKS, (100, 0))
    assert len({stack["path"] for stack in document["stacks"]}) == 1
    p50 = {stack["name"]: stack["ns"]["p50"] for stack in document["stacks"]}
    assert p50["metal"] < p50["udp-poll"]
    (timeline,) = document["timelines"]
    assert [stage["name"] for stage in timeline["stages"]] == ["load", "build", "doorbell"]
    assert 100 < timeline["total"]["ns"]["p50"] < p50["icmp"] / 10
    assert_refused(exact_guest.latprobe("rtt", "--take", "eth0"), 2, "eth0 is in use")


@pytest.mark.parametrize(("address", "count"), [(FAR, 6), (FAR6, 5)])
def test_two_machines(pair, address, count):
    with pair.serving(address) as server:
        listening = pair.far.run(["ss", "-Hlntu"]).splitlines()
        document = parsed(pair.rtt("--json", "-n", 30, "--to", address))
        server.terminate()
        served = json.loads(server.communicate()[0])
    assert [line.split()[4].replace("[", "").replace("]", "") for line in listening] == [
        f"{address}:7470"
    ] * 2
    assert timed(document) == dict.fromkeys(STACKS[:count], (30, 0))
    assert served["packets"]["complete"] >= 30 * (count - 1)


def test_af_xdp_leaves_other_traffic_to_the_kernel(pair):
    with pair.serving(FAR, "--stack", "af-xdp") as server:
        with pair.far.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other:
            other.bind((FAR, 7471))
            other.settimeout(30)
            with pair.near.entered(), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"for the kernel", (FAR, 7471))
            assert other.recv(100) == b"for the kernel"
        document = parsed(pair.rtt("--json", "-n", 30, "--to", FAR, "--ping"))
        server.kill()
    assert timed(document) == dict.fromkeys(["icmp", "udp", "udp-poll", "af-xdp"], (30, 0))
    assert f"rtt --serve {FAR}" in document["stacks"][2]["reason"]
    assert find_interface("far", pair.far).xdp_mode is None


def test_another_xdp_program_is_left_alone(pair):
    pair.near.configure(f"link set near xdpgeneric object {BUILT}/redirect.bpf.o section xdp")
    before = find_interface("near", pair.near).xdp_program
    assert_refused(pair.rtt("--to", FAR, "--stack", "af-xdp"), 3, "already has an XDP program")
    assert find_interface("near", pair.near).xdp_program == before


def test_an_interrupt_ends_a_long_run(pair):
    options = ["--to", FAR, "--stack", "af-xdp", "--ping", "-n", 100_000, "--rate", 1]
    with pair.started(*options) as client:
        wait_for(lambda: find_interface("near", pair.near).xdp_mode)
        client.terminate()
        assert "Traceback" not in client.communicate(timeout=30)[1]
    assert find_interface("near", pair.near).xdp_mode is None


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ("--stack udp,quic", 2, "'quic' is not one of icmp"),
        ("--to example", 2, "not an IP address"),
        ("--serve 0.0.0.0", 2, "not the address of one host"),
        (f"--serve {FAR}", 2, "not an address of the machine"),
        (f"--serve {NEAR} --to {FAR}", 2, "--to means nothing with --serve"),
        (f"--serve {NEAR} --stack metal", 3, "--take"),
        (f"--take near --to {FAR}", 2, "--address"),
        ("--take nothing", 2, "no interface named 'nothing'"),
        ("--stack metal", 3, "--take"),
        ("--to 192.0.2.1", 1, "no route to 192.0.2.1"),
        (f"--to {FAR} --stack tcp", 1, f"--serve {FAR}"),
    ],
)
def test_refusals(pair, arguments, code, words):
    assert_refused(pair.rtt(*arguments.split()), code, words)
