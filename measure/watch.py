"""`watch`: an interface's received, sent and forwarded traffic, for any length of time."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from copy import replace

import numpy as np

from latprobe.host.errors import LatprobeError
from latprobe.host.interface_tracker import track_interface
from latprobe.host.interfaces import find_interface
from latprobe.host.machine import this_machine
from latprobe.host.native import libc
from latprobe.measure import runner
from latprobe.measure.config import ExternalTraffic, record_settings
from latprobe.measure.ports import build_host_view, is_forwarding, open_namespace, resolve_port
from latprobe.measure.xdp import XdpChoice, choose_xdp
from latprobe.timeline.paths import FORWARDED, RECEIVED, SENT
from latprobe.timeline.run import Run
from latprobe.tracer.capture import classes, results
from latprobe.tracer.capture.capture import Capture
from latprobe.tracer.capture.counters import PacketCounters
from latprobe.tracer.capture.grouping import GroupedHistograms, Grouping
from latprobe.tracer.capture.overload import OverloadSampler
from latprobe.tracer.capture.session import Device, open_session

Refresh = Callable[[Run, Run], None]  # takes the run so far, and its latest interval

_MAINTENANCE_INTERVAL_S = 1


def watch_interface(
    name: str,
    traffic: ExternalTraffic,
    grouping: Grouping | None,
    interval_s: float,
    refresh: Refresh | None,
) -> Run:
    packet_filter = traffic.packet_filter
    with ExitStack() as stack:
        namespace = open_namespace(packet_filter, stack)
        interface = find_interface(name, namespace)
        interface.require_up()
        tracker = stack.enter_context(track_interface(namespace, name))
        xdp = choose_xdp(interface, None)
        config = runner.build_capture_config(
            packet_filter,
            sends=True,
            reads=True,
            forwards=not traffic.has_processes,
            is_external=True,
            follows_processes=traffic.has_processes,
            logs_headers=True,
            xdp=xdp.config,
        )
        session = stack.enter_context(open_session(config))
        # What other ports receive is followed only if it could leave by this one.
        forwards = config.forwards and is_forwarding(namespace, interface)
        other_ports = [[Device(namespace.inode)]] * forwards
        host = build_host_view(namespace, [interface], forwards)

        def select_interface() -> None:
            port = resolve_port(namespace, find_interface(name, namespace))
            session.select_ports(port, *other_ports, confirms_input=bool(host.accepted_inputs))
            session.set_sample_interval(sampler.interval)

        sampler = OverloadSampler(session, packet_filter.sample)
        select_interface()
        directions = _build_classes(host, xdp, traffic.has_processes)
        model = session.get_reference_model()
        histograms = GroupedHistograms(directions, session.points, model, grouping)
        capture = runner.create_capture(session, directions, packet_filter, histograms.add_batch)

        def build_run_so_far() -> Run:
            run = _build_watch_run(capture, histograms, xdp)
            run.notes += tracker.get_notes() + sampler.list_notes()
            record_settings(run, packet_filter, interface=name, by=grouping, xdp=xdp.description)
            return run

        _fill_numpy_cache()
        with runner.observe_external(capture, traffic) as (poll_capture, _):
            refresh_s = maintenance_s = time.monotonic()
            while poll_capture() and histograms.packet_count < (traffic.count or math.inf):
                if tracker.poll_new_index():
                    with suppress(LatprobeError):  # it may be gone again
                        select_interface()
                if refresh and time.monotonic() >= refresh_s:
                    refresh_s = time.monotonic() + interval_s
                    run = build_run_so_far()
                    refresh(run, replace(run, timelines=histograms.build_interval_timelines()))
                if time.monotonic() >= maintenance_s:
                    maintenance_s = time.monotonic() + _MAINTENANCE_INTERVAL_S
                    sampler.check_losses()
                    libc().malloc_trim(0)  # or the heap keeps its size after a burst
        run = build_run_so_far()
    if refresh:
        refresh(run, run)
    return run


def _fill_numpy_cache() -> None:
    """It keeps 7 buffers of each size under 1 KiB: 4 MB that would creep in, all over the heap."""
    buffers = [np.empty(size, np.uint8) for size in range(1024) for _ in range(7)]
    buffers.clear()


def _build_classes(
    host: classes.HostView, xdp: XdpChoice, has_processes: bool
) -> list[classes.PacketClass]:
    counters = PacketCounters(by_port=has_processes)
    directions = [
        classes.PacketClass(
            "received", xdp.restrict_path(RECEIVED), classes.select_received(host), counters
        ),
        classes.PacketClass("sent", SENT.without(["USER"]), classes.select_sent(through_port=True)),
        classes.PacketClass("forwarded", FORWARDED, classes.select_forwarded_via(host)),
    ]
    return directions[:2] if has_processes else directions


def _build_watch_run(capture: Capture, histograms: GroupedHistograms, xdp: XdpChoice) -> Run:
    """The run's own stages are those of the busiest direction; `timelines` has them all."""
    capture.update_lost_count()
    model, directions = histograms.model, []
    for each in capture.classes:
        whole, path = histograms.by_class[each.name], histograms.paths[each.name]
        directions.append(
            whole.timeline(model, results.count_packets(capture, each, whole.packets, path))
        )
    busiest = max(directions, key=lambda timeline: timeline.packets.seen if timeline.packets else 0)
    assert busiest.packets
    run = Run(
        command="watch",
        machine=this_machine(),
        notes=results.list_notes(capture) + xdp.list_notes(capture.session, busiest.packets),
        packets=replace(busiest.packets, lost_events=capture.lost_count),
        probes=results.summarize_probes(capture, model, ()),
        stages=busiest.stages,
        total=busiest.total,
        timelines=directions + histograms.build_group_timelines(),
    )
    if capture.slow:
        parts = {name: path.stages for name, path in histograms.paths.items()}
        run.slow = capture.slow.list_packets(parts, model, capture.start_ns)
    return run
