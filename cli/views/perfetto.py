"""`--perfetto`: packets as slices, in Perfetto's protobuf trace format.

A protobuf library builds one message a call, which is minutes for a million packets. But a varint
may be padded, so every packet of a track can have the same bytes but for its numbers, and numpy
writes those. The field numbers are those of perfetto_trace.proto.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from latprobe.cli.text import printable
from latprobe.host.files import WriteError, replacing
from latprobe.timeline.run import Run
from latprobe.timeline.series import Array
from latprobe.timeline.slices import Track, lanes, tracks, whole
from latprobe.timeline.table import ROW, Table, tabulated

_PACKET = 1  # Trace
_TIMESTAMP, _SEQUENCE, _EVENT, _DESCRIPTOR = 8, 10, 11, 60  # TracePacket
_ANNOTATION, _TYPE, _TRACK, _EVENT_NAME = 4, 9, 11, 23  # TrackEvent
_UUID, _TRACK_NAME, _PARENT, _MERGING = 1, 2, 5, 15  # TrackDescriptor
_ANNOTATION_VALUE, _ANNOTATION_NAME = 3, 10  # DebugAnnotation
_BEGIN, _END = 1, 2  # TrackEvent.Type
_BY_NAME = 1  # TrackDescriptor.SiblingMergeBehavior

_ROOT = 1
_ROWS_AT_ONCE = 1 << 14

Message = list[Array]  # pieces to lay side by side; each has a row of bytes a packet, or one row


def save(run: Run, path: Path) -> None:
    with replacing(path) as file:
        title = f"latprobe {run.command}" + (", emulated times" if run.machine.emulated else "")
        file.write(_descriptor(np.array([_ROOT]), title, []))
        unused = _ROOT + 1
        for track in tracks(run):
            # Slices on one track must nest. Perfetto draws sibling tracks of one name as one.
            uuids = unused + lanes(track.starts, track.ends)
            used = np.arange(unused, uuids.max() + 1)
            unused += len(used)
            family = _number(_PARENT, _ROOT) + _number(_MERGING, _BY_NAME)
            file.write(_descriptor(used, track.name, family))
            with tabulated([series for _, series in track.stages], path) as table:
                file.writelines(_slices(track, uuids, table))
        if unused == _ROOT + 1:
            raise WriteError(path, "the run holds no single packets or samples", "try --html")


def _slices(track: Track, uuids: Array, table: Table) -> Iterator[bytes]:
    is_single = len(track.stages) == 1  # then no slice for the packet is needed around it
    for window in table.windows(_ROWS_AT_ONCE):
        rows = np.arange(window.start, window.stop)
        lane, now = _number(_TRACK, uuids[rows]), track.starts[rows]
        start = end = _number(_TIMESTAMP, now)
        always = np.ones(len(rows), bool)
        row = _nested(_ANNOTATION, _text(_ANNOTATION_NAME, ROW) + _number(_ANNOTATION_VALUE, rows))
        events = []
        for name, series in track.stages:
            durations = table.read(series, window)
            label = _text(_EVENT_NAME, name) + (row if is_single else [])
            begin = _event(end, _BEGIN, lane + label)
            now = now + whole(durations)
            end = _number(_TIMESTAMP, now)
            events.append((begin + _event(end, _END, lane), ~np.isnan(durations)))
        if not is_single:
            begin = _event(start, _BEGIN, lane + _text(_EVENT_NAME, "packet") + row)
            events = [(begin, always), *events, (_event(end, _END, lane), always)]
        yield _those_that_happened(events, len(rows))


def _those_that_happened(events: list[tuple[Message, Array]], rows: int) -> bytes:
    """Each event comes with the rows in which it happened."""
    packets = _joined([piece for message, _ in events for piece in message], rows)
    happened = np.column_stack([mask for _, mask in events])
    if not happened.all():
        packets = packets[np.repeat(happened, [_width(message) for message, _ in events], axis=1)]
    return packets.tobytes()


def _descriptor(uuids: Array, name: str, family: Message) -> bytes:
    fields = _number(_UUID, uuids) + _text(_TRACK_NAME, name) + family
    return _joined(_nested(_PACKET, _nested(_DESCRIPTOR, fields)), len(uuids)).tobytes()


def _event(timestamp: Message, kind: int, fields: Message) -> Message:
    event = _nested(_EVENT, _number(_TYPE, kind) + fields)
    return _nested(_PACKET, timestamp + _number(_SEQUENCE, 1) + event)


def _number(field: int, values: Array | int) -> Message:
    return [_varints(field << 3), _varints(values)]


def _text(field: int, text: str) -> Message:
    return _nested(field, [np.frombuffer(printable(text).encode(), np.uint8)[None]])


def _nested(field: int, message: Message) -> Message:
    return [_varints(field << 3 | 2), _varints(_width(message)), *message]


def _width(message: Message) -> int:
    return sum(piece.shape[1] for piece in message)


def _varints(values: Array | int) -> Array:
    """Each padded to the length of the longest."""
    numbers = np.atleast_1d(values)
    shifts = np.arange(0, int(numbers.max()).bit_length() or 1, 7)
    # Transposed, since numpy is quick only along a long last axis.
    encoded: Array = (numbers >> shifts[:, None]).astype(np.uint8) | 0x80
    encoded[-1] &= 0x7F
    return encoded.T


def _joined(message: Message, rows: int) -> Array:
    """Copies of the first row, with the few bytes that differ written over them."""
    joined = np.repeat(np.hstack([piece[:1] for piece in message]), rows, axis=0)
    for at, column in enumerate(column for piece in message for column in piece.T):
        if len(column) > 1 and column.min() != column.max():
            joined[:, at] = column
    return joined
