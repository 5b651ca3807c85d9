"""Takes finished packets from the correlator, and files each under the block that it began in."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from latprobe.timeline.batch import DOORBELL, Batch
from latprobe.timeline.calibration import Calibration, ProbeSet
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import Path
from latprobe.timeline.series import Array
from latprobe.timeline.stages import Drop
from latprobe.timeline.timestamps import PointTimestamps, slice_timestamps
from latprobe.tracer.analysis.slow import SlowPackets
from latprobe.tracer.capture.classes import PacketClass
from latprobe.tracer.capture.rows import (
    get_entry_ns,
    get_timestamps,
    has_flag,
    has_status,
    select_rows,
)
from latprobe.tracer.capture.session import ProbeSession

BatchSink = Callable[[PacketClass, Batch, Array], None]

_MAX_SAMPLES_PER_BLOCK = 1500
_MAX_SAMPLED_BATCHES = 256
_MAX_CALL_TIMES = 1 << 17


class BlockKind(Enum):
    TIMED = auto()
    CALIBRATION = auto()
    WARMUP = auto()
    FUNCTIONS = auto()
    DISCARD = auto()


@dataclass
class _Block:
    start_ns: int
    kind: BlockKind
    probe_set: ProbeSet = ProbeSet.ALL
    round_index: int = 0
    sample_count: int = 0


def compute_median_gap_ns(times_ns: Iterable[Array]) -> float:
    """Return the median time between neighbours; 0 if there are not two."""
    gaps = np.diff(np.sort(np.concatenate([np.empty(0, int), *times_ns])))
    return float(np.median(gaps)) if len(gaps) else 0


class Capture:
    """The packets of one measurement. Probe overhead is measured on the first class."""

    def __init__(
        self,
        session: ProbeSession,
        classes: Sequence[PacketClass],
        slow: SlowPackets | None = None,
        sink: BatchSink | None = None,
        limit: int | None = None,
    ) -> None:
        """`sink` takes timed packets in place of `batches`. `limit` is for the first class."""
        self.session = session
        self.classes = classes
        self.slow = slow
        self.start_ns = time.monotonic_ns()
        self.batches: dict[str, list[Batch]] = defaultdict(list)
        self.warmup: dict[str, list[Batch]] = defaultdict(list)
        self.hit_count = 0.0
        self.lost_count = 0  # events and packets, in timed blocks
        self.calibration = Calibration()
        self.model: OverheadModel | None = None
        self.untraced_calls: list[Array] = []  # the sender's own timing, with nothing attached
        # These are of the first class.
        self.samples: dict[BlockKind, list[PointTimestamps]] = defaultdict(list)
        self.seen_count = 0
        self.calibration_count = 0
        self.is_handed_over = False  # a virtual device gives the packets to its peer
        self._sink = sink
        self._limit = limit
        self._blocks = [_Block(0, BlockKind.DISCARD)]
        self._loss_count = session.count_losses()
        self._call_times_ns = np.empty(0, np.int64)

    @property
    def is_full(self) -> bool:
        return self._limit is not None and self.classes[0].counters.finished_count >= self._limit

    def list_drops(self) -> list[Drop]:
        """Return the first class's drops so far, by the point that each packet last passed."""
        return self.classes[0].counters.summarize(0, str).drops

    def compute_gap_ns(self) -> float:
        """Return the median time between timed packets of the first class."""
        batches = self.batches[self.classes[0].name][:_MAX_SAMPLED_BATCHES]
        return compute_median_gap_ns(batch.start_ns for batch in batches)

    def begin_block(
        self, kind: BlockKind, probe_set: ProbeSet = ProbeSet.ALL, round_index: int = 0
    ) -> None:
        """Say what the packets from now on are for."""
        now_ns = time.monotonic_ns()
        if BlockKind.TIMED in (kind, self._blocks[-1].kind):
            self.session.drain()
            self.update_lost_count()
        self._blocks.append(_Block(now_ns, kind, probe_set, round_index))

    def update_lost_count(self) -> None:
        previous, self._loss_count = self._loss_count, self.session.count_losses()
        if self._blocks[-1].kind is BlockKind.TIMED:
            self.lost_count += self._loss_count - previous

    def count_in_flight(self) -> int:
        """Return how many packets of the last timed block have not ended."""
        ends_ns = [block.start_ns for block in self._blocks[1:]] + [time.monotonic_ns()]
        for block, end_ns in zip(reversed(self._blocks), reversed(ends_ns), strict=True):
            if block.kind is BlockKind.TIMED:
                return self.session.correlator.count_in_flight(block.start_ns, end_ns)
        return 0

    def add_call_times(self, times_ns: Array) -> None:
        """Note the clock before each of the sender's calls. Older ones stay for queued packets."""
        self._call_times_ns = np.concatenate([self._call_times_ns[-_MAX_CALL_TIMES:], times_ns])

    def collect(self, flush: bool = False) -> None:
        """File the packets that have ended; with `flush`, also those that are still in flight."""
        self.session.drain()
        self._take_rows()
        if flush:
            self.session.flush()
            self._take_rows()

    def _take_rows(self) -> None:
        for rows in self.session.correlator.take_rows():
            entry_ns = get_entry_ns(rows)
            if (entry_ns[1:] < entry_ns[:-1]).any():
                order = np.argsort(entry_ns, kind="stable")
                rows, entry_ns = select_rows(rows, order), entry_ns[order]
            starts_ns = [block.start_ns for block in self._blocks]
            bounds = np.searchsorted(entry_ns, [*starts_ns, np.iinfo(np.int64).max])
            for index in np.flatnonzero(np.diff(bounds)):
                block, block_rows = self._blocks[index], rows[bounds[index] : bounds[index + 1]]
                for packet_class in self.classes if block.kind is not BlockKind.DISCARD else ():
                    if (selected := packet_class.select(block_rows)).any():
                        self._file_rows(packet_class, block, select_rows(block_rows, selected))

    def _file_rows(self, packet_class: PacketClass, block: _Block, rows: Array) -> None:
        is_first_class = packet_class is self.classes[0]
        if block.kind is BlockKind.TIMED:
            if self._limit is not None and is_first_class:
                is_finished = has_status(rows, "COMPLETE")
                earlier_counts = np.cumsum(is_finished) - is_finished
                remaining_count = self._limit - packet_class.counters.finished_count
                rows = rows[: np.searchsorted(earlier_counts, remaining_count)]
            self.seen_count += len(rows) * is_first_class
            packet_class.counters.add_rows(rows)
        if block.kind is not BlockKind.CALIBRATION:
            rows = select_rows(rows, has_status(rows, "COMPLETE"))
        elif is_first_class:
            self.calibration_count += len(rows)
        if not len(rows):
            return

        timestamps = self._get_path_timestamps(packet_class.path, rows)
        if is_first_class and not self._sink:
            self._add_samples(block, rows, timestamps)
        if block.kind is BlockKind.WARMUP:
            self.warmup[packet_class.name].append(
                Batch.from_timestamps(packet_class.path, timestamps)
            )
        elif block.kind is BlockKind.TIMED:
            self._add_timed(packet_class, rows, timestamps)

    def _add_samples(self, block: _Block, rows: Array, timestamps: PointTimestamps) -> None:
        if block.kind in (BlockKind.TIMED, BlockKind.CALIBRATION):
            self.calibration.add_block(block.probe_set, block.round_index, timestamps)
        elif block.sample_count < _MAX_SAMPLES_PER_BLOCK:
            count = min(len(rows), _MAX_SAMPLES_PER_BLOCK - block.sample_count)
            self.samples[block.kind].append(slice_timestamps(timestamps, np.arange(count)))
            block.sample_count += count
            self.is_handed_over |= bool(has_flag(rows, "HANDED_OVER").mean() > 0.5)

    def _add_timed(
        self, packet_class: PacketClass, rows: Array, timestamps: PointTimestamps
    ) -> None:
        batch = Batch.from_timestamps(packet_class.path, timestamps)
        if self.slow:
            self.slow.add_candidates(packet_class.name, packet_class.path, rows, timestamps, batch)
        self.hit_count += batch.count_hits()
        if self._sink:
            self._sink(packet_class, batch, rows)
        else:
            self.batches[packet_class.name].append(batch)

    def _get_path_timestamps(self, path: Path, rows: Array) -> PointTimestamps:
        points = [*path.points, *["RETURNED"] * ("CALL" in path.points)]
        timestamps = get_timestamps(rows, points + [DOORBELL] * self.session.logs_doorbells)
        if "READING" in path.points:
            # The last probe is inside the kernel; the reader has the packet once it is out again.
            returned = timestamps["RETURNED"]
            timestamps["RETURNED"] = returned.shift(self.session.kernel_exit_ns)
        if "USER" in path.points and len(self._call_times_ns):
            entry = timestamps["CALL"]
            latest = np.searchsorted(self._call_times_ns, entry.ns) - 1
            timestamps["USER"] = entry.derive_earlier(self._call_times_ns[latest] * (latest >= 0))
        return timestamps
