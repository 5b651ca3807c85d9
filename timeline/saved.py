"""A run as one Parquet file: the series as columns, all else as JSON in the footer."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import Struct, field

from latprobe.host.errors import LatprobeError
from latprobe.host.files import replacing
from latprobe.timeline.run import Run
from latprobe.timeline.series import Array, Distribution, Series, Stats
from latprobe.timeline.table import ROW, Table, from_arrow, tabulated

VERSION = 1
MAGIC = b"PAR1"

_HOW_TO_SAVE = "save one with -o FILE on a measuring command"
_COPY_AGAIN = "copy it again, as a binary file, from where it was saved"


class _Entry(Struct, frozen=True):
    """Stands for a series in the footer. With the statistics here, a report reads no rows."""

    column: str = field(name="column")
    error_ns: float = field(name="error_ns")
    stats: Stats | None = field(name="stats")
    rows: int | None = field(name="rows", default=None)
    # With `counts`, where only a distribution was kept
    values: list[float] | None = field(name="values", default=None)
    counts: list[int] | None = field(name="counts", default=None)


def save(run: Run, path: Path) -> None:
    with replacing(path) as file, tabulated(run, path) as table:
        described = msgspec.to_builtins(run, enc_hook=partial(_describe, run, table))
        footer = json.dumps(described, separators=(",", ":")).encode()
        writer = pq.ParquetWriter(
            file,
            table.schema,
            compression="zstd",
            use_dictionary=[c.name for s, c in table.columns.items() if s is not run.start_ns],
            column_encoding={ROW: "DELTA_BINARY_PACKED"},
            write_page_checksum=True,
            store_schema=False,
        )
        with writer:
            for batch in table.batches():
                writer.write_batch(batch)
            writer.add_key_value_metadata(
                {
                    "latprobe.version": str(VERSION),
                    "latprobe.run": footer,
                    "latprobe.crc32": str(zlib.crc32(footer)),
                }
            )


def load(path: Path, name: str | None = None) -> Run:
    """Reads the footer now, and each column when its rows are asked for. Errors call it `name`."""
    _check_kind(path)
    name = name or str(path)
    with _reading(name):
        file = pq.ParquetFile(pa.OSFile(bytes(path)), page_checksum_verification=True)
        keys = file.metadata.metadata or {}
        if b"latprobe.version" not in keys:
            raise LatprobeError(f"{name} is a Parquet file, but not a saved run", _HOW_TO_SAVE)
        if (version := int(keys[b"latprobe.version"])) > VERSION:
            raise LatprobeError(
                f"{name} has format version {version}, newer than this latprobe's {VERSION}",
                "upgrade latprobe",
            )
        footer = keys[b"latprobe.run"]
        if zlib.crc32(footer) != int(keys[b"latprobe.crc32"]):
            raise ValueError("its description fails its checksum")
        restorer = _Restorer(name, file)
        run = msgspec.convert(json.loads(footer), Run, dec_hook=restorer.series)
        if restorer.rows != file.metadata.num_rows:
            raise LatprobeError(
                f"{name} was saved with {restorer.rows:,} rows and has {file.metadata.num_rows:,}",
                "use the file as latprobe wrote it",
            )
        return run


def _describe(run: Run, table: Table, value: Any) -> Any:
    if not isinstance(value, Series):
        return value.item()  # a numpy scalar
    stats = None if value is run.start_ns else value.stats
    if column := table.columns.get(value):
        return _Entry(column.name, value.error_ns, stats, column.rows)
    values, counts = value.distribution.values.tolist(), value.distribution.counts.tolist()
    return _Entry(value.column, value.error_ns, stats, values=values, counts=counts)


class _Restorer:
    def __init__(self, name: str, file: pq.ParquetFile) -> None:
        self._name = name
        self._file = file
        self._restored: dict[str, Series] = {}  # one series may stand in several places
        # Other programs add this key when they write a table back, perhaps with other values.
        self._is_original = b"ARROW:schema" not in file.metadata.metadata
        self.rows = 0

    def series(self, _: type, described: Any) -> Series:
        entry = msgspec.convert(described, _Entry)
        if entry.rows is None:
            kept = Distribution(np.array(entry.values, float), np.array(entry.counts, np.int64))
            series = Series(entry.column, kept, entry.error_ns)
        else:
            self.rows = max(self.rows, entry.rows)
            read = partial(self._read, entry.column, entry.rows)
            series = Series(entry.column, read, entry.error_ns)
            series = self._restored.setdefault(entry.column, series)
        if entry.stats and self._is_original:
            series.stats = entry.stats
        return series

    def _read(self, column: str, rows: int) -> Array:
        with _reading(self._name):
            return from_arrow(self._file.read([column], use_threads=False).column(column))[:rows]


def _check_kind(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise LatprobeError(f"{path} is a folder, pipe or device", "name a saved run's file")
    with path.open("rb") as file:
        start = file.read(len(MAGIC))
    if start != MAGIC:
        raise LatprobeError(f"{path} is {'not a saved run' if start else 'empty'}", _HOW_TO_SAVE)


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, KeyError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise LatprobeError(f"{name} is truncated or damaged: {cause}", _COPY_AGAIN) from None
