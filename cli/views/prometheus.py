"""A running `watch` as Prometheus metrics, in a text file or on a loopback port."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from prometheus_client import CollectorRegistry, Metric, generate_latest, start_http_server
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from latprobe.cli.text import printable
from latprobe.host.errors import LatprobeError
from latprobe.host.files import WriteError, check_destination, replacing
from latprobe.timeline.run import Run

_BUCKETS_NS = np.array([step * 10**power for power in range(2, 9) for step in (1, 2, 5)])


class _Latest(Collector):
    """The server's thread reads a finished list, and never the histograms that are growing."""

    def __init__(self) -> None:
        self.metrics: list[Metric] = []

    def collect(self) -> Iterable[Metric]:
        return self.metrics


class Exporter:
    """A failed write of `path` does not end the run: the next export tries again."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._latest = _Latest()
        self.registry = CollectorRegistry()
        self.registry.register(self._latest)
        self._failure_count = 0
        self._last_error = ""
        self._is_stale = False

    def export(self, run: Run) -> None:
        self._latest.metrics = metrics(run)
        if not self._path:
            return
        try:
            with replacing(self._path) as file:
                file.write(generate_latest(self.registry))
        except WriteError as error:
            # On a terminal, the live screen shows the note.
            if not self._is_stale and not sys.stderr.isatty():
                print(printable(f"latprobe: {error.cause}; the run continues"), file=sys.stderr)
            self._failure_count += 1
            self._last_error, self._is_stale = error.cause, True
        else:
            self._is_stale = False

    def get_notes(self) -> list[str]:
        if not self._failure_count:
            return []
        state = "is out of date" if self._is_stale else "is up to date again"
        return [
            f"The Prometheus file {state}; {self._failure_count:,} of its updates failed:"
            f" {self._last_error}."
        ]


@contextmanager
def open_exporter(path: Path | None, port: int | None) -> Iterator[Exporter]:
    exporter = Exporter(path)
    if path:
        check_destination(path)
    with ExitStack() as stack:
        if port:
            try:
                server, _ = start_http_server(port, "127.0.0.1", exporter.registry)
            except OSError as error:
                cause = f"cannot listen on 127.0.0.1 port {port}: {error.strerror}"
                raise LatprobeError(cause, "choose another --listen port") from None
            stack.callback(server.socket.close)
        yield exporter


def metrics(run: Run) -> list[Metric]:
    interface = printable(str(run.settings["interface"]))
    times = HistogramMetricFamily(
        "latprobe_stage_seconds",
        "Time in each stage, with the probes' cost taken out.",
        labels=["interface", "path", "group", "stage"],
    )
    packets = CounterMetricFamily(
        "latprobe_packets", "Packets, by what became of them.", labels=["interface", "path", "fate"]
    )
    lost = CounterMetricFamily(
        "latprobe_lost_events", "Records that could not be kept.", labels=["interface"]
    )
    lost.add_metric([interface], run.packets.lost_events if run.packets else 0)
    for timeline in run.timelines or ():
        path, _, group = printable(timeline.name).partition(" ")
        for fate in ("complete", "incomplete", "dropped") if timeline.packets else ():
            packets.add_metric([interface, path, fate], getattr(timeline.packets, fate))
        for stage in (*timeline.stages, timeline.total):
            if stage and stage.ns and (stats := stage.ns.stats):
                values, counts = stage.ns.distribution.values, stage.ns.distribution.counts
                below = [int(counts[values <= bound].sum()) for bound in _BUCKETS_NS]
                bounds = [f"{bound / 1e9:g}" for bound in _BUCKETS_NS]
                buckets = [*zip(bounds, below, strict=True), ("+Inf", stats.n)]
                labels = [interface, path, group, stage.name]
                times.add_metric(labels, buckets, float((values * counts).sum()) / 1e9)
    return [times, packets, lost]
