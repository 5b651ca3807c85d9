import pytest

from latprobe.host import clock
from latprobe.host.errors import UnsupportedError


@pytest.mark.parametrize(
    ("current", "available", "expected_fix"),
    [
        ("hpet", "tsc hpet", "echo tsc"),
        ("acpi_pm", "acpi_pm", "dmesg"),
        ("kvm-clock", "kvm-clock", None),
    ],
)
def test_slow_clocksource_is_refused(tmp_path, monkeypatch, current, available, expected_fix):
    monkeypatch.setattr(clock, "CLOCKSOURCE_DIRECTORY", tmp_path)
    (tmp_path / "current_clocksource").write_text(f"{current}\n")
    (tmp_path / "available_clocksource").write_text(f"{available}\n")
    if expected_fix is None:
        clock.require_kernels_clock()
        return
    with pytest.raises(UnsupportedError, match=current) as refusal:
        clock.require_kernels_clock()
    assert expected_fix in refusal.value.fix
