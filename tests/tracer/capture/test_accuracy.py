"""In the exact guest, reports are held to untraced timings and to injected delays."""

import pytest

from tests.support.cli import parsed
from tests.support.places import named_chain, p50
from tests.support.truth import DELAYED_COMMANDS, TX_SITES, Traffic, Truth, delays, recovered


def assert_recovered(guest, folder, command, turns):
    for stage, injected, grown in list(recovered(guest, folder, command, turns)):
        assert grown == pytest.approx(injected, rel=0.05, abs=20), stage


@pytest.mark.parametrize("command", ["tx", "route"])
def test_delays_show_in_their_own_stages(exact_guest, tmp_path_factory, command):
    turn = 0 if exact_guest.kernel == "6.1" else 2
    assert_recovered(exact_guest, tmp_path_factory.getbasetemp(), command, [turn])


@pytest.mark.stress
@pytest.mark.parametrize("command", DELAYED_COMMANDS)
def test_every_delay_in_every_stage(exact_guest, tmp_path_factory, command):
    assert_recovered(exact_guest, tmp_path_factory.getbasetemp(), command, range(4))


def test_an_interrupt_inside_a_stage_is_shown_and_named(exact_guest, tmp_path_factory):
    with delays(exact_guest, TX_SITES, tmp_path_factory.getbasetemp()) as set_delays:
        set_delays(in_interrupt=True, copy=50_000)
        report = exact_guest.report("tx", "--no-map", "-n", 40, "--rate", 0)
    struck = {s["name"]: s["interrupted_ns"] for s in report["stages"] if s["interrupted_ns"]}
    assert struck["copy"]["n"] == 40
    assert struck.pop("copy")["p50"] == pytest.approx(50_000, rel=0.05)
    assert all(others["n"] < 5 for others in struck.values())
    cause = report["slow"][0]["causes"][0]
    assert (cause["stage"], cause["kind"], cause["detail"]) == ("copy", "interrupt", "irq work ran")


def test_a_commands_sends_are_within_3_percent_at_300_instructions_a_hit(exact_guest, tmp_path):
    # The large send is acknowledged inside the call, unlike those that the cost is measured on.
    kind = ("udp", 333) if exact_guest.kernel == "6.1" else ("tcp", 5000)
    truth, traffic = Truth(exact_guest, tmp_path), Traffic(*kind, count=60)
    with named_chain(exact_guest, 2) as (near, far):
        untraced = truth.call_ns(near, far, traffic)
        result = exact_guest.latprobe("tx", "--json", "--", *truth.argv("call", near, far, traffic))
    report = parsed(result)
    assert p50(report["call"]) == pytest.approx(untraced, rel=0.03)
    assert p50(report["call"], "raw_ns") > 1.2 * untraced
    traced = int(result.stderr.split()[0])
    assert (traced - untraced) / report["probes"]["hits_per_packet"] <= 300


def test_route_and_rx_are_within_3_percent(exact_guest, tmp_path):
    truth = Truth(exact_guest, tmp_path)
    pings, datagrams = Traffic("icmp", 200, count=40), Traffic(size=700, count=40, ipv6=True)
    route = exact_guest.report("route", "--ping", "--private", "--no-map", *pings.options())
    with named_chain(exact_guest, 3) as hosts:
        assert p50(route["total"]) == pytest.approx(truth.router_ns(*hosts, pings), rel=0.03)
        untraced = truth.receive_ns(*hosts[:2], datagrams)
    assert p50(exact_guest.report("rx", *datagrams.options())["total"]) == pytest.approx(
        untraced, rel=0.03
    )
