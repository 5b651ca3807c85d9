import numpy as np

from latprobe.module.ticks import Stopwatch


def ticks(*values):
    return np.array(values, np.uint64)


def test_the_bracket_is_taken_out_whatever_its_outliers():
    watch = Stopwatch(ticks(*[40] * 20, 90_000), tsc_hz=2_000_000_000)
    assert watch.corrected(ticks(4440, 38)).tolist() == [2200, 0]


def test_a_stall_past_32_bits_of_a_fast_counter_is_kept():
    assert Stopwatch(ticks(0), 5_000_000_000).corrected(ticks(5_000_000_000)).tolist() == [1e9]


def test_a_step_within_the_brackets_scatter_is_below_the_floor():
    watch = Stopwatch(ticks(*[20, 30] * 10), tsc_hz=1_000_000_000)
    assert watch.stage("nic", "load", ticks(29), ("a", "b")).below_floor
    assert not watch.stage("nic", "load", ticks(100), ("a", "b")).below_floor
