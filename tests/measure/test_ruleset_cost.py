"""`filter --ruleset`, as a user runs it. Expected rule counts follow from the rules' order."""

import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from tests.lab.firewall.untraced import measure_forwarding_cost
from tests.support.cli import LATPROBE, assert_refused, latprobe, report

SAMPLES = Path(__file__).parents[1] / "lab/firewall/samples"


def format_address(index):
    return f"10.96.{index // 250}.{index % 250 + 1}"


def build_iptables_rules(chain, count):
    return "".join(f"-A {chain} -s {format_address(n)} -j DROP\n" for n in range(count))


def build_nft_rules(count):
    return "".join(f"ip saddr {format_address(n)} drop\n" for n in range(count))


def build_nft_table(family="inet", **chains):
    """A chain that is named after a hook is attached to it."""
    hooks = ("prerouting", "input", "forward", "output", "postrouting")
    declarations = {hook: f"type filter hook {hook} priority 0;" for hook in hooks}
    bodies = (
        f"chain {name} {{\n{declarations.get(name, '')}\n{rules}\n}}\n"
        for name, rules in chains.items()
    )
    return f"table {family} t {{\n{''.join(bodies)}}}\n"


def build_kube_proxy_rules(service_count):
    """One rule for each service. They share 30 DNAT chains, since thousands load slowly."""
    return "".join(
        [
            "*nat\n:KUBE-SERVICES - [0:0]\n",
            *(f":KUBE-SVC-{n} - [0:0]\n" for n in range(30)),
            *(f"-A KUBE-SVC-{n} -j DNAT --to-destination 10.244.0.{n + 1}\n" for n in range(30)),
            "-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES\n",
            *(
                f"-A KUBE-SERVICES -d {format_address(n)}/32 -p tcp -m comment"
                f' --comment "default/web{n} cluster IP" -m tcp --dport 80 -j KUBE-SVC-{n % 30}\n'
                for n in range(service_count)
            ),
            "COMMIT\n",
        ]
    )


FORWARD_RULES = (
    f"*raw\n-A PREROUTING -s 192.0.2.1 -j DROP\nCOMMIT\n"
    f"*filter\n{build_iptables_rules('FORWARD', 1000)}COMMIT\n"
)


def measure(rules, *options):
    return report("filter", "--ruleset", "-", "-n", 6, *options, input=rules)


def index_costs(run):
    return {(cost["path"], cost["flow"]): cost for cost in run["rule_costs"]}


def get_reached_counts(run):
    """By path: for a new flow, and for an established one."""
    costs = index_costs(run)
    return {
        path: (costs[path, "new"]["rules_reached"], costs[path, "established"]["rules_reached"])
        for path, _ in costs
    }


def get_unreached(run):
    return [(rules["chain"], rules["first"], rules["last"]) for rules in run["unreached_rules"]]


def test_exact_cost_of_forward_rules_matches_an_untraced_timing(exact_guest, tmp_path):
    (path := tmp_path / "rules").write_text(FORWARD_RULES)
    expected_ns = measure_forwarding_cost(exact_guest, path, new_flows=False)
    # TCP's ACKs and SYN-ACKs traverse the same rules, and must not be timed.
    for protocol in ("--udp", "--tcp"):
        costs = index_costs(exact_guest.report("filter", "--ruleset", path, "-n", 30, protocol))
        for flow in ("new", "established"):
            cost = costs["forward", flow]
            assert cost["added_ns"]["value"] == pytest.approx(expected_ns, rel=0.05)
            assert cost["per_rule_ns"]["value"] == pytest.approx(expected_ns / 1001, rel=0.05)
            assert cost["grew"] == "netfilter"
            assert costs["input", flow]["added_ns"]["value"] < expected_ns / 100


def test_exact_cost_of_nat_rules_matches_an_untraced_timing(exact_guest, tmp_path):
    (path := tmp_path / "rules").write_text(build_kube_proxy_rules(3000))
    expected_ns = measure_forwarding_cost(exact_guest, path, new_flows=True)
    costs = index_costs(exact_guest.report("filter", "--ruleset", path, "-n", 30))
    for packet_path in ("input", "output", "forward"):
        added_ns = costs[packet_path, "new"]["added_ns"]["value"]
        assert added_ns == pytest.approx(expected_ns, rel=0.05)
        assert costs[packet_path, "established"]["added_ns"]["value"] < expected_ns / 50


def test_each_path_with_rules_has_its_own_rows(tmp_path):
    run = measure(FORWARD_RULES, "-o", tmp_path / "run")
    assert get_reached_counts(run) == {"input": (1, 1), "forward": (1001, 1001)}
    assert run["unreached_rules"] == []
    points = [(p["path"], p["flow"], p["filter"], p["rules"], p["ns"]["n"]) for p in run["sweep"]]
    assert points == [
        (*key, *firewall, 6)
        for key in index_costs(run)
        for firewall in (("none", 0), ("iptables", 1001))
    ]
    assert report("report", tmp_path / "run")["rule_costs"] == run["rule_costs"]


@pytest.mark.parametrize("protocol", ["--udp", "--tcp"])
def test_nat_rules_apply_to_new_flows_only(protocol, tmp_path):
    run = measure(build_kube_proxy_rules(30), protocol, "-o", tmp_path / "run")
    assert get_reached_counts(run) == dict.fromkeys(("input", "output", "forward"), (31, 0))
    assert index_costs(run)["forward", "established"]["per_rule_ns"] is None
    assert sorted(get_unreached(run)) == sorted((f"KUBE-SVC-{n}", 1, 1) for n in range(30))
    text = latprobe("report", tmp_path / "run").stdout
    assert all(words in text for words in ("30 of the 62 rules", "KUBE-SVC-", "20 more chains"))
    assert max(map(len, text.splitlines())) <= 80


def test_cost_is_divided_by_evaluations_and_not_by_unreached_rules():
    rules = build_nft_table(
        twice=build_nft_rules(100),
        unused=build_nft_rules(50),
        input=f"jump twice\njump twice\naccept\n{build_nft_rules(400)}",
    )
    run = measure(rules)
    cost = index_costs(run)["input", "new"]
    assert (cost["rules_reached"], cost["rule_evaluations"]) == (103, 203)
    assert cost["per_rule_ns"]["value"] == pytest.approx(cost["added_ns"]["value"] / 203, abs=0.01)
    assert get_unreached(run) == [("unused", 1, 50), ("input", 4, 403)]


@pytest.mark.parametrize(
    "match",
    [
        "iifname $WAN jump wan",
        "iif $WAN jump wan",
        'iifname "eth*" goto wan',
        "iifname vmap { lan0 : accept, $WAN : jump wan }",
        "iifname . meta l4proto { $WAN . udp } jump wan",
        "iifname @uplinks jump wan",
    ],
)
def test_input_interface_is_chosen_from_the_rules(match):
    table = build_nft_table(wan=build_nft_rules(40), input=match)
    uplinks = "table inet t {\nset uplinks { type ifname; elements = { $WAN }; }\n}\n"
    run = measure(f'define WAN = "eth0"\n{uplinks}{table}')
    assert get_reached_counts(run) == {"input": (41, 41)}
    assert run["rule_costs"][0]["traffic"].endswith("in eth0")


def test_interface_that_no_rule_names_is_reported():
    table = build_nft_table(wan=build_nft_rules(40), input="iifname $WAN jump wan")
    run = measure(f'define WAN = "eth0"\n{table}', "--in", "eth9")
    assert get_reached_counts(run) == {"input": (1, 1)}
    assert get_unreached(run) == [("wan", 1, 40)]
    assert "No rule names the input interface eth9 (--in). They name: eth0." in run["notes"]


@pytest.mark.parametrize(("options", "expected"), [([], 22), (["--out", "ppp7"], 7)])
def test_output_interface_is_chosen_or_given(options, expected):
    rules = (
        "-N big\n-N small\n-A OUTPUT -o ppp+ -j small\n-A OUTPUT -o eth1 -j big\n"
        + build_iptables_rules("big", 20)
        + build_iptables_rules("small", 5)
    )
    assert get_reached_counts(measure(rules, *options)) == {"output": (expected, expected)}


def test_ingress_chain_is_measured_on_its_device():
    chain = 'type filter hook ingress device "wan0" priority 0;\n' + build_nft_rules(9)
    run = measure(build_nft_table("netdev", early=chain))
    assert get_reached_counts(run) == {"input": (9, 9), "forward": (9, 9)}


@pytest.mark.parametrize("protocol", ["--udp", "--tcp"])
@pytest.mark.parametrize(
    ("backend", "gateway"), [("10.0.0.5", "203.0.113.1"), ("[fd00::5]", "2001:db8::1")]
)
def test_port_forward_is_measured_through_dnat_and_snat(backend, gateway, protocol):
    match = f"-p {protocol[2:]} --dport"
    rules = f"""*nat
        -A PREROUTING -i wan0 {match} 80 -j DNAT --to-destination {backend}:8080
        -A POSTROUTING -o lan0 -j SNAT --to-source {gateway}
        COMMIT
        *filter
        :FORWARD DROP [0:0]
        -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT
        -A FORWARD -i wan0 -o lan0 {match} 8080 -j ACCEPT
        COMMIT
    """
    run = measure(rules, protocol, "--port", 80, "--in", "wan0")
    assert get_reached_counts(run) == {"input": (None, None), "output": (1, 0), "forward": (4, 1)}


def test_redirect_and_masquerade_are_measured():
    rules = "-A PREROUTING -p udp -j REDIRECT --to-ports 53\n-A POSTROUTING -j MASQUERADE --random"
    counts = get_reached_counts(measure(rules))
    assert counts == {"input": (1, 0), "output": (1, 0), "forward": (None, None)}


def test_ipv6_is_used_if_no_rule_applies_to_ipv4():
    run = measure(build_nft_table("ip6", forward="ip6 saddr 2001:db8::1 drop"))
    assert (run["settings"]["ipv6"], get_reached_counts(run)) == (True, {"forward": (1, 1)})


def test_path_that_drops_is_unavailable_and_the_others_are_measured():
    rules = (SAMPLES / "server.rules").read_text()
    run = measure(rules, "--in", "eth0", "--tcp", "--port", 22)
    assert get_reached_counts(run) == {"input": (5, 2), "forward": (None, None)}
    cost = index_costs(run)["forward", "new"]
    assert (cost["basis"], cost["added_ns"]) == ("unavailable", None)
    assert "stops the test packets: TCP from 198.18.0.1 to 198.18.1.2 port 22" in cost["reason"]


@pytest.mark.parametrize("burst", [9, 60], ids=["while counting", "while timing"])
def test_rate_limited_new_flows_are_unavailable(burst):
    chain = (
        f"policy drop;\nct state established accept\nlimit rate 1/hour burst {burst} packets accept"
    )
    costs = index_costs(measure(build_nft_table(input=chain)))
    assert "as a rate limit would" in costs["input", "new"]["reason"]
    assert costs["input", "established"]["basis"] == "measured"


def test_new_flows_do_not_accumulate_in_conntrack():
    """The limit counts live conntrack entries. The run makes 600 flows, in blocks of 30."""
    run = measure(build_nft_table(input="ct state new ct count over 300 drop"), "-n", 400)
    assert index_costs(run)["input", "new"]["basis"] == "measured"


def test_signal_ends_the_rounds_and_keeps_their_results():
    argv = [LATPROBE, "filter", "--ruleset", SAMPLES / "server.nft", "--port", "53", "--json"]
    terminal, stderr = pty.openpty()  # progress is shown on a terminal only
    with subprocess.Popen(
        [*argv, "-n", "1000000"],
        stdout=subprocess.PIPE,
        stderr=stderr,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        os.close(stderr)
        progress = b""
        while b"round 3 of" not in progress:
            progress += os.read(terminal, 4096)
        process.send_signal(signal.SIGHUP)
        os.close(terminal)
        run = json.load(process.stdout)
    assert (process.returncode, run["partial"]) == (0, True)
    (packet_count,) = {point["ns"]["n"] for point in run["sweep"]}
    assert 300 <= packet_count < 1_000_000
    assert [cost["basis"] for cost in run["rule_costs"]] == ["measured"] * 4


@pytest.mark.parametrize(
    ("rules", "options", "words"),
    [
        (build_nft_table(input="drop"), ["--tcp"], ["stops the test packets: TCP", "--port"]),
        (build_nft_table(output="drop"), [], ["output: the rule set stops the test packets"]),
        (build_nft_table(unused="drop"), [], ["no rule of stdin is on the path"]),
        (build_nft_table("ip", input="accept"), ["-6"], ["leave out -6"]),
    ],
)
def test_rule_set_without_a_measurable_path_is_an_error(rules, options, words):
    assert_refused(latprobe("filter", "--ruleset", "-", *options, input=rules), 1, *words)
