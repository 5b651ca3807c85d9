"""What differs between two runs besides their times: the machines, the NICs and the settings."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, field, to_builtins

from latprobe.timeline.run import Run, Setting

_COUNTER_TOLERANCE = 0.001  # tsc_hz is measured in each run
_STACK_SETUP_FIELDS = ("path", "protocol", "far_end", "mode")


class Difference(Struct, frozen=True):
    """A value is None if that side does not record it, and "x | y" if the side's runs differ."""

    name: str = field(name="name")
    a: Setting = field(name="a")
    b: Setting = field(name="b")


def list_differences(a_runs: Sequence[Run], b_runs: Sequence[Run]) -> list[Difference]:
    """Return each value that is not the same in all runs."""
    runs = [*a_runs, *b_runs]
    setups = [dict(_flatten("", _describe_setup(run))) for run in runs]
    rates = [run.machine.tsc_hz or 0 for run in runs]
    if math.isclose(min(rates), max(rates), rel_tol=_COUNTER_TOLERANCE):
        for setup in setups:
            del setup["machine.tsc_hz"]
    differences = []
    for name in dict.fromkeys(name for setup in setups for name in setup):
        values = [setup.get(name) for setup in setups]
        if len(set(values)) > 1:
            a, b = _join_values(values[: len(a_runs)]), _join_values(values[len(a_runs) :])
            differences.append(Difference(name, a, b))
    return differences


def _join_values(values: Sequence[Setting]) -> Setting:
    distinct = list(dict.fromkeys(values))
    if len(distinct) == 1:
        return distinct[0]
    return " | ".join("-" if value is None else str(value) for value in distinct)


def _describe_setup(run: Run) -> dict[str, Any]:
    return {
        "command": run.command,
        "machine": to_builtins(run.machine),
        "settings": run.settings,
        "probes": {"hooks": run.probes and run.probes.hooks},
        # `bridges` repeats `path`
        "nics": [to_builtins(nic) | {"path": None} for nic in run.nics or []],
        "devices": [
            {"driver": device.driver, "interrupt_mode": device.interrupt_mode}
            for device in run.devices or []
        ],
        "stacks": {
            stack.name: {key: getattr(stack, key) for key in _STACK_SETUP_FIELDS}
            for stack in run.stacks or []
        },
        "findings": sorted({finding.kind for finding in run.findings or []}),
    }


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Setting]]:
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(f"{name}.{key}" if name else key, item)
    elif isinstance(value, list):
        yield name, " ".join(map(str, value)) or None
    else:
        yield name, value
