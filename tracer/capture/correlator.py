"""The Python side of tracer/correlator: events in, packet rows out."""

import ctypes
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_double, c_uint32, c_uint64, c_void_p
from functools import cache
from typing import Any, Self

import numpy as np

from latprobe.host.native import library
from latprobe.timeline.series import Array
from latprobe.tracer.capture.layouts import get_dtype

_ROW_CAPACITY = 1 << 15
_ROWS_PER_TAKE = 1 << 12  # so that a backlog takes no more memory in Python than a trickle
_MAX_ACTIVITY_ENTRIES = 1 << 14

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "correlator_create": (c_void_p, c_uint32, c_uint32),
    "correlator_destroy": (None, c_void_p),
    "correlator_configure": (None, c_void_p, c_void_p),
    "correlator_replay": (None, c_void_p, c_void_p, c_void_p, c_uint64),
    "correlator_flush": (None, c_void_p, c_uint64),
    "correlator_take_rows": (c_uint32, c_void_p, c_void_p, c_uint32),
    "correlator_count_in_flight": (c_uint32, c_void_p, c_uint64, c_uint64),
    "correlator_get_counters": (None, c_void_p, c_void_p),
    "correlator_get_activity": (
        c_uint32, c_void_p, c_uint32, c_uint64, c_uint64, c_void_p, c_uint32,
    ),
    "correlator_get_task_name": (None, c_void_p, c_uint32, c_char_p),
    "correlator_take_function_events": (c_uint32, c_void_p, c_void_p, c_uint32),
    "correlator_get_trace_points": (c_char_p,),
    "reader_create": (c_void_p, c_void_p, c_void_p, c_void_p, c_uint32, c_uint32, c_bool),
    "reader_destroy": (None, c_void_p),
    "reader_drain": (c_uint64, c_void_p),
    "reader_run": (None, c_void_p, c_void_p),
    "reader_set_log": (c_uint64, c_void_p, c_void_p, c_void_p, c_uint64),
    "measure_reference_call_ns": (c_double,),
}  # fmt: skip


@cache
def load_library() -> ctypes.CDLL:
    native = library("correlator")
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(native, name)
        function.restype, function.argtypes = result, arguments
    return native


class Correlator:
    """`history_size`, a power of two, is how many context switches of each CPU it keeps."""

    def __init__(self, history_size: int = 1 << 16) -> None:
        self._native = load_library()
        self.handle: int = self._native.correlator_create(_ROW_CAPACITY, history_size)
        self.config = np.zeros((), get_dtype("correlator_config"))
        self._rows = np.empty(_ROWS_PER_TAKE, get_dtype("packet_row"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._native.correlator_destroy(self.handle)

    def configure(self, **fields: object) -> None:
        """Set fields of `struct correlator_config`, for the events from now on."""
        for name, value in fields.items():
            self.config[name] = value
        self._native.correlator_configure(self.handle, self.config.ctypes.data)

    def replay(self, events: Array, cpus: Array) -> None:
        """Correlate recorded `events`, which are in time order; `cpus` has the CPU of each."""
        events = np.ascontiguousarray(events, get_dtype("event"))
        cpus = np.ascontiguousarray(cpus, np.uint16)
        count = min(len(events), len(cpus))
        self._native.correlator_replay(self.handle, events.ctypes.data, cpus.ctypes.data, count)

    def flush(self, now_ns: int) -> None:
        """End every packet that is still in flight."""
        self._native.correlator_flush(self.handle, now_ns)

    def take_rows(self) -> Iterator[Array]:
        """Yield finished packets. Each array is valid until the next is requested."""
        # Bounded, since another thread may add rows as fast as they are taken.
        for _ in range(_ROW_CAPACITY // _ROWS_PER_TAKE + 1):
            buffer = self._rows.ctypes.data
            if not (
                count := self._native.correlator_take_rows(self.handle, buffer, _ROWS_PER_TAKE)
            ):
                return
            yield self._rows[:count]

    def count_in_flight(self, start_ns: int, end_ns: int) -> int:
        """Return how many selected packets that began between the two times have not ended."""
        return int(self._native.correlator_count_in_flight(self.handle, start_ns, end_ns))

    def get_counters(self) -> dict[str, int]:
        counters = np.zeros((), get_dtype("correlator_counters"))
        self._native.correlator_get_counters(self.handle, counters.ctypes.data)
        return {name: int(counters[name]) for name in counters.dtype.names or ()}

    def get_activity(self, cpu: int, start_ns: int, end_ns: int) -> Array:
        """Return the contexts that ran on `cpu` between the two times, as far as they are kept."""
        entries = np.empty(_MAX_ACTIVITY_ENTRIES, get_dtype("activity"))
        count = self._native.correlator_get_activity(
            self.handle, cpu, start_ns, end_ns, entries.ctypes.data, len(entries)
        )
        return entries[:count]

    def get_task_name(self, tid: int) -> str:
        """Return the name that the task had when it last left a CPU; empty if unknown."""
        name = ctypes.create_string_buffer(17)
        self._native.correlator_get_task_name(self.handle, tid, name)
        return name.value.decode(errors="replace")

    def take_function_events(self) -> Array:
        events = np.empty(0, get_dtype("function_event"))
        take = self._native.correlator_take_function_events
        while (count := take(self.handle, events.ctypes.data, len(events))) > len(events):
            events = np.empty(2 * count, events.dtype)
        return events[:count]
