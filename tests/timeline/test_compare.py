from copy import replace

import numpy as np
import pytest

from latprobe.timeline.compare import compare_runs
from latprobe.timeline.differences import Difference, list_differences
from latprobe.timeline.series import Series
from latprobe.timeline.stages import Probes
from tests.support import runs
from tests.support.comparisons import create_route_run, get_changed, get_verdicts

EXACT = replace(runs.MACHINE, emulated=True, exact=True)


def test_an_added_delay_is_found_in_its_stage_either_way_round():
    a, b = runs.route(), runs.route(seed=1, medians=runs.MEDIANS | {"net_rx": 750})
    assert get_changed(a, b) == {"net_rx": "slower"}
    assert get_changed(b, a) == {"net_rx": "faster"}
    (change,) = [c for c in compare_runs([a], [b]).changes if c.verdict == "slower"]
    assert change.low_ns < 350 < change.high_ns
    assert change.change_ns == pytest.approx(350, abs=10)


def test_a_machine_that_runs_a_little_slower_is_noise_unless_told_otherwise():
    slower = {name: median * 1.1 for name, median in runs.MEDIANS.items()}
    a, b = runs.route(), runs.route(seed=1, medians=slower)
    assert get_changed(a, b) == {}
    assert set(get_verdicts(a, b, noise=0.01).values()) == {"slower"}


def test_a_move_of_every_stage_is_noise_up_to_a_point_and_on_one_machine_only():
    def create_scaled_run(factor, **fields):
        medians = {name: ns * factor for name, ns in runs.MEDIANS.items()}
        return runs.route(seed=1, medians=medians, **fields)

    assert (
        get_changed(runs.route(), create_scaled_run(1.4))
        == get_changed(create_scaled_run(1.4), runs.route())
        == {}
    )
    assert len(get_changed(runs.route(), create_scaled_run(2))) == 5
    upgraded = create_scaled_run(1.4, machine=replace(runs.MACHINE, kernel="6.12.0"))
    assert len(get_changed(runs.route(), upgraded)) == 5


def create_disturbed_run(fraction, factor, seed):
    """A run in which a busy neighbour slows a fraction of the packets."""
    values = runs.durations(1000, 2000, seed)
    values[np.random.default_rng(seed).random(len(values)) < fraction] *= factor
    return replace(runs.route(), stages=[runs.stage("net_rx", values)])


def test_a_median_that_flips_to_cold_caches_is_noise_but_not_one_that_triples():
    assert get_changed(create_disturbed_run(0.1, 1.7, 1), create_disturbed_run(0.9, 1.7, 2)) == {}
    assert get_changed(create_disturbed_run(0.1, 3, 1), create_disturbed_run(0.9, 3, 2)) == {
        "net_rx": "slower"
    }


def test_a_miscalibrated_probe_cost_is_no_change():
    a = runs.route()
    stages = [replace(s, ns=Series("ns", s.ns.rows() + 150)) for s in a.stages if s.ns]
    assert get_changed(a, replace(a, stages=stages)) == {}


def test_higher_probe_overhead_on_another_kernel_is_no_change():
    a, b = runs.route(), runs.route(machine=replace(runs.MACHINE, kernel="6.12.0"))
    b.stages = [
        replace(s, ns=Series("ns", s.ns.rows() + 5), raw_ns=Series("raw", s.ns.rows() + 500))
        for s in a.stages
        if s.ns
    ]
    assert get_changed(a, b) == {}


def test_the_exact_guest_gets_no_allowance():
    a = runs.route(machine=EXACT)
    b = runs.route(machine=EXACT, medians=runs.MEDIANS | {"net_tx": 262})
    assert get_changed(a, b)["net_tx"] == "slower"
    assert get_changed(a, replace(b, machine=runs.MACHINE)) == {}


@pytest.mark.parametrize("count", [10, 30, 500])
def test_with_no_allowance_sampling_alone_seldom_raises_an_alarm(count):
    pairs = [(runs.route(count, seed), runs.route(count, seed + 100)) for seed in range(100)]
    assert sum(bool(get_changed(a, b, noise=0)) for a, b in pairs) <= 5


def test_what_cannot_be_judged_says_so():
    a = runs.route(3, medians={"link_rx": 900, "net_rx": 400})
    b = runs.route(3, medians={"link_rx": 9000, "net_rx+net_tx": 650})
    assert get_verdicts(a, b) == {
        "link_rx": "too few samples",
        "total": "too few samples",
        "net_rx": "only in A",
        "net_rx+net_tx": "only in B",
    }


def test_a_change_from_zero_has_no_percentage():
    a, b = (
        replace(runs.route(), stages=[runs.stage("hook", np.full(99, ns))]) for ns in (0.0, 90.0)
    )
    (change,) = [c for c in compare_runs([a], [b]).changes if c.verdict == "slower"]
    assert (change.change_ns, change.change_percent) == (90, None)


def test_reads_of_one_nic_match_under_another_name():
    found = get_verdicts(runs.mmio("eth0", 800), runs.mmio("enp3s0", 2200))
    assert len(found) == 4
    assert set(found.values()) == {"slower"}


def test_sweep_points_stacks_and_timelines_are_compared():
    assert set(get_changed(runs.sweep(3), runs.sweep(9))) == {
        "iptables, 512 rules",
        "nftables, 512 rules",
    }
    assert get_verdicts(runs.rtt(), runs.rtt()) == {"udp": "within noise"}
    assert get_verdicts(runs.watch(), runs.watch()) == {"rx driver": "within noise"}


def test_differences_name_the_setting_and_skip_the_counters_jitter():
    other = replace(runs.MACHINE, kernel="6.12.0", tsc_hz=2_500_010_000, tuning={})
    a, b = runs.route(settings={"rules": 0}), runs.route(machine=other, settings={"rules": 100})
    assert list_differences([a], [b]) == [
        Difference("machine.kernel", "6.1.0", "6.12.0"),
        Difference("machine.tuning.smt", "off", None),
        Difference("settings.rules", 0, 100),
    ]
    assert Difference("nics.0.link.width", 1, 4) in list_differences([runs.topo(1)], [runs.topo(4)])


def test_a_slower_machine_is_noise_if_the_probe_overhead_rose_with_it():
    medians = {"link_rx": 1300, "net_rx": 750, "net_tx": 290, "link_tx": 800}
    b = runs.route(seed=1, medians=medians)
    assert get_verdicts(runs.route(), b)["net_rx"] == "slower"
    assert get_changed(runs.route(), replace(b, probes=Probes(5.0, 160.0))) == {}
    assert get_verdicts(runs.route(), replace(b, probes=Probes(5.0, 60.0)))["net_rx"] == "slower"


def create_tail_run(count, slow_count, factor, seed):
    values = runs.durations(1000, count, seed)
    values[np.random.default_rng(seed).choice(count, slow_count, replace=False)] *= factor
    return create_route_run(net_rx=values)


@pytest.mark.parametrize(
    ("count", "slow_count"), [(100, 8), (200, 6), (1000, 11), (1000, 300), (100_000, 1100)]
)
def test_a_100_fold_p99_is_slower_with_the_median_unchanged(count, slow_count):
    a, b = create_tail_run(count, 0, 1, seed=1), create_tail_run(count, slow_count, 100, seed=2)
    (change,) = compare_runs([a], [b]).changes
    p50, p99 = change.percentiles["p50"], change.percentiles["p99"]
    assert (p50.verdict, p99.verdict, change.verdict) == ("within noise", "slower", "slower")
    assert p99.b_ns == np.quantile(b.stages[0].ns.rows(), 0.99, method="inverted_cdf")
    assert get_changed(b, a) == {"net_rx": "faster"}


def test_outliers_in_a_do_not_hide_a_tail_in_b():
    a, b = create_tail_run(1000, 4, 1000, seed=1), create_tail_run(1000, 20, 100, seed=2)
    assert get_changed(a, b) == {"net_rx": "slower"}


@pytest.mark.parametrize(
    ("count", "slow_count", "factor"), [(50, 1, 500), (100, 2, 100), (1000, 30, 5)]
)
def test_a_few_outliers_or_a_5_fold_tail_is_noise(count, slow_count, factor):
    a, b = create_tail_run(count, 0, 1, seed=1), create_tail_run(count, slow_count, factor, seed=2)
    assert get_changed(a, b) == {}


def test_only_the_requested_percentiles_are_judged():
    a, b = create_tail_run(10_000, 0, 1, seed=1), create_tail_run(10_000, 50, 100, seed=2)
    (change,) = compare_runs([a], [b], percentiles=["p90", "p999"]).changes
    verdicts = {name: result.verdict for name, result in change.percentiles.items()}
    assert verdicts == {"p90": "within noise", "p999": "slower"}
    assert get_changed(a, b) == {}


def test_slower_fastest_packets_are_noise_while_the_median_stays_within_the_allowance():
    a, b = runs.durations(27_000, 1000, 1), runs.durations(30_000, 1000, 2)
    a[::10] = 9000  # packets with warm caches, which B lacks
    assert get_changed(create_route_run(net_rx=a), create_route_run(net_rx=b)) == {}


def test_an_interval_implies_no_negative_time():
    results = [
        change.percentiles["p99"] for change in compare_runs([runs.route()], [runs.route()]).changes
    ]
    assert all(-result.a_ns <= result.low_ns < 0 for result in results)
