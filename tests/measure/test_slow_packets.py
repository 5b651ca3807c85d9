"""Other programs' slowest packets are timed to their end, as the programs' own clocks show."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.cli import parsed
from tests.support.places import Here, medians, named_chain

SCENARIOS = Path(__file__).parents[1] / "support" / "scenarios.py"
ESP_KEY = "0x" + "5a" * 20


class Network:
    """Two hosts in `place`, on which scenarios run under latprobe with `options`."""

    def __init__(self, place, sender, receiver, options):
        self.place, self.sender, self.receiver, self._options = place, sender, receiver, options
        self.address = receiver.ipv4

    def configure(self, host, *commands):
        self.place.output(["ip", "netns", "exec", host.name, "sh", "-ec", "\n".join(commands)])

    def measure(self, command, scenario, *options):
        """Return latprobe's report and the scenario's own latencies."""
        endpoints = [self.sender.path, self.receiver.path, self.address]
        program = [sys.executable, "-S", SCENARIOS, scenario, *endpoints]
        result = self.place.latprobe(command, "--json", *self._options, *options, "--", *program)
        return parsed(result), json.loads(result.stderr.split("latencies")[1].splitlines()[0])


@pytest.fixture
def local_network():
    with named_chain(Here(), 2) as hosts:
        yield Network(Here(), *hosts, [])


@pytest.fixture
def guest_network(guest):
    """For packets that a timer sends: some hosted kernels skip probes in such softirqs."""
    options = ["--backend", "module"] if guest.kernel == "6.1" else ["--tracepoints-only"]
    with named_chain(guest, 2) as hosts:
        yield Network(guest, *hosts, options)


def assert_all_timed(report, latencies_ns, percentiles=(50, 99)):
    packets = report["packets"]
    assert (packets["complete"], packets["incomplete"]) == (len(latencies_ns), 0), packets
    for percentile in percentiles:
        expected_ns = np.percentile(latencies_ns, percentile, method="inverted_cdf")
        assert report["total"]["ns"][f"p{percentile}"] == pytest.approx(expected_ns, rel=0.1)


def test_sends_behind_a_shaper(guest_network):
    shaper = "tc qdisc add dev right0 root tbf rate 40kbit burst 200 limit 200000"
    guest_network.configure(guest_network.sender, shaper)
    assert_all_timed(*guest_network.measure("tx", "send_burst"))


def test_sends_that_tcp_holds_back(guest_network):
    assert_all_timed(*guest_network.measure("tx", "hold_sends_by_cork"))


def test_sends_that_nagle_holds_back(guest_network):
    report, latencies_ns = guest_network.measure(
        "tx", "hold_sends_by_nagle", "--slower-than", "20ms"
    )
    assert_all_timed(report, latencies_ns, percentiles=())
    assert len(report["slow"]) >= 12  # all but the first of each burst, for a delayed ACK's 40 ms
    assert report["total"]["ns"]["max"] <= max(latencies_ns)


def test_segments_behind_a_lost_one(guest_network):
    """Every copy of the first segment is dropped for a while, so the rest wait out of order."""
    match = "tcp dport 4000 ip length > 100 ct original packets 3"
    chain = f"chain in {{ type filter hook input priority 0; {match} drop; }}"
    guest_network.configure(
        guest_network.receiver,
        "echo 1 >/proc/sys/net/netfilter/nf_conntrack_acct || modprobe nf_conntrack",
        "echo 1 >/proc/sys/net/netfilter/nf_conntrack_acct",
        f"nft 'table ip loss {{ {chain}; }}'",
    )
    guest_network.configure(
        guest_network.sender,
        "sysctl -q net.ipv4.tcp_sack=0 net.ipv4.tcp_reordering=300 net.ipv4.tcp_recovery=0",
    )
    report, latencies_ns = guest_network.measure("rx", "send_tcp_stream")
    assert report["packets"]["incomplete"] == 0
    assert report["packets"]["drops"][0]["reason"] == "NETFILTER_DROP"
    # The first message's wait was at the sender; the second arrived, and waited here.
    assert latencies_ns[1] > 100e6
    assert report["total"]["ns"]["max"] == pytest.approx(latencies_ns[1], rel=0.1)


@pytest.mark.parametrize(
    "scenario", ["stall_tcp_reader", "read_multicast_twice", "send_udp_segments", "send_fragments"]
)
def test_packets_that_wait_for_their_reader(guest_network, scenario):
    assert_all_timed(*guest_network.measure("rx", scenario))


@pytest.mark.parametrize(
    "scenario", ["read_multicast_twice", "send_udp_segments", "send_fragments"]
)
def test_datagrams_that_wait_for_their_reader_on_this_kernel(local_network, scenario):
    assert_all_timed(*local_network.measure("rx", scenario))


def test_every_packet_over_the_threshold_is_listed(local_network):
    report, latencies_ns = local_network.measure("rx", "stall_udp_reader", "--slower-than", "250ms")
    assert_all_timed(report, latencies_ns, percentiles=[99])
    assert len(report["slow"]) == sum(ns > 250e6 for ns in latencies_ns) >= 20


def test_a_filter_that_selects_few_sends(local_network):
    report, latencies_ns = local_network.measure("tx", "send_among_others", "--filter", "port 4000")
    assert_all_timed(report, latencies_ns, percentiles=())


def test_the_count_is_of_the_programs_own_packets(local_network):
    report, _ = local_network.measure("rx", "send_among_others", "-n", 15)
    assert (report["packets"]["seen"], report["packets"]["complete"]) == (15, 15)


@pytest.mark.parametrize("command", ["tx", "rx"])
def test_every_message_of_a_batched_call(local_network, command):
    assert_all_timed(*local_network.measure(command, "use_batched_calls"), percentiles=())


@pytest.mark.parametrize("command", ["tx", "rx"])
def test_every_message_of_a_batched_call_in_the_guest(guest_network, command):
    assert_all_timed(*guest_network.measure(command, "use_batched_calls"), percentiles=())


@pytest.mark.parametrize("kind", ["vlan id 5", "bond"])
def test_arrivals_on_a_stacked_device(guest_network, kind):
    network = guest_network
    for host, port, number in ((network.sender, "right0", 1), (network.receiver, "left0", 2)):
        enslave = [f"ip link set {port} down", f"ip link set {port} master upper0"]
        network.configure(
            host,
            f"ip link add upper0 {f'link {port}' * (kind != 'bond')} type {kind}",
            *(enslave if kind == "bond" else ()),
            f"ip address add 198.18.9.{number}/24 dev upper0",
            "ip link set upper0 up",
        )
    selection = ["--netns", network.receiver.name, "--in", "upper0"]
    network.address = "198.18.9.2"
    assert_all_timed(*network.measure("rx", "send_paced_datagrams", *selection), percentiles=())


def test_a_wait_in_an_ifb(guest_network):
    guest_network.configure(
        guest_network.receiver,
        "ip link add ifb9 up type ifb",
        "tc qdisc add dev ifb9 root netem delay 200ms",
        "tc qdisc add dev left0 ingress",
        "tc filter add dev left0 ingress protocol ip matchall "
        "action mirred egress redirect dev ifb9",
    )
    report, latencies_ns = guest_network.measure("rx", "send_paced_datagrams")
    assert_all_timed(report, latencies_ns, percentiles=[50])
    assert report["slow"][0]["causes"][0]["kind"] == "qdisc"


@pytest.mark.parametrize("mode", ["transport", "tunnel"])
def test_datagrams_through_ipsec(guest_network, mode):
    network = guest_network
    flow = f"src {network.sender.ipv4} dst {network.receiver.ipv4}"
    state = f"ip xfrm state add {flow} proto esp spi 7 mode {mode} aead 'rfc4106(gcm(aes))'"
    for host, direction in ((network.sender, "out"), (network.receiver, "in")):
        policy = f"ip xfrm policy add {flow} dir {direction} tmpl {flow} proto esp mode {mode}"
        network.configure(host, f"{state} {ESP_KEY} 128", policy)
    assert_all_timed(*network.measure("rx", "send_paced_datagrams"), percentiles=())
    if mode == "tunnel" and network.place.kernel == "6.1":  # the one with function probes
        report, latencies_ns = network.measure("tx", "send_paced_datagrams")
        assert_all_timed(report, latencies_ns, percentiles=())
        assert medians(report)["ipsec"] > 2 * medians(report)["netfilter_local"]
