import json
from copy import replace

import pytest

from latprobe.timeline.saved import save
from latprobe.timeline.stacks import Stack
from latprobe.timeline.stages import Packets
from tests.support import runs
from tests.support.cli import assert_refused, latprobe
from tests.support.comparisons import create_repeats, create_route_run


@pytest.fixture(scope="module")
def diff(tmp_path_factory):
    directory = tmp_path_factory.mktemp("runs")
    slower = runs.MEDIANS | {"net_rx": 800}
    short_tail, long_tail = runs.durations(125_000, 1000, 1), runs.durations(125_000, 1000, 2)
    long_tail[::50] = 94e6
    failed_stack = Stack(name="udp", basis="unavailable", reason="no answer")
    two_stacks = [*runs.rtt().stacks, replace(runs.rtt().stacks[0], name="tcp")]
    saved = {
        "before": runs.route(),
        "again": runs.route(seed=1),
        "after": runs.route(seed=2, medians=slower, settings={"rules": "\x1b[2J[bold]100"}),
        "short": runs.route(3, medians=slower),
        "rtt": runs.rtt(),
        "topo": runs.topo(),
        "short-tail": create_route_run(net_rx=short_tail),
        "long-tail": create_route_run(net_rx=long_tail),
        "dropping": replace(runs.route(200), packets=Packets(2000, 200, 0, 0, dropped=1800)),
        "all-dropped": replace(create_route_run(), packets=Packets(2000, 0, 0, 0, dropped=2000)),
        "partial": runs.route(seed=1, partial=True),
        "two-stacks": replace(runs.rtt(), stacks=two_stacks),
        "failed-stack": replace(runs.rtt(), stacks=[failed_stack, two_stacks[2]]),
        "single/1": runs.route(seed=2, medians=slower),
        "mixed/1": runs.route(),
        "mixed/2": runs.rtt(),
        "damaged/1": runs.route(),
    }
    for name, scale, seed in (("repeats", 1, 1), ("slower-repeats", 1.1, 2)):
        repeats = create_repeats(seed, dict.fromkeys(runs.MEDIANS, scale))
        saved |= {f"{name}/{index}": run for index, run in enumerate(repeats)}
    for name in ("empty", "repeats/old", "no-runs", "damaged"):
        (directory / name).mkdir(parents=True)
    for name in ("repeats/notes.txt", "no-runs/run.json"):
        (directory / name).write_text("{}")
    (directory / "repeats/latest").symlink_to("4")
    (directory / "damaged/2").write_bytes(b"PAR1 truncated")
    for name, run in saved.items():
        (directory / name).parent.mkdir(exist_ok=True)
        save(run, directory / name)
    return lambda *arguments: latprobe("diff", *arguments, cwd=directory)


def test_two_runs_of_one_setup_pass(diff):
    result = diff("before", "again", "--fail-over", "0%")
    assert result.returncode == 0
    assert result.stdout.count("within noise") == 2 * 5  # p50 and p99
    assert "No change beyond noise" in result.stdout


def test_a_slower_stage_is_shown_with_the_setting_that_differs(diff):
    result = diff("before", "after")
    assert result.returncode == 0
    assert "Slower: net_rx (p50)." in result.stdout
    assert r"\x1b[2J[bold]100" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 80
    assert " \n" not in result.stdout


@pytest.mark.parametrize(
    ("files", "limit", "failed"),
    [
        (["before", "after"], "90%", ["net_rx"]),
        (["before", "after"], "110", []),
        (["before", "after"], "350ns", ["net_rx"]),
        (["before", "after"], "0.45us", []),
        (["before", "after"], "0.35 µs", ["net_rx"]),
        (["after", "before"], "1%", []),
    ],
)
def test_fail_over(diff, files, limit, failed):
    result = diff(*files, "--json", "--fail-over", limit)
    assert json.loads(result.stdout)["failed"] == failed
    assert result.returncode == len(failed)


@pytest.mark.parametrize(
    ("arguments", "exit_code", "cause"),
    [
        (["before", "absent"], 1, "No such file"),
        (["before", "rtt"], 2, "one command"),
        (["topo", "topo"], 1, "in common"),
        (["before", "short", "--fail-over", "10%"], 1, "too few samples"),
        (["before", "after", "--fail-over", "nan"], 2, "such as 10%"),
        (["before", "after", "--noise", "5ns"], 2, "such as 5%"),
        (["before", "after", "--at", "p50,p95"], 2, "p50, p90, p99, p999"),
        (["before", "after", "--at", ""], 2, "p50, p90, p99, p999"),
        (["before", "empty"], 1, "directory empty is empty"),
        (["no-runs", "before"], 1, "directory no-runs has no saved run"),
        (["before", "mixed"], 2, "`route` (1), `rtt` (2)"),
        (["before", "damaged"], 1, "damaged/2 is truncated"),
        (["repeats", "rtt"], 2, "one command"),
        (["two-stacks", "failed-stack", "--fail-over", "10%"], 1, "B could not measure udp"),
    ],
)
def test_refusals(diff, arguments, exit_code, cause):
    assert_refused(diff(*arguments), exit_code, cause)


def get_conclusion(result):
    return " ".join(result.stdout.rpartition("\n\n")[2].split())


def test_a_p99_that_went_from_150_us_to_94_ms_fails(diff):
    result = diff("short-tail", "long-tail", "--fail-over", "10%")
    assert_refused(result, 1, "net_rx (p99)")
    assert get_conclusion(result) == "Slower: net_rx (p99)."
    assert "p99, in us" in result.stdout
    assert "94,000" in result.stdout
    assert diff("short-tail", "long-tail", "--fail-over", "10%", "--at", "p50,p90").returncode == 0


@pytest.mark.parametrize(("name", "percent"), [("dropping", 90), ("all-dropped", 100)])
def test_drops_are_in_the_conclusion_and_fail_the_gate(diff, name, percent):
    expected = f"dropped packets went from 0% to {percent}%"
    assert expected in get_conclusion(diff("before", name))
    result = diff("before", name, "--fail-over", "10%", "--json")
    assert_refused(result, 1, expected)
    document = json.loads(result.stdout)
    assert document["failed"] == document["changed"] == ["dropped packets"]
    assert document["losses"][0]["b"] == {"count": 20 * percent, "total": 2000}


def test_a_stack_that_b_did_not_request_passes(diff):
    assert diff("two-stacks", "rtt", "--fail-over", "10%").returncode == 0


def test_a_partial_side_is_named(diff):
    assert get_conclusion(diff("before", "partial")) == "No change beyond noise. B is partial."
    document = json.loads(diff("partial", "before", "--json").stdout)
    assert (document["a"]["partial"], document["b"]["partial"]) == (True, False)


def test_directories_show_a_change_that_one_pair_cannot(diff):
    assert diff("repeats/0", "slower-repeats/0", "--fail-over", "5%").returncode == 0
    result = diff("repeats", "slower-repeats", "--fail-over", "5%")
    assert_refused(result, 1, "total (p50")
    assert "A: repeats, 5 runs of `route`" in result.stdout
    assert "A: skipped, not saved runs: notes.txt, old\n" in result.stdout


def test_a_directory_of_one_run_uses_the_fixed_allowance(diff):
    result = diff("before", "single")
    assert get_conclusion(result) == "Slower: net_rx (p50)."
    assert "needs 6 runs in all; there are 2" in result.stdout
