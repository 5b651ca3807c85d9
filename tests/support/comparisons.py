"""Seeded runs for `diff`, and the verdicts of comparing them."""

from copy import replace

import numpy as np

from latprobe.timeline.compare import compare_runs
from tests.support import runs


def create_route_run(**values_by_stage):
    stages = [runs.stage(name, values) for name, values in values_by_stage.items()]
    return replace(runs.route(), stages=stages, total=None)


def create_repeats(seed, factors=None, speed_sigma=0.01, run_count=5):
    """Return runs whose stages are scaled by `factors`, by a speed per run, and by 1% of noise."""
    rng = np.random.default_rng(seed)
    repeats = []
    for speed in rng.lognormal(0, speed_sigma, run_count):
        medians = {
            name: ns * (factors or {}).get(name, 1) * speed * rng.lognormal(0, 0.01)
            for name, ns in runs.MEDIANS.items()
        }
        repeats.append(runs.route(1000, int(rng.integers(1 << 30)), medians))
    return repeats


def get_verdicts(a, b, noise=None):
    """Each side is a run or a list of runs."""
    a_runs, b_runs = (side if isinstance(side, list) else [side] for side in (a, b))
    return {change.name: change.verdict for change in compare_runs(a_runs, b_runs, noise).changes}


def get_changed(a, b, noise=None):
    verdicts = get_verdicts(a, b, noise)
    return {name: verdict for name, verdict in verdicts.items() if verdict in ("slower", "faster")}
