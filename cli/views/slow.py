"""The tail: which stages make it, and the slowest packets with their causes."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding

from latprobe.cli.text import duration, short_name
from latprobe.cli.views.layout import heading, plain, remark
from latprobe.timeline.run import Run
from latprobe.timeline.stages import SlowPacket

_MOST_SHOWN = 20
_NOTABLE_SHARE = 0.05


def render(run: Run) -> Iterator[RenderableType]:
    yield heading("The tail")
    tails = [(None, run.tail)] + [(t.name, t.tail) for t in run.timelines or () if t.packets]
    for name, tail in tails:
        if tail and (growth := sum(tail.values())) > 0:
            ranked = sorted(tail.items(), key=lambda item: -item[1])
            parts = [
                f"{short_name(n)} +{duration(ns)}"
                for n, ns in ranked
                if ns >= _NOTABLE_SHARE * growth
            ]
            yield _line(f"p99 over p50{f', {name}' if name else ''}: {', '.join(parts)}", 2)
    slow = run.slow or []
    for packet in slow[:_MOST_SHOWN]:
        yield from _packet(packet)
    if len(slow) > _MOST_SHOWN:
        yield remark(f"{len(slow) - _MOST_SHOWN:,} more are in --json and in a saved run.")


def _packet(packet: SlowPacket) -> Iterator[RenderableType]:
    where = f"{packet.path}, at {packet.time_ns / 1e9:.3f} s on CPU {packet.cpu}"
    yield _line(f"{duration(packet.total_ns)}: {', '.join(filter(None, [where, packet.flow]))}", 2)
    yield _line(
        ", ".join(f"{short_name(name)} {duration(ns)}" for name, ns in packet.stages.items()),
        4,
        "dim",
    )
    for cause in packet.causes[:3]:
        yield _line(f"{short_name(cause.stage)}: {cause.detail} ({duration(cause.ns)})", 4)
    if not packet.causes:
        yield _line("the kernel shows no cause", 4)


def _line(text: str, indent: int, style: str = "") -> RenderableType:
    return Padding(plain(text, style), (0, 0, 0, indent), expand=False)
