import json
import subprocess
import sys

import pytest

from tests.support.cli import assert_refused, latprobe, parsed, report
from tests.support.places import Here, medians, named_chain, p50
from tests.support.truth import Traffic, Truth

STAGES = [
    *("syscall", "socket", "copy", "headers", "netfilter_local", "netfilter_post"),
    *("qdisc_enqueue", "qdisc_dequeue", "driver"),
]


def stage(result, name):
    return next(stage for stage in result["stages"] if name in stage["name"].split("+"))


def test_every_stage_with_its_functions(exact_guest):
    result = exact_guest.report("tx", "-n", 40, "--rate", 0)
    times = medians(result)
    assert list(times) == STAGES
    assert sum(times.values()) == pytest.approx(p50(result["total"]), abs=10)
    subtotals = {total["name"]: p50(total) for total in result["subtotals"]}
    assert subtotals["stack_without_driver"] == pytest.approx(
        p50(result["total"]) - times["driver"], abs=5
    )
    assert subtotals["enqueue_to_descriptor"] == pytest.approx(
        sum(map(times.get, STAGES[-3:])), abs=5
    )
    # Own times, from another set of probes, account for the kernel's part of the path.
    own = sum(function["self_ns"] / function["packets"] for function in result["functions"])
    assert 0.7 < own / p50(result["total"]) < 1.03


@pytest.mark.stress
@pytest.mark.parametrize("options", [["--tcp"], ["-6"], ["--tcp", "-6", "--rules", 5]])
def test_every_protocol_has_every_stage(guest, options):
    assert list(medians(guest.report("tx", "-n", 30, "--no-map", *options))) == STAGES


@pytest.mark.stress
def test_a_real_route(guest):
    result = guest.report("tx", "-n", 30, "--no-map", "--to", "198.19.1.2")
    assert list(medians(result)) == STAGES
    assert result["packets"]["complete"] == 30


@pytest.mark.parametrize(
    "options",
    [["--size", 0], ["--size", 20_000], ["-6"], ["--tcp"], ["--tcp", "-6", "--size", 200_000]],
)
def test_protocols_and_sizes(options):
    result = report("tx", "-n", 40, "--no-map", *options)
    assert (result["packets"]["seen"], result["packets"]["complete"]) == (40, 40)
    assert "+".join(medians(result)) == "+".join(STAGES)
    assert stage(result, "qdisc_dequeue")["note"].startswith("bypass: every packet")
    assert result["total"]["warmup"]["packets"] == 10


def test_a_qdisc_that_queues_is_no_bypass():
    result = report("tx", "-n", 40, "--no-map", "--qdisc", "tbf rate 1gbit burst 9000 limit 90000")
    assert stage(result, "qdisc_dequeue")["note"] is None


def test_a_command_and_its_children_are_timed_and_nobody_else(tmp_path):
    here = Here()
    truth = Truth(here, tmp_path)
    with named_chain(here, 2) as ends:
        mine = " ".join(map(str, truth.argv("call", *ends, Traffic(count=70))))
        others = map(str, truth.argv("call", *ends, Traffic(count=5000, rate=500)))
        with subprocess.Popen(list(others)) as other:
            result = latprobe("tx", "--json", "--", "sh", "-c", f"{mine}; echo hello; {mine}")
            by_pid = report("tx", "--pid", other.pid, "-n", 30)
            other.terminate()
    assert "hello" in result.stderr
    document = parsed(result)
    assert (document["packets"]["seen"], document["packets"]["complete"]) == (140, 140)
    assert document["stages"][0]["basis"] == "estimated"
    assert by_pid["packets"]["complete"] == 30


REUSES_ONE_DESCRIPTOR = """
from socket import AF_INET, AF_INET6, SOCK_DGRAM, socket
for _ in range(20):
    for family, host in (AF_INET, "127.0.0.1"), (AF_INET6, "::1"):
        with socket(family, SOCK_DGRAM) as source:
            source.sendto(b"first", (host, 9)), source.sendto(b"second", (host, 9))
    with open("/dev/null", "wb", buffering=0) as file:
        file.write(b"first"), file.write(b"second")
"""


def test_a_descriptor_counts_as_what_it_is_at_each_call():
    with named_chain(Here(), 2) as (host, _):
        # Not --netns, which would count only the calls whose packets reach a device.
        python = ["nsenter", f"--net={host.path}", sys.executable]
        packets = report("tx", "--", *python, "-c", REUSES_ONE_DESCRIPTOR)["packets"]
    assert (packets["seen"], packets["complete"]) == (80, 80)


def test_calibration_hides_no_packet_of_a_long_command(tmp_path):
    here = Here()
    with named_chain(here, 2) as ends:
        argv = Truth(here, tmp_path).argv("call", *ends, Traffic(count=8000, rate=2000))
        result = report("tx", "--", *argv)
    assert result["packets"]["seen"] == result["packets"]["complete"] == 8000
    assert result["total"]["ns"]["n"] == 8000


def test_sampling_times_about_one_in_n(tmp_path):
    here = Here()
    with named_chain(here, 2) as ends:
        argv = Truth(here, tmp_path).argv("call", *ends, Traffic(count=10_000))
        assert 800 < report("tx", "--sample", 10, "--", *argv)["packets"]["seen"] < 1200


def test_a_failed_command_keeps_its_report_and_fails():
    program = "import socket; socket.socket(type=2).sendto(b'x', ('127.0.0.1', 9)); exit(7)"
    with named_chain(Here(), 2) as (host, _):
        result = latprobe("tx", "--netns", host.name, "--", sys.executable, "-c", program)
    assert result.returncode == 1
    assert "1 of 1 complete" in result.stdout
    assert "status 7" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "word"),
    [
        (["--", "true"], 1, "no send"),
        (["--", "no-such-program"], 2, "no-such-program"),
        (["--pid", 4194303], 2, "no process"),
        (["--size", 70_000], 2, "65,507"),
        (["--size", 9, "--", "true"], 2, "--size"),
        (["--filter", "port and", "--", "true"], 2, "syntax"),
        (["--qdisc", "nonsense"], 1, "tc failed"),
        (["--slower-than", "50"], 2, "unit"),
        (["--rate", "nan"], 2, "not a number"),
    ],
)
def test_bad_input(arguments, code, word):
    assert_refused(latprobe("tx", *arguments), code, word)


def test_a_link_local_address_leaves_by_the_interface_that_it_names():
    here = Here()
    with named_chain(here, 3) as (_, middle, _):
        for port in ("left0", "right0"):
            here.output(f"ip -n {middle.name} address add fe80::1/64 dev {port} nodad")
            here.output(f"ip -n {middle.name} neighbour add fe80::2 lladdr 2:0:0:0:0:9 dev {port}")
        options = ["-n", 200, "--from", middle.name, "--to"]
        assert report("tx", *options, "fe80::2%right0")["packets"]["complete"] == 200
        links = json.loads(here.output(f"ip -n {middle.name} -j -s link"))
        assert_refused(latprobe("tx", *options, "fe80::2%nothing"), 2, "names no interface")
    sent = {link["ifname"]: link["stats64"]["tx"]["packets"] for link in links}
    assert sent["left0"] < 200 < sent["right0"]
