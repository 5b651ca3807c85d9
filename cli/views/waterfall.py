"""Stages in path order, each bar starting where the one before ends."""

from collections.abc import Iterator, Sequence
from copy import replace

from rich.console import RenderableType
from rich.text import Text

from latprobe.cli.text import duration, number, short_name
from latprobe.cli.views.layout import bar, console, heading, plain, remark, table
from latprobe.timeline.run import Run
from latprobe.timeline.series import Stats
from latprobe.timeline.stages import Packets, Stage, Timeline

_HEADERS = ("stage", "p50 ns", "+-", "cycles", "share", "p99", "max")
_NAME_WIDTH = 21
_NOTABLE_WARMUP = 1.2
_SUMS = ("total", "call", "without_dma", "enqueue_to_descriptor", "stack_without_driver")
_MAIN_NAMES = {"tx": "sent", "rx": "received"}


def render(run: Run) -> Iterator[RenderableType]:
    if run.command == "watch":
        yield from directions(run)
        yield from _correction(run)
        return
    if run.stages:
        pings = run.command == "route" and "to" in run.settings
        name = "requests" if pings else _MAIN_NAMES.get(run.command, "packets")
        main = Timeline(name=name, packets=run.packets, stages=run.stages, total=run.total)
        sums = [stage for stage in (*(run.subtotals or ()), run.call) if stage]
        yield from timeline_section(main, run.machine.tsc_hz, sums)
        yield from _correction(run)
    for timeline in run.timelines or ():
        if run.command == "route":
            yield from _in_brief(timeline)
        else:
            yield from timeline_section(timeline, run.machine.tsc_hz)


def directions(run: Run, remarks: bool = True) -> Iterator[RenderableType]:
    """A watch's directions and groups, without the stages that no packet passed."""
    busy = [t for t in run.timelines or () if _total(t) or (t.packets and t.packets.seen)]
    if not busy:
        yield heading("No packets")
    for timeline in busy:
        if " " not in timeline.name:
            passed = replace(timeline, stages=[s for s in timeline.stages if s.stats])
            yield from timeline_section(passed, run.machine.tsc_hz, remarks=remarks)
    rows = [
        [t.name, *map(number, (s.n, s.p50, s.p99, s.max)), short_name(_longest(t.stages))]
        for t in busy
        if " " in t.name and (s := _total(t))
    ]
    if rows:
        yield heading(f"By {run.settings['by']}")
        yield table(["group", "packets", "p50 ns", "p99", "max", "<longest"], rows)


def _longest(stages: Sequence[Stage]) -> str:
    return max(stages, key=lambda stage: s.n * s.mean if (s := stage.stats) else 0).name


def timeline_section(
    timeline: Timeline, tsc_hz: int | None, sums: Sequence[Stage] = (), remarks: bool = True
) -> Iterator[RenderableType]:
    yield heading(_title(timeline))
    timed = [stage for stage in timeline.stages if stage.stats]
    sums = [stage for stage in (timeline.total, *sums) if stage and stage.stats]
    if timed:
        yield _waterfall(timeline.stages, sums, tsc_hz)
    yield from render_losses(timeline.packets)
    if timed and remarks:
        yield from _remarks([*timeline.stages, *sums])


def render_losses(packets: Packets | None) -> Iterator[RenderableType]:
    """A line for each reason why packets are not in the statistics."""
    for drop in packets.drops if packets else ():
        yield plain(f"  {drop.count:,} dropped in {drop.place}: {drop.reason}", "yellow")
    for each in packets.incomplete_reasons if packets else ():
        wait = f"; the oldest had waited {duration(each.max_wait_ns)}" * bool(each.max_wait_ns)
        yield plain(f"  {each.count:,} incomplete: {each.reason}{wait}", "yellow")


def _total(timeline: Timeline) -> Stats | None:
    return timeline.total.stats if timeline.total else None


def _title(timeline: Timeline) -> str:
    name, packets = timeline.name[:1].upper() + timeline.name[1:], timeline.packets
    if packets is None:
        return f"{name}: {stats.n:,} packets" if (stats := _total(timeline)) else name
    others = {"incomplete": packets.incomplete, "dropped": packets.dropped}
    listed = "".join(f", {count:,} {name}" for name, count in others.items() if count)
    return f"{name}: {packets.complete:,} of {packets.seen:,} complete{listed}"


def _waterfall(
    stages: Sequence[Stage], sums: Sequence[Stage], tsc_hz: int | None
) -> RenderableType:
    # A stage that few packets pass counts for little in the typical packet.
    most = max(stats.n for stage in stages if (stats := stage.stats))
    typical = [s.p50 if (s := stage.stats) and 2 * s.n > most else 0 for stage in stages]
    whole = sum(typical) or 1
    rows = [_cells(s, tsc_hz, ns / whole) for s, ns in zip(stages, typical, strict=True)]
    rows += [_cells(stage, tsc_hz, None) for stage in sums]
    headers = list(_HEADERS)
    if _spare_width([headers, *rows]) < 0:  # as with milliseconds; a name must not be cut up
        for row in (headers, *rows):
            del row[_HEADERS.index("cycles")]
    room = min(_spare_width([headers, *rows]) - 2, 40)
    bars = [bar(ns / whole, room, sum(typical[:at]) / whole) for at, ns in enumerate(typical)]

    lines: list[list[str | Text]] = []
    for at, (name, *figures) in enumerate(rows):
        style = "bold" if at == len(stages) else ""
        label = Text("\n").join(plain(part, style) for part in _folded(name))
        drawn = [bars[at] if at < len(bars) else Text()] if room >= 4 else []
        lines.append([label, *(plain(figure, style) for figure in figures), *drawn])
    return table([*headers, *(["<"] if room >= 4 else [])], lines)


def _spare_width(rows: Sequence[Sequence[str]]) -> int:
    name, *figures = (max(map(len, column)) for column in zip(*rows, strict=True))
    return console().width - min(name, _NAME_WIDTH) - sum(figures) - 2 * len(rows[0])


def _folded(name: str) -> list[str]:
    """A joined name, broken at its plus signs."""
    first, *parts = name.split("+")
    lines = [first]
    for part in parts:
        if len(lines[-1]) + 1 + len(part) <= _NAME_WIDTH:
            lines[-1] += f"+{part}"
        else:
            lines.append(f" +{part}")
    return lines


def _cells(stage: Stage, tsc_hz: int | None, share: float | None) -> list[str]:
    stats = stage.stats
    if stats is None:
        return [stage.name, *"-" * (len(_HEADERS) - 1)]
    mark = "" if stage.basis == "measured" else "~"
    error = (stats.p50_high - stats.p50_low) / 2
    return [
        stage.name,
        f"<{number(stage.floor_ns)}" if stage.below_floor else mark + number(stats.p50),
        number(None if mark and not error else error),  # one value for all shows no error
        number(stats.p50 * tsc_hz / 1e9 if tsc_hz and not stage.below_floor else None),
        "" if share is None else f"{share:.0%}",
        number(stats.p99),
        number(stats.max),
    ]


def _remarks(stages: Sequence[Stage]) -> Iterator[RenderableType]:
    by_text: dict[str, list[str]] = {}
    for stage in stages:
        for text in _about(stage):
            by_text.setdefault(text, []).append(stage.name)
    for text, names in by_text.items():
        yield remark(f"{', '.join(map(short_name, names))}: {text}")
    interrupted = [
        f"{short_name(stage.name)} {stats.n:,} (p50 {duration(stats.p50)})"
        for stage in stages
        if stage.interrupted_ns
        and (stats := stage.interrupted_ns.stats)
        and stage.name not in _SUMS
    ]
    if interrupted:
        yield remark(f"Packets that interrupts or other tasks held up: {', '.join(interrupted)}")


def _about(stage: Stage) -> Iterator[str]:
    stats = stage.stats
    if stage.basis != "measured":
        yield f"{stage.basis}; {stage.reason}"
    if stage.below_floor:
        yield "below the noise floor"
    if stage.note:
        yield stage.note
    if stage.peaks and stage.name not in _SUMS[1:]:
        peaks = (f"{duration(peak.at_ns)} ({peak.share:.0%})" for peak in stage.peaks[:3])
        yield f"also peaks at {', '.join(peaks)}"
    if stats and stage.warmup:
        slower = stage.warmup.p50_ns > _NOTABLE_WARMUP * stats.p50 + (stage.floor_ns or 0)
        if stage.name == "total" or (slower and stage.name not in _SUMS):
            first = stage.warmup
            yield f"p50 of the first {first.packets:,} (warm-up): {duration(first.p50_ns)}"


def _correction(run: Run) -> Iterator[RenderableType]:
    probes = run.probes
    if probes is None or probes.cost_ns is None:
        return
    how = "measured in place" if probes.basis == "measured" else f"{probes.basis}: {probes.reason}"
    raw = run.total.raw_ns.stats if run.total and run.total.raw_ns else None
    hits = (
        f"{probes.hits_per_packet:g} probe hits a packet"
        if probes.hits_per_packet
        else "probe hits"
    )
    yield remark(
        f"Times are measured unless marked ~. Taken out: {hits}"
        f" at {duration(probes.cost_ns)} ({how})."
        + (f" Raw total: {duration(raw.p50)}." if raw else "")
    )


def _in_brief(timeline: Timeline) -> Iterator[RenderableType]:
    figures = [
        f"{short_name(stage.name)} {number(stats.p50)}"
        for stage in (*timeline.stages, timeline.total)
        if stage and (stats := stage.stats)
    ]
    yield heading(_title(timeline))
    if figures:
        yield remark(f"p50 ns: {', '.join(figures)}")
    yield from render_losses(timeline.packets)
