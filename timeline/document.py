"""A run as the JSON document that scripts read."""

from functools import cache
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, fields

from latprobe.timeline.run import Run
from latprobe.timeline.series import Series

SCHEMA = 1


def document(run: Run) -> dict[str, Any]:
    """Return `run` under its wire names, with each series replaced by its statistics."""
    tsc_hz = run.machine.tsc_hz

    def encode_value(value: Any) -> Any:
        if value is None or isinstance(value, (int, str)):  # most of a large call tree
            return value
        if isinstance(value, Series):
            return encode_value(value.stats)
        if isinstance(value, list):
            return [encode_value(item) for item in value]
        if isinstance(value, dict):
            return {key: encode_value(item) for key, item in value.items()}
        if isinstance(value, float) and value.is_integer():
            return int(value)  # a float field may hold 5 live, and holds 5.0 once loaded
        if not isinstance(value, Struct):
            return value
        members = _get_members(value)
        encoded = encode_value(members)
        if isinstance(series := members.get("ns", 0), Series | None):
            stats = series and series.stats
            cycles = stats.scaled(tsc_hz / 1e9) if stats and tsc_hz else None
            encoded["cycles"] = encode_value(cycles)
        return encoded

    return {"schema": SCHEMA} | {
        key: encode_value(value)
        for key, value in _get_members(run).items()
        if value is not None and key != "start_ns"
    }


def _get_members(record: Struct) -> dict[str, Any]:
    return dict(zip(_get_wire_names(type(record)), astuple(record), strict=True))


@cache
def _get_wire_names(record_type: type[Struct]) -> list[str]:
    return [field.encode_name for field in fields(record_type)]
