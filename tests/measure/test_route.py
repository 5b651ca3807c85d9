import json
import subprocess

import pytest

from tests.support.cli import LATPROBE, assert_refused, latprobe, report
from tests.support.places import Here, medians, named_chain, p50

SIX = ["dma_rx", "link_rx", "net_rx", "net_tx", "link_tx", "dma_tx"]
PORTS = ["--in", "left0", "--out", "right0"]


def names_in(calls):
    return {call["name"] for call in calls} | {n for c in calls for n in names_in(c["children"])}


def test_the_guests_router_gives_the_whole_report(guest, tmp_path):
    saved = tmp_path / "run.parquet"
    result = guest.report("route", "--ping", "-n", 200, "-o", saved)
    assert [stage["name"] for stage in result["stages"]] == SIX
    assert [stage["basis"] for stage in result["stages"]] == ["estimated", *["measured"] * 5]
    assert all(stage["ns"]["n"] == 200 for stage in result["stages"][1:])
    assert (result["packets"]["seen"], result["packets"]["complete"]) == (200, 200)
    (replies,) = result["timelines"]
    assert replies["packets"]["complete"] == 200
    assert [stage["name"] for stage in replies["stages"]] == SIX
    assert result["machine"]["emulated"]
    assert {read["iface"] for read in result["reads"]} == {"eth0", "eth1"}
    assert len(result["nics"][0]["path"]) == 3
    # The request comes in on the e1000e and leaves by the e100; the reply's calls are left out.
    called = names_in(result["tree"])
    assert {"e1000_intr_msix_rx", "e1000e_poll", "ip_forward", "e100_xmit_frame"} <= called
    assert "e1000_xmit_frame" not in called
    assert {function["name"] for function in result["functions"]} <= called
    assert {"link_rx", "net_rx", "link_tx"} <= {f["stage"] for f in result["functions"]}

    text = latprobe("report", saved, "--tree").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert all(word in text for word in [*SIX, "Emulated", "PCIe path", "Register", "ip_forward"])


def test_ipv6_with_the_saturated_stream_estimate(guest):
    result = guest.report("route", "--ping", "-6", "-n", 20, "--no-map", "--no-mmio", "--saturate")
    assert list(medians(result)) == SIX
    assert result["packets"]["complete"] == result["timelines"][0]["packets"]["complete"] == 20
    assert "TCP stream" in result["stages"][0]["reason"]
    assert "reads" not in result


@pytest.mark.stress
def test_real_nics_on_tracepoints_alone(guest):
    result = guest.report("route", "--ping", "-n", 50, "--no-mmio", "--tracepoints-only")
    assert list(medians(result)) == ["link_rx", "net_rx+net_tx", "link_tx", "dma_tx"]
    assert result["stages"][1]["start"] == "the interrupt handler"
    assert result["stages"][0]["basis"] == "unavailable"


@pytest.mark.parametrize("family", [[], ["-6"]])
def test_a_private_network_on_tracepoints_says_what_is_missing(family):
    result = report("route", "--ping", "-n", 100, "--tracepoints-only", *family)
    assert list(medians(result)) == ["link_rx", "net_rx+net_tx", "link_tx"]
    for stage in result["stages"][0], result["stages"][-1]:
        assert (stage["basis"], stage["ns"], stage["cycles"]) == ("unavailable", None, None)
        assert "virtual" in stage["reason"]
    assert result["packets"]["complete"] == result["timelines"][0]["packets"]["complete"] == 100
    assert 0 < p50(result["total"]) < p50(result["total"], "raw_ns")
    assert "tracepoints" in result["notes"][0]


def test_flowing_traffic_is_selected_by_expression():
    with named_chain(Here(), 3) as (a, router, b):
        ping = ["ip", "netns", "exec", a.name, "ping", "-q", "-c3000", "-i0.002", b.ipv4]
        with subprocess.Popen(ping) as wanted, subprocess.Popen([*ping, "-s900"]) as unwanted:
            selection = ["--netns", router.name, "--filter", "less 100", "--slower-than", "1ns"]
            result = latprobe("route", "--json", *PORTS, *selection, "-n", 50)
            wanted.terminate(), unwanted.terminate()
    document = json.loads(result.stdout)
    assert document["packets"]["complete"] == 50
    flows = {packet["path"]: packet["flow"] for packet in document["slow"]}
    assert flows == {
        "forwarded": f"icmp {a.ipv4} > {b.ipv4}",
        "reverse": f"icmp {b.ipv4} > {a.ipv4}",
    }


def test_bad_input_gets_one_clear_message():
    here = Here()
    with named_chain(here, 3) as (a, router, b):

        def route(*ports, to=b.ipv4, source=a.name):
            ends = ["--netns", router.name, "--from", source, "--to", to]
            return latprobe("route", "--ping", "-n", 20, *(ports or PORTS), *ends)

        assert_refused(route("--in", "nope0", "--out", "right0"), 2, "nope0", "left0")
        assert_refused(route(source="nowhere"), 2, "nowhere")
        assert_refused(route(to="198.18.77.1"), 1, "198.18.77.1", "unreachable")
        assert_refused(route(to="198.18.1.77"), 1, "does not answer")
        assert_refused(route(to="example"), 2, "not an IPv4 or IPv6 address")
        assert_refused(route("--in", "lo", "--out", "right0"), 1, "do not pass")
        assert_refused(route("--in", "right0", "--out", "left0"), 1, "do not pass")
        here.output(["ip", "-n", router.name, "link", "set", "right0", "down"])
        assert_refused(route(), 3, "right0 is down", "ip link set")
    assert_refused(latprobe("route"), 2, "--in and --out")
    assert_refused(latprobe("route", "--ping", "--to", "198.18.0.1"), 2, "--from")
    assert_refused(latprobe("route", "--ping", "--cpu", 4000), 2, "CPU 4000")


@pytest.mark.parametrize("command", [["route", "--ping"], ["tx"], ["rx"], ["watch", "lo"]])
def test_without_root(command):
    # The capability only lets the user read an installation that is under root's home.
    as_nobody = ["setpriv", "--reuid=65534", "--inh-caps=+dac_read_search"]
    result = Here().run([*as_nobody, "--ambient-caps=+dac_read_search", LATPROBE, *command])
    assert_refused(result, 3, "needs root", "sudo")
