import pytest

from latprobe.timeline.registers import overlap
from latprobe.timeline.series import Series


@pytest.mark.parametrize(
    ("lone", "grouped", "verdict"),
    [([800] * 20, [220] * 20, True), ([800] * 20, [790] * 20, False), ([800, 5000], [790], None)],
)
def test_overlap_is_claimed_only_beyond_doubt(lone, grouped, verdict):
    assert overlap(Series.of("lone", lone), Series.of("grouped", grouped)) is verdict
