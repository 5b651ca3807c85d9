"""Histograms of each packet class, whole and by queue, CPU or flow."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal

import numpy as np

from latprobe.timeline.batch import Batch
from latprobe.timeline.histograms import Histograms, parts_of, stage_times
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.series import Array
from latprobe.timeline.stages import Timeline
from latprobe.tracer.capture import headers
from latprobe.tracer.capture.classes import PacketClass

Grouping = Literal["queue", "cpu", "flow"]

MAX_GROUPS = 64  # of each class; later ones share the group "other"


class GroupedHistograms:
    def __init__(
        self,
        classes: Sequence[PacketClass],
        points: Collection[str],
        model: OverheadModel,
        grouping: Grouping | None,
    ) -> None:
        """`points` are those that have a timestamp on this kernel."""
        self.model = model
        self.paths = {each.name: each.path.seen_through(points) for each in classes}
        self.by_class = {name: Histograms(name, path) for name, path in self.paths.items()}
        self._grouping = grouping
        self._groups: dict[str, dict[bytes, Histograms]] = {name: {} for name in self.paths}
        self._last_shown: dict[str, Histograms] = {}

    @property
    def packet_count(self) -> int:
        return sum(histograms.packets for histograms in self.by_class.values())

    def add_batch(self, packet_class: PacketClass, batch: Batch, rows: Array) -> None:
        name, path = packet_class.name, self.paths[packet_class.name]
        last_point = next(mark.point for mark in reversed(path.marks) if not mark.optional)
        complete = np.flatnonzero(batch.get_complete_mask([last_point]))
        times = stage_times(batch, parts_of(path), self.model)
        self.by_class[name].add(times, complete)
        if self._grouping and len(complete):
            keys = self._compute_keys(batch, rows)[complete]
            for histograms, members in self._split_by_key(name, keys):
                histograms.add(times, complete[members])

    def build_group_timelines(self) -> list[Timeline]:
        return [group.timeline(self.model, None) for group in self._list_groups()]

    def build_interval_timelines(self) -> list[Timeline]:
        """Return timelines of the packets since the last call."""
        timelines = []
        for histograms in (*self.by_class.values(), *self._list_groups()):
            recent = histograms.since(self._last_shown.get(histograms.name))
            self._last_shown[histograms.name] = histograms.since(None)
            if recent.packets:
                timelines.append(recent.timeline(self.model, None))
        return timelines

    def _list_groups(self) -> list[Histograms]:
        groups = (group for of_class in self._groups.values() for group in of_class.values())
        return sorted(groups, key=lambda group: -group.packets)

    def _compute_keys(self, batch: Batch, rows: Array) -> Array:
        if self._grouping == "flow":
            return headers.get_flows(rows).view(np.dtype((np.void, headers.FLOW.itemsize)))
        return np.asarray(rows["queue"] if self._grouping == "queue" else batch.cpu, np.uint16)

    def _split_by_key(self, class_name: str, keys: Array) -> Iterator[tuple[Histograms, Array]]:
        """Yield each group's histograms and rows. The busiest new keys get the remaining room."""
        groups, path = self._groups[class_name], self.paths[class_name]
        unique, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        has_group = np.isin(unique, np.frombuffer(b"".join(groups), unique.dtype))
        free_count = MAX_GROUPS - len(groups.keys() - {b""})
        new = np.flatnonzero(~has_group)
        has_group[new[np.argsort(-counts[new], kind="stable")[:free_count]]] = True
        for index in np.flatnonzero(has_group):
            key = unique[index : index + 1]
            if key.tobytes() not in groups:
                label = f"{self._grouping} {key[0]}"
                if self._grouping == "flow":
                    label = headers.format_flow(key.view(headers.FLOW)[0])
                groups[key.tobytes()] = Histograms(f"{class_name} {label}", path)
            yield groups[key.tobytes()], inverse == index
        if not has_group.all():
            if b"" not in groups:
                groups[b""] = Histograms(f"{class_name} other", path)
            yield groups[b""], ~has_group[inverse]
