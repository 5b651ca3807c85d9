"""What the C readers keep of a trace. The layouts here mirror tally.h and calls.h."""

import ctypes
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

lazy import numpy as np

from latprobe.host.errors import LatprobeError
from latprobe.timeline.calls import Call, Function

_PARTS = 9
_NO_PARENT = 0xFFFFFFFF
_NODE = [
    ("parent", "u4"),
    ("function", "u4"),
    ("calls", "u8"),
    ("timed_calls", "u8"),
    ("total_ns", "u8"),
    ("weight", "u8"),
]
_NODE_BYTES = 40


class Totals(NamedTuple):
    lines: int
    graph_lines: int
    broken_lines: int
    first_broken_line: int
    gaps: int
    lost_events: int
    unfinished: int
    unopened: int
    fine_stamps: int
    unstamped: int
    unaddressed: int
    untracked_records: int


@dataclass
class Tally:
    totals: Totals
    events: Counter[str]  # records by kind
    names: list[str]
    function_rows: bytes
    node_rows: bytes
    packet_rows: dict[str, bytes]  # by path
    kernel: str | None = None
    cpu: str | None = None

    @property
    def node_count(self) -> int:
        return len(self.node_rows) // _NODE_BYTES

    def functions(self) -> list[Function]:
        """Those with a completed call, heaviest first by own time."""
        rows = zip(self.names, struct.iter_unpack("4Q", self.function_rows), strict=True)
        found = [
            Function(
                name=name,
                calls=calls,
                total_ns=total_ns if timed_calls else None,
                self_ns=self_ns if timed_calls else None,
            )
            for name, (calls, timed_calls, total_ns, self_ns) in rows
            if calls
        ]
        return sorted(found, key=lambda f: (-(f.self_ns or 0), -f.calls, f.name))

    def tree(self, most: int | None = None) -> list[Call]:
        """The call tree, or its `most` heaviest nodes. A call that never returned has 0 calls."""
        nodes = np.frombuffer(self.node_rows, _NODE)
        # A parent comes before its children and is no lighter, so it is kept if they are.
        kept = np.sort(np.argsort(~nodes["weight"], kind="stable")[:most])
        top = Call(name="")
        made = {_NO_PARENT: top}
        for index, row in zip(kept.tolist(), nodes[kept].tolist(), strict=True):
            parent, function, calls, timed_calls, total_ns, _ = row
            made[index] = Call(
                name=self.names[function], calls=calls, total_ns=total_ns if timed_calls else None
            )
            made.get(parent, top).children.append(made[index])
        return top.children


class Counting:
    """A tally that a reader of `library` is filling."""

    def __init__(self, library: ctypes.CDLL, handle: ctypes.c_void_p) -> None:
        self._library = library
        self.handle = handle

    def check(self, refusal: bytes | None) -> None:
        """Raises if a reader answered with a refusal."""
        if refusal:
            line = self._totals().lines
            raise LatprobeError(
                f"{f'line {line:,}: ' if line else ''}it has {refusal.decode()}",
                "no real trace does; check that it is the right file, and saved unchanged",
            )

    def finish(self) -> Tally:
        self._library.tally_finish.restype = ctypes.c_char_p
        self.check(self._library.tally_finish(self.handle))
        names, functions, nodes, event_names, kinds, *paths = map(self._part, range(1, _PARTS))
        totals = self._totals()
        events = Counter({"function_graph": totals.graph_lines})
        for name, kind in zip(_split(event_names), struct.iter_unpack("2Q", kinds), strict=True):
            events[name] += kind[0]
        rows = dict(zip(("route", "tx", "rx"), paths, strict=True))
        return Tally(totals, +events, _split(names), functions, nodes, rows)

    def _totals(self) -> Totals:
        return Totals(*memoryview(self._part(0)).cast("Q"))

    def _part(self, number: int) -> bytes:
        size = ctypes.c_size_t()
        self._library.tally_part.restype = ctypes.c_void_p
        start = self._library.tally_part(self.handle, number, ctypes.byref(size))
        return bytes((ctypes.c_char * size.value).from_address(start)) if size.value else b""


@contextmanager
def counting(library: ctypes.CDLL, separate_calls: bool = False) -> Iterator[Counting]:
    library.tally_new.restype = ctypes.c_void_p
    handle = ctypes.c_void_p(library.tally_new(separate_calls))
    if not handle:
        raise MemoryError
    try:
        yield Counting(library, handle)
    finally:
        library.tally_free(handle)


def _split(names: bytes) -> list[str]:
    return names.decode(errors="replace").split("\0")[:-1]
