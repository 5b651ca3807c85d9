"""`tx`: from the send call to the driver."""

import ipaddress
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import replace
from dataclasses import dataclass

import numpy as np

from latprobe.host.interface_tracker import stop_on_deletion, stop_on_egress_deletion
from latprobe.host.links import find_nic
from latprobe.host.netns import Namespace
from latprobe.lab.firewall import add_idle_rules
from latprobe.lab.network import RIGHT, chain
from latprobe.lab.traffic.senders import Sender
from latprobe.lab.traffic.sockets import flow, source_socket
from latprobe.measure import runner
from latprobe.measure.call_trees import trace_own_sends
from latprobe.measure.config import (
    Address,
    ExternalTraffic,
    PacketFilter,
    TrafficConfig,
    record_settings,
)
from latprobe.measure.ports import open_namespace
from latprobe.timeline.assembly import Assembly
from latprobe.timeline.batch import WHOLE_CALL
from latprobe.timeline.calls import Call, merged
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import POINT_TEXT, SENT
from latprobe.timeline.run import Run
from latprobe.timeline.series import Series
from latprobe.timeline.stages import Stage
from latprobe.tracer.capture.blocks import Progress
from latprobe.tracer.capture.capture import Capture
from latprobe.tracer.capture.classes import PacketClass, select_sent
from latprobe.tracer.capture.results import build_run
from latprobe.tracer.capture.session import Device, ProbeSession, open_session

DEFAULT_COUNT = 10_000


@dataclass(frozen=True)
class TxConfig:
    """Where latprobe's own sender sends; by default, across a private network."""

    to: Address | None = None
    port: int = 9
    source: str | None = None  # the sender's namespace
    qdisc: str | None = None
    maps: bool = True


def measure_generated_sends(
    traffic: TrafficConfig, config: TxConfig, packet_filter: PacketFilter, progress: Progress
) -> Run:
    traffic = traffic.apply_defaults(DEFAULT_COUNT, find_nic(config.source, destination=config.to))
    capture_config = runner.build_capture_config(
        packet_filter, sends=True, ipv6=traffic.ipv6, protocol=traffic.protocol
    )
    with _open_workload(traffic, config) as workload:
        trees: list[Call] = []
        notes: list[str] = []
        if config.maps and not packet_filter.tracepoints_only:
            trees, notes = trace_own_sends(lambda: workload.send(3), progress)
        with open_session(capture_config) as session:
            capture = runner.capture_generated(session, workload, packet_filter, progress)
            model = runner.require_model(capture, "check the route and firewall")
            run, assembly = _build_tx_run(capture, model)
        own_trees = [_cut_softirqs(tree) for tree in trees[-1:]]
        run.functions = runner.measure_function_times(
            capture_config, workload, own_trees, assembly, progress
        )
    assert run.subtotals is not None
    untraced_ns = np.concatenate([np.empty(0, int), *capture.untraced_calls])[: capture.seen_count]
    run.subtotals.append(
        Stage(
            name="untraced_call",
            start="the program's call",
            end="its return",
            ns=Series.of("untraced_call_ns", untraced_ns),
            note="the sender's own timing, with no probe attached",
        )
    )
    run.tree = merged(trees[-1:]) or None
    run.notes += notes
    to = f"{config.to} port {config.port}" if config.to else "private network"
    record_settings(run, traffic, packet_filter, to=to, qdisc=config.qdisc)
    return run


def measure_external_sends(traffic: ExternalTraffic, progress: Progress) -> Run:
    packet_filter = traffic.packet_filter
    by_namespace = bool(packet_filter.netns) or not traffic.has_processes
    capture_config = runner.build_capture_config(
        packet_filter,
        sends=True,
        is_external=True,
        follows_processes=traffic.has_processes,
        logs_headers=bool(packet_filter.expression) or not traffic.has_processes,
    )
    sent = PacketClass("sent", SENT.without(["USER"]), select_sent(through_port=by_namespace))
    with ExitStack() as stack:
        ports = [[Device(open_namespace(packet_filter, stack).inode)]] if by_namespace else []
        session = stack.enter_context(open_session(capture_config))
        session.select_ports(*ports)
        capture = runner.create_capture(session, [sent], packet_filter, limit=traffic.count)
        model, status = runner.capture_external(
            capture,
            traffic,
            lambda similar: _open_workload(similar, TxConfig()),
            f"no send on an IP socket came from {traffic.name}",
            progress,
        )
        run, assembly = _build_tx_run(capture, model)
    assert run.stages is not None
    run.stages.insert(0, _estimate_syscall_stage(assembly.complete, model))
    runner.record_command_status(run, traffic, status)
    record_settings(run, packet_filter, sender=traffic.name, count=traffic.count, cpu=traffic.cpu)
    return run


@contextmanager
def _open_workload(traffic: TrafficConfig, config: TxConfig) -> Iterator[runner.GeneratedWorkload]:
    def select_packets(session: ProbeSession) -> list[PacketClass]:
        session.select_ports(uses_filter=False)
        session.follow_processes(session.backend.own_pid)
        return [PacketClass("sent", SENT, select_sent(through_port=False))]

    with ExitStack() as stack:
        sender = _open_sender(traffic, config, stack)
        yield runner.GeneratedWorkload(traffic, sender.send, select_packets)


def _open_sender(traffic: TrafficConfig, config: TxConfig, stack: ExitStack) -> Sender:
    assert traffic.cpu is not None
    pace = traffic.size, traffic.rate, traffic.cpu
    if config.to:
        local = stack.enter_context(
            Namespace.named(config.source) if config.source else Namespace()
        )
        source = stack.enter_context(source_socket(local, config.to, config.port, traffic.tcp))
        stack.enter_context(stop_on_egress_deletion(local, str(config.to)))
        return Sender(source, config.to, config.port, *pace)
    sending, receiving = stack.enter_context(chain(2))
    stack.enter_context(stop_on_deletion(sending.namespace, RIGHT))
    add_idle_rules(sending.namespace, "OUTPUT", traffic.rules, traffic.ipv6)
    if config.qdisc:
        sending.namespace.run(["tc", "qdisc", "add", "dev", RIGHT, "root", *config.qdisc.split()])
    to = ipaddress.ip_address(receiving.address(traffic.ipv6))
    sockets = stack.enter_context(
        flow(sending.namespace, receiving.namespace, to, traffic.tcp, traffic.size)
    )
    sender = Sender(sockets.source, to, sockets.port, *pace)
    sender.empty_after_each(sockets.sink)
    return sender


def _cut_softirqs(call: Call) -> Call:
    """On a virtual device the peer's softirq runs inside the call, but is not the send's."""
    kept = [_cut_softirqs(child) for child in call.children if "softirq" not in child.name]
    return call.with_children(kept)


def _build_tx_run(capture: Capture, model: OverheadModel) -> tuple[Run, Assembly]:
    run, (assembly,) = build_run("tx", capture, model)
    assert run.stages is not None
    warmup, path = capture.warmup["sent"], assembly.path
    run.call = replace(
        assembly.timed(
            "call", [WHOLE_CALL], ("CALL", "RETURNED"), warmup, round(model.empty_call_ns)
        ),
        note="with the kernel's entry and exit code, timed on an empty call",
    )
    run.subtotals = []
    if {"QUEUED", "DRIVER"} <= set(path.staged_points):
        enqueue = "IP_FINISH" if "IP_FINISH" in path.points else "QUEUED"
        run.subtotals = [
            assembly.stage("enqueue_to_descriptor", path.span(enqueue, "DRIVER_DONE"), warmup),
            assembly.stage("stack_without_driver", path.span(path.points[0], "DRIVER"), warmup),
        ]
    counters = capture.classes[0].counters
    bypass_fraction = 1 - counters.qdisc_count / max(counters.finished_count, 1)
    bypassing = f"{bypass_fraction:.0%} of the packets" if counters.qdisc_count else "every packet"
    run.stages = [
        replace(stage, note=f"bypass: {bypassing} went straight to the driver")
        if stage.name == "qdisc_dequeue" and bypass_fraction > 0
        else stage
        for stage in run.stages
    ]
    return run, assembly


def _estimate_syscall_stage(packet_count: int, model: OverheadModel) -> Stage:
    half_ns = np.float32(round(model.empty_call_ns / 2))
    return Stage(
        name="syscall",
        basis="estimated",
        reason="half of an empty system call; another program's side of the call has no timestamp",
        start=POINT_TEXT["USER"],
        end=POINT_TEXT["CALL"],
        ns=Series("syscall_ns", lambda: np.full(packet_count, half_ns)),
        raw_ns=Series("syscall_raw_ns", lambda: np.full(packet_count, half_ns)),
    )
