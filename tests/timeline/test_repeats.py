"""Comparisons of repeated runs."""

from copy import replace

import pytest

from latprobe.timeline.compare import compare_runs
from latprobe.timeline.differences import Difference
from tests.support import runs
from tests.support.comparisons import create_repeats, create_route_run, get_changed, get_verdicts

ALL_SLOWER = dict.fromkeys(runs.MEDIANS, 1.1)


@pytest.mark.parametrize("seed", range(5))
def test_five_runs_a_side_show_10_percent(seed):
    a, b = create_repeats(seed), create_repeats(seed + 100, ALL_SLOWER)
    assert set(get_verdicts(a, b).values()) == {"slower"}
    assert set(get_verdicts(b, a).values()) == {"faster"}
    assert compare_runs(a, b).changes[-1].change_percent == pytest.approx(10, abs=3)


def test_one_run_is_compared_with_a_repeated_baseline():
    b = create_repeats(2, {"net_rx": 1.2}, run_count=1)
    assert get_changed(create_repeats(1), b)["net_rx"] == "slower"


@pytest.mark.parametrize("speed_sigma", [0.01, 0.3])
def test_at_most_2_false_alarms_in_20(speed_sigma):
    sides = [create_repeats(seed, speed_sigma=speed_sigma) for seed in range(80)]
    pairs = zip(sides[::2], sides[1::2], strict=True)
    assert sum("slower" in get_changed(a, b).values() for a, b in pairs) <= 4


@pytest.mark.parametrize("seed", range(5))
def test_a_slower_stage_is_found_while_the_machine_speed_varies_more(seed):
    a = create_repeats(seed, speed_sigma=0.25)
    b = create_repeats(seed + 100, {"link_rx": 1.15}, speed_sigma=0.25)
    changes = {change.name: change for change in compare_runs(a, b).changes}
    assert changes["link_rx"].verdict == "slower"
    assert changes["link_rx"].change_percent == pytest.approx(15, abs=4)
    assert {changes[name].verdict for name in ("net_rx", "net_tx", "link_tx")} == {"within noise"}


def test_faster_stages_do_not_make_the_remaining_stage_slower():
    b = create_repeats(2, {"link_rx": 0.7, "net_tx": 0.7, "link_tx": 0.7})
    assert get_verdicts(create_repeats(1), b)["net_rx"] == "within noise"


def test_noise_option_is_a_lower_limit():
    assert get_changed(create_repeats(1), create_repeats(2, ALL_SLOWER), noise=0.2) == {}


def test_identical_runs_have_no_change():
    assert set(get_verdicts([runs.route()] * 3, [runs.route()] * 3).values()) == {"within noise"}


def test_one_disturbed_run_neither_hides_nor_causes_a_slower_tail():
    def create_side(tail_factors):
        values = [runs.durations(1000, 1000, seed) for seed in range(len(tail_factors))]
        for rows, factor in zip(values, tail_factors, strict=True):
            rows[::30] *= factor
        return [create_route_run(net_rx=rows) for rows in values]

    disturbed = create_side([1, 1, 1000, 1, 1])
    assert get_changed(disturbed, create_side([100] * 5)) == {"net_rx": "slower"}
    assert get_changed(create_side([1] * 5), disturbed) == {}


def test_a_run_with_too_few_samples_is_left_out():
    b = [*create_repeats(2, ALL_SLOWER), runs.route(3)]
    assert get_verdicts(create_repeats(1), b)["total"] == "slower"


def test_a_setting_that_varies_within_a_side_is_listed():
    a = [replace(run, settings={"rules": 0}) for run in create_repeats(1)]
    b = [*a[:4], replace(a[4], settings={"rules": 50})]
    assert compare_runs(a, b).differences == [Difference("settings.rules", 0, "0 | 50")]


def test_a_large_improvement_does_not_mirror_as_a_slower_stage():
    """Two small stages fall with the large one, so most references suggest that link_rx rose."""
    a = create_repeats(1, {"net_rx": 8}, speed_sigma=0.25)
    b = create_repeats(2, {"net_rx": 8 * 0.75, "net_tx": 0.85, "link_tx": 0.85}, speed_sigma=0.25)
    assert get_verdicts(a, b)["link_rx"] == "within noise"


def test_one_noisy_reference_stage_does_not_hide_a_change():
    def create_side(speeds, link_tx_factors, net_rx_factor):
        return [
            create_route_run(
                link_rx=runs.durations(1500 * speed, 1000),
                net_rx=runs.durations(1500 * speed * net_rx_factor, 1000),
                link_tx=runs.durations(1500 * speed * link_tx_factor, 1000),
            )
            for speed, link_tx_factor in zip(speeds, link_tx_factors, strict=True)
        ]

    a = create_side([1, 1.4, 1.8, 1.1, 1.5], [1.1, 0.9, 1.05, 0.92, 1], 1)
    b = create_side([1.7, 1, 1.3, 1.6, 1.2], [0.9, 1, 1.1, 1.06, 0.93], 1.18)
    assert get_changed(a, b) == {"net_rx": "slower"}
