import numpy as np
import pytest

from latprobe.timeline.series import Series
from latprobe.timeline.sweep import SweepPoint, compute_rule_cost, fit_slope

RULES = np.array([0, 32, 64, 128, 256, 512])


def rounds(random, per_rule, count=20):
    """With drift between rounds, noise in each block, and each network's own luck."""
    drift = random.normal(0, 1000, (count, 1))
    luck, noise = random.normal(0, 40, len(RULES)), random.normal(0, 100, (count, len(RULES)))
    return 6000 + per_rule * RULES + drift + luck + noise


def test_the_interval_holds_the_true_slope_and_is_narrow():
    random = np.random.default_rng(1)
    found = [fit_slope(RULES, rounds(random, 7), exact=False) for _ in range(300)]
    assert np.mean([cost.low <= 7 <= cost.high for cost in found]) >= 0.95
    assert np.median([cost.high - cost.low for cost in found]) < 1


def test_too_few_rounds_give_no_interval():
    cost = fit_slope(RULES, rounds(np.random.default_rng(1), 7, count=5), exact=False)
    assert (cost.value, cost.low, cost.high) == (pytest.approx(7, abs=1), None, None)


@pytest.mark.parametrize(("per_rule", "grew"), [(7, "netfilter"), (0, None)])
def test_a_stage_is_named_only_if_the_latency_grew(per_rule, grew):
    points = [
        SweepPoint(
            filter="iptables",
            rules=n,
            ns=Series.of("", []),
            stages_ns={"wakeup": 3000 + n / 10, "netfilter": 50 + per_rule * n},
        )
        for n in RULES.tolist()
    ]
    medians = list(rounds(np.random.default_rng(2), per_rule).T)
    cost = compute_rule_cost("iptables", points, medians, exact=False)
    assert cost.grew == grew
    assert cost.added_ns.low <= 512 * per_rule <= cost.added_ns.high
    assert compute_rule_cost("iptables", points[:1], medians[:1], exact=False).per_rule_ns is None
