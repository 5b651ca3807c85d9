import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.lab.firewall.untraced import untraced_command, untraced_slopes
from tests.support.cli import LATPROBE, assert_refused, latprobe, parsed

SAMPLES = Path(__file__).parents[2] / "lab/firewall/samples"
FIREWALLS = ["iptables", "nftables", "nftables-set", "xdp-filter"]


def costs(run):
    return {cost["filter"]: cost for cost in run["rule_costs"]}


def shell(script, *arguments):
    """In a network and mounts that stand in for a machine's own."""
    unshared = ["unshare", "--net", "--mount", "sh", "-ec", script, "sh", *map(str, arguments)]
    return subprocess.run(unshared, capture_output=True, text=True, timeout=300)


def xdp_filter_programs():
    listed = json.loads(subprocess.check_output(["bpftool", "--json", "prog"]))
    return {program["id"] for program in listed if program.get("name", "").startswith("xdpfilt")}


def test_exact_slopes_match_an_untraced_timing(exact_guest, tmp_path):
    counts = [0, 200]
    reference = untraced_slopes(exact_guest.output(untraced_command(tmp_path, counts, 30)), counts)
    found = costs(exact_guest.report("filter", "--rules", "0,200", "-n", 20))
    for name, slope in reference.items():
        assert found[name]["per_rule_ns"]["value"] == pytest.approx(slope, rel=0.02)
        assert found[name]["grew"] == "netfilter"
    for name in ("nftables-set", "xdp-filter"):
        assert abs(found[name]["per_rule_ns"]["value"]) < reference["iptables"] / 100
        assert found[name]["grew"] is None


@pytest.mark.stress
def test_ten_exact_starts_of_the_bare_case_agree(exact_guest):
    runs = [exact_guest.report("filter", "--firewall", "none", "-n", 50) for _ in range(10)]
    medians = [run["sweep"][0]["ns"]["p50"] for run in runs]
    assert max(medians) <= 1.01 * min(medians)


def test_a_sweep_finds_the_lists_and_leaves_the_machines_firewalls_alone(tmp_path):
    script = """
        mount -t bpf bpf /sys/fs/bpf; mount --make-shared /sys/fs/bpf
        ip link add name left0 type veth peer name other0
        xdp-filter load -m skb left0; xdp-filter ip 192.0.2.1; iptables -P INPUT DROP
        mounts() { grep -v /run/netns/latprobe-test- /proc/mounts; } # other tests remove theirs
        state() { xdp-filter status; nft list ruleset; find /sys/fs/bpf; mounts; }
        before=$(state)
        "$@"
        test "$before" = "$(state)" || { echo "$before"; state; exit 1; } >&2
    """
    saved = tmp_path / "run"
    options = ["--rules", "0, 3000", "-n", 60, "--json", "-o", saved]
    run = parsed(shell(script, LATPROBE, "filter", *options))
    points = [(point["filter"], point["rules"], point["ns"]["n"]) for point in run["sweep"]]
    assert points == [("none", 0, 60)] + [(name, n, 60) for name in FIREWALLS for n in (0, 3000)]
    found = costs(run)
    assert found["iptables"]["tool"].endswith(("(nf_tables)", "(legacy)"))
    for name in ("iptables", "nftables"):
        assert found[name]["per_rule_ns"]["value"] > 3 * found["xdp-filter"]["per_rule_ns"]["value"]
    stages = [point["stages_ns"] for point in run["sweep"] if point["filter"] == "iptables"]
    assert "netfilter" in max(stages[1], key=lambda name: stages[1][name] - stages[0].get(name, 0))

    shown = latprobe("report", saved).stdout
    assert all(words in shown for words in ("3,000 rules", "x xdp-filter", "95% interval"))
    assert max(map(len, shown.splitlines())) <= 80


def test_a_missing_tool_skips_its_column():
    hidden = 'mount --bind /dev/null "$(command -v nft)"; "$@"'
    options = ["--firewall", "iptables,nftables", "--rules", "0,9", "-n", 6, "-6", "--tcp"]
    run = parsed(shell(hidden, LATPROBE, "filter", "--json", *options))
    assert [point["filter"] for point in run["sweep"]] == ["none", "iptables", "iptables"]
    assert costs(run)["nftables"]["basis"] == "unavailable"
    assert "apt-get install nftables" in costs(run)["nftables"]["reason"]


def test_sigkill_leaves_no_xdp_filter():
    before = xdp_filter_programs()
    argv = [LATPROBE, "filter", "--firewall", "xdp-filter", "--rules", "4", "-n", "1000000"]
    with subprocess.Popen(argv) as run:
        while not (own := xdp_filter_programs() - before):
            assert run.poll() is None
            time.sleep(0.05)
        time.sleep(0.3)
        os.kill(run.pid, signal.SIGKILL)
    deadline = time.monotonic() + 30
    while own & xdp_filter_programs():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--rules", "0,10001"], "'10001' is not a count"),
        (["--rules", "1,000"], "commas part the counts"),
        (["--rules", "-1"], "'-1' is not a count"),
        (["--rules", ""], "give rule counts"),
        (["--rules", ",".join(map(str, range(17)))], "at most 16"),
        (["--firewall", "pf"], "xdp-filter"),
        (["--port", "22"], "--port is for --ruleset"),
        (["--ruleset", SAMPLES / "server.nft", "--rules", "1"], "--rules is for the sweep"),
        (["--out", "eth0"], "--out is for --ruleset"),
        (["--ruleset", SAMPLES / "server.nft", "--in", "lo"], "cannot be named 'lo'"),
        (["--ruleset", SAMPLES / "server.nft", "--out", "a\nlink del b"], "cannot be named"),
        (["--ruleset", SAMPLES / "server.nft", "--in", "eth0", "--out", "eth0"], "both eth0"),
        (["--ruleset", SAMPLES / "server.rules", "-6"], "is for IPv4"),
    ],
)
def test_wrong_usage(options, words):
    assert_refused(latprobe("filter", *options), 2, words)
