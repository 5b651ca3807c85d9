"""A finished capture as the parts of a Run."""

from collections.abc import Collection
from copy import replace

from latprobe.host.machine import this_machine
from latprobe.timeline.assembly import Assembly
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import Path
from latprobe.timeline.run import Run
from latprobe.timeline.series import Series
from latprobe.timeline.stages import Packets, Probes, Timeline
from latprobe.tracer.analysis.slow import MAX_SLOW_PACKETS
from latprobe.tracer.capture.capture import Capture
from latprobe.tracer.capture.classes import PacketClass


def assemble_class(
    capture: Capture, packet_class: PacketClass, model: OverheadModel, prefix: str = ""
) -> Assembly:
    """`prefix` begins the names of the columns."""
    path = packet_class.path
    points = (capture.session.points | {"USER"}) & set(path.points)
    return Assembly(path, points, capture.batches[packet_class.name], model, prefix)


def count_packets(
    capture: Capture, packet_class: PacketClass, complete_count: int, visible_path: Path
) -> Packets:
    """Lost events belong to no class, so the first class reports them."""
    packets = packet_class.counters.summarize(
        complete_count, lambda point: packet_class.path.stage_within(visible_path, point)
    )
    return replace(packets, lost_events=capture.lost_count * (packet_class is capture.classes[0]))


def summarize_probes(capture: Capture, model: OverheadModel, points: Collection[str]) -> Probes:
    by_point = {p: round(model.get_hit_ns(p), 1) for p in points if p in model.weight_by_point}
    average_ns = sum(by_point.values()) / len(by_point) if by_point else model.average_ns
    finished_count = sum(each.counters.finished_count for each in capture.classes)
    return Probes(
        hits_per_packet=round(capture.hit_count / finished_count, 1) if finished_count else None,
        cost_ns=round(average_ns, 1),
        cost_error_ns=round(average_ns * model.relative_error, 1),
        basis=model.basis,
        reason=model.reason,
        calibration_packets=capture.calibration_count,
        boundary_costs_ns=by_point,
        hooks=capture.session.list_hooks(),
        backend=capture.session.backend.name,
    )


def list_notes(capture: Capture) -> list[str]:
    notes = []
    if not capture.session.has_function_probes:
        notes.append(
            "Only tracepoints were used, not fentry. Stages that they cannot separate are merged"
            " with +, and there are no function times."
        )
    if capture.slow and capture.slow.has_overflowed:
        notes.append(
            f"More than {MAX_SLOW_PACKETS:,} packets were that slow; the slowest are listed."
        )
    return notes


def build_run(command: str, capture: Capture, model: OverheadModel) -> tuple[Run, list[Assembly]]:
    """The first class fills the run's own keys, and each other one a timeline."""
    assemblies = [
        assemble_class(capture, each, model, f"{each.name}_" if index else "")
        for index, each in enumerate(capture.classes)
    ]
    main, *others = (
        Timeline(
            name=each.name,
            packets=count_packets(capture, each, assembly.complete, assembly.path),
            stages=assembly.stages(capture.warmup[each.name]),
            total=assembly.total(capture.warmup[each.name]),
        )
        for each, assembly in zip(capture.classes, assemblies, strict=True)
    )
    assert main.total
    first, start_ns = assemblies[0], capture.start_ns
    run = Run(
        command=command,
        machine=this_machine(),
        notes=list_notes(capture),
        packets=main.packets,
        probes=summarize_probes(capture, model, first.path.points),
        stages=main.stages,
        total=main.total,
        start_ns=Series(
            "start_ns", lambda: first.column(lambda b: (b.start_ns - start_ns).astype(float))
        ),
        timelines=[other for other in others if other.packets and other.packets.seen] or None,
        tail=first.tail(main.total, main.stages),
    )
    if capture.slow:
        parts = {c.name: a.parts() for c, a in zip(capture.classes, assemblies, strict=True)}
        run.slow = capture.slow.list_packets(parts, model, start_ns)
    return run, assemblies
