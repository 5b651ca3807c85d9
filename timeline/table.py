"""A run as one wide table: a column for each series, a row for each packet or sample."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import astuple

from latprobe.timeline.run import Run
from latprobe.timeline.series import Array, Series

ROW = "row"  # always there, since DuckDB cannot open a table with no columns

_BATCH_ROWS = 1 << 17
_IN_MEMORY_BYTES = 32 << 20


@dataclass(frozen=True)
class Column:
    name: str
    rows: int
    dtype: np.dtype[Any]
    offset: int


class Table:
    """Series are computed a column at a time and files are written a few rows at a time.

    A long run fits in memory neither way round, so the columns wait in a scratch file.
    """

    def __init__(self, wanted: Iterable[Series], scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self.columns: dict[Series, Column] = {}
        taken = {ROW}
        for series in dict.fromkeys(wanted):
            if (values := series.rows()) is None:
                continue
            name = series.column.encode(errors="backslashreplace").decode()
            while name in taken:
                name += "_"
            taken.add(name)
            self.columns[series] = Column(name, len(values), values.dtype, scratch.tell())
            scratch.write(np.ascontiguousarray(values).data)
        self.rows = max((column.rows for column in self.columns.values()), default=0)
        self.schema = pa.schema(
            [(ROW, pa.int64())]
            + [(column.name, pa.from_numpy_dtype(column.dtype)) for column in self.columns.values()]
        )

    def windows(self, length: int) -> Iterator[range]:
        for start in range(0, self.rows, length):
            yield range(start, min(start + length, self.rows))

    def read(self, series: Series, window: range) -> Array:
        """Shorter than the window where the column ends inside it."""
        column = self.columns[series]
        size = column.dtype.itemsize
        self._scratch.seek(column.offset + window.start * size)
        held = max(0, min(window.stop, column.rows) - window.start)
        return np.frombuffer(self._scratch.read(held * size), column.dtype)

    def batches(self, cast: Callable[[Array], Array] = np.asarray) -> Iterator[pa.RecordBatch]:
        """`cast` may give a batch's column another type than the schema's."""
        for window in self.windows(_BATCH_ROWS):
            columns = [np.arange(window.start, window.stop)]
            columns += [self.read(series, window) for series in self.columns]
            arrays = [_to_arrow(cast(values), ~np.isnan(values), len(window)) for values in columns]
            yield pa.record_batch(arrays, names=self.schema.names)


@contextmanager
def tabulated(source: Run | list[Series], destination: Path) -> Iterator[Table]:
    """The scratch file is on the destination's disk, since /tmp may be memory."""
    is_stream = destination.exists() and (destination.is_symlink() or not destination.is_file())
    folder = None if is_stream else str(destination.parent)
    first = source.start_ns if isinstance(source, Run) else None
    with SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=folder) as scratch:
        yield Table(series_in([first, source]), scratch)


def series_in(value: object) -> Iterator[Series]:
    """Every series of a run or of a part of it, in the order of the fields."""
    if isinstance(value, Series):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from series_in(item)
    elif isinstance(value, Struct):
        yield from series_in(astuple(value))


# pyarrow's own conversions import pandas where it is installed, which takes half a second.


def from_arrow(column: pa.ChunkedArray) -> Array:
    """Null becomes NaN. Among integers it is only padding, and its value means nothing."""
    array = pa.concat_arrays(column.chunks) if column.num_chunks else pa.nulls(0, column.type)
    validity, data = array.buffers()
    values: Array = np.from_dlpack(pa.Array.from_buffers(array.type, len(array), [None, data]))
    if array.null_count and values.dtype.kind == "f":
        known = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
        return np.where(known[: len(array)], values, np.nan)
    return values


def _to_arrow(values: Array, known: Array, length: int) -> pa.Array:
    """What is not `known` becomes null, as does the padding."""
    if missing := length - len(values):
        values, known = np.pad(values, (0, missing)), np.pad(known, (0, missing))
    buffers = [pa.py_buffer(np.packbits(known, bitorder="little")), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), length, buffers)
