"""`route`: a packet through a router, with the NICs' register reads and PCIe paths."""

import ipaddress
import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import replace
from dataclasses import dataclass

from latprobe.host.cpus import choose_cpu
from latprobe.host.errors import LatprobeError
from latprobe.host.interface_tracker import stop_on_deletion
from latprobe.host.interfaces import Interface, find_interface
from latprobe.host.links import find_nic
from latprobe.host.netns import Namespace
from latprobe.host.stop import get_stop_reason
from latprobe.lab.firewall import add_idle_rules
from latprobe.lab.network import LEFT, RIGHT, chain
from latprobe.lab.traffic.senders import Pinger
from latprobe.lab.traffic.sockets import ping_socket
from latprobe.measure import runner
from latprobe.measure.config import (
    Address,
    ExternalTraffic,
    PacketFilter,
    TrafficConfig,
    record_settings,
)
from latprobe.measure.forward_tree import trace_forwarding
from latprobe.measure.hardware import add_hardware
from latprobe.measure.ports import build_host_view, list_tunnels, open_namespace, resolve_port
from latprobe.measure.stream import estimate_dma_rx
from latprobe.measure.xdp import choose_xdp
from latprobe.timeline.assembly import Assembly, unavailable
from latprobe.timeline.batch import DOORBELL
from latprobe.timeline.calls import Call, merged
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import FORWARDED, Path
from latprobe.timeline.run import Run
from latprobe.timeline.stages import Stage
from latprobe.tracer.capture.blocks import Progress
from latprobe.tracer.capture.capture import Capture
from latprobe.tracer.capture.classes import HostView, PacketClass, select_echoes, select_forwarded
from latprobe.tracer.capture.results import build_run
from latprobe.tracer.capture.session import Port, ProbeSession, open_session

DEFAULT_COUNT = 1000
_DEFAULT_DURATION_S = 10


@dataclass(frozen=True)
class RouteConfig:
    """The router's ports and the ping's endpoints; none of them for a private network."""

    port_in: str | None = None
    port_out: str | None = None
    source: str | None = None
    to: Address | None = None
    mmio: bool = True
    maps: bool = True
    saturate: bool = False
    stream_port: int | None = None


class _Router:
    def __init__(self, namespace: Namespace, port_in: str, port_out: str, stack: ExitStack) -> None:
        """The measurement stops if a port is deleted while `stack` is open."""
        self.namespace = namespace
        self.interfaces = [find_interface(name, namespace) for name in (port_in, port_out)]
        for interface in self.interfaces:
            interface.require_up()
            stack.enter_context(stop_on_deletion(namespace, interface.name))
        self.ports: list[Port] = [resolve_port(namespace, each) for each in self.interfaces]
        self.is_virtual = all(each.kind == "veth" for each in self.interfaces)

    def get_path(self, input_port: int) -> Path:
        """Only a device with a bus has a Tx completion to wait for."""
        is_virtual = self.interfaces[1 - input_port].kind == "veth"
        return FORWARDED.ending_at("POSTED") if is_virtual else FORWARDED

    def will_load_module(self, config: RouteConfig, packet_filter: PacketFilter) -> bool:
        has_nic = any(each.pci_address for each in self.interfaces)
        return has_nic and config.mmio and not packet_filter.netns


def measure_pings(
    traffic: TrafficConfig, config: RouteConfig, packet_filter: PacketFilter, progress: Progress
) -> Run:
    traffic = traffic.apply_defaults(DEFAULT_COUNT, find_nic(packet_filter.netns, config.port_in))
    assert traffic.cpu is not None
    is_shared = bool(config.port_in)  # other traffic may pass the router too
    with ExitStack() as stack:
        router, source, to = _open_network(traffic, config, packet_filter, stack)
        pinger = _open_pinger(source, to, traffic, stack)
        progress(f"pinging {to}")
        pinger.await_answer()
        trees: list[Call] = []
        notes: list[str] = []
        if config.maps and not packet_filter.tracepoints_only:
            trees, notes = trace_forwarding(
                router.interfaces, pinger.ip_length, lambda: pinger.send(1), progress
            )
        capture_config = runner.build_capture_config(
            packet_filter,
            forwards=True,
            ipv6=to.version == 6,
            protocol="icmp",
            is_virtual=router.is_virtual,
            expression=pinger.expression if is_shared else None,
            logs_headers=is_shared,
            needs_module=router.will_load_module(config, packet_filter),
        )
        workload = _build_workload(router, pinger, traffic, is_shared)
        with open_session(capture_config) as session:
            capture = runner.capture_generated(session, workload, packet_filter, progress)
            if not capture.seen_count:
                names = " and out of ".join(each.name for each in router.interfaces)
                cause = f"{to} answers, but the pings do not pass into {names}"
                raise LatprobeError(cause, "check --in and --out")
            model = runner.require_model(capture, "check --in and --out")
            run, assembly = _build_route_run(capture, model, router)
        run.functions = runner.measure_function_times(
            capture_config, workload, trees, assembly, progress
        )
        if config.saturate and run.stages and not router.is_virtual and not get_stop_reason():
            progress("saturating the link")
            port = router.ports[0]
            run.stages[0] = estimate_dma_rx(port, source, to, config.stream_port, traffic.cpu)
    run.tree = merged(trees) or None
    run.notes += notes
    if pinger.unanswered:
        run.notes.append(f"{pinger.unanswered:,} pings got no reply.")
    elif not run.timelines:
        run.notes.append("The replies did not pass the two ports, so they were not timed.")
    return _add_machine(run, router, config, packet_filter, traffic.cpu, progress, traffic)


def measure_flowing(traffic: ExternalTraffic, config: RouteConfig, progress: Progress) -> Run:
    assert config.port_in and config.port_out
    packet_filter = traffic.packet_filter
    if not packet_filter.duration and not traffic.count:
        packet_filter = replace(packet_filter, duration=_DEFAULT_DURATION_S)
        traffic = replace(traffic, packet_filter=packet_filter)
    with ExitStack() as stack:
        namespace = open_namespace(packet_filter, stack)
        router = _Router(namespace, config.port_in, config.port_out, stack)
        host = build_host_view(namespace, router.interfaces, forwards=True)
        xdp = choose_xdp(router.interfaces[0], None)
        capture_config = runner.build_capture_config(
            packet_filter,
            forwards=True,
            is_external=True,
            is_virtual=router.is_virtual,
            logs_headers=True,
            xdp=xdp.config,
            needs_module=router.will_load_module(config, packet_filter),
        )
        session = stack.enter_context(open_session(capture_config))
        session.select_ports(*router.ports)
        classes = [
            PacketClass(name, router.get_path(port), select_forwarded(host, port))
            for port, name in enumerate(("forwarded", "reverse"))
        ]
        capture = runner.create_capture(session, classes, packet_filter, limit=traffic.count)
        empty_message = f"no packet was forwarded from {config.port_in} to {config.port_out}"
        model, _ = runner.capture_external(
            capture, traffic, _open_synthetic_workload, empty_message, progress
        )
        run, _ = _build_route_run(capture, model, router)
        assert run.packets
        run.notes += xdp.list_notes(session, run.packets)
    run.notes.append("There is no call tree: function_graph would slow the traffic; use --ping.")
    cpu = choose_cpu(traffic.cpu, router.interfaces[0])
    return _add_machine(run, router, config, packet_filter, cpu, progress)


@contextmanager
def _open_synthetic_workload(traffic: TrafficConfig) -> Iterator[runner.GeneratedWorkload]:
    with ExitStack() as stack:
        router, source, to = _open_network(traffic, RouteConfig(), PacketFilter(), stack)
        yield _build_workload(router, _open_pinger(source, to, traffic, stack), traffic, False)


def _open_network(
    traffic: TrafficConfig, config: RouteConfig, packet_filter: PacketFilter, stack: ExitStack
) -> tuple[_Router, Namespace, Address]:
    """Return the router, the namespace that pings, and the address that answers."""
    if config.port_in and config.port_out and config.source and config.to:
        namespace = open_namespace(packet_filter, stack)
        router = _Router(namespace, config.port_in, config.port_out, stack)
        return router, stack.enter_context(Namespace.named(config.source)), config.to
    sending, middle, answering = stack.enter_context(chain(3))
    add_idle_rules(middle.namespace, "FORWARD", traffic.rules, traffic.ipv6)
    to = ipaddress.ip_address(answering.address(traffic.ipv6))
    return _Router(middle.namespace, LEFT, RIGHT, stack), sending.namespace, to


def _open_pinger(
    source: Namespace, to: Address, traffic: TrafficConfig, stack: ExitStack
) -> Pinger:
    assert traffic.cpu is not None
    raw_socket = stack.enter_context(ping_socket(source, to))
    identifier = random.randrange(1, 0xFFFF)
    return Pinger(raw_socket, to, identifier, traffic.size, traffic.rate, traffic.cpu)


def _build_workload(
    router: _Router, pinger: Pinger, traffic: TrafficConfig, is_shared: bool
) -> runner.GeneratedWorkload:
    port_in, port_out = router.ports
    # The filter matches no outer header, so a tunnelled reply is timed from its decapsulation.
    port_out = [*port_out, *(list_tunnels(router.namespace) if is_shared else ())]
    host = HostView(local_addresses=())  # the filter leaves no packet for the router itself

    def select_packets(session: ProbeSession) -> list[PacketClass]:
        logs_doorbells = is_shared and not router.is_virtual
        session.select_ports(
            port_in, port_out, uses_filter=is_shared, logs_doorbells=logs_doorbells
        )
        return [
            PacketClass(
                name,
                router.get_path(port),
                select_echoes(host, replies=port == 1)
                if is_shared
                else select_forwarded(host, port),
            )
            for port, name in enumerate(("requests", "replies"))
        ]

    return runner.GeneratedWorkload(traffic, pinger.send, select_packets)


def _build_route_run(
    capture: Capture, model: OverheadModel, router: _Router
) -> tuple[Run, Assembly]:
    run, assemblies = build_run("route", capture, model)
    stage_lists = [run.stages, *(timeline.stages for timeline in run.timelines or ())]
    for stages, assembly, interface in zip(
        stage_lists, assemblies, router.interfaces, strict=False
    ):
        assert stages is not None
        has_doorbells = any(DOORBELL in batch.intervals for batch in capture.batches["requests"])
        stages.insert(0, _estimate_dma_rx_bound(assembly, interface, has_doorbells))
        if stages[-1].name != "dma_tx":
            stages.append(unavailable("dma_tx"))
    main = assemblies[0]
    if "POSTED" in main.path.staged_points:
        cpu_points = main.path.span(main.path.points[0], "POSTED")
        warmup = capture.warmup[capture.classes[0].name]
        run.subtotals = [main.stage("without_dma", cpu_points, warmup)]
        run.notes += _describe_transmit_points(capture)
    return run, main


def _describe_transmit_points(capture: Capture) -> list[str]:
    """Drivers and kernels differ in what they show of a transmission."""
    counters, notes = capture.classes[0].counters, []
    if 2 * counters.driver_posted_count > counters.finished_count:
        notes.append(
            "link_tx ends where the driver takes its Tx timestamp. For virtio_net and hv_netvsc"
            " that is before the descriptors are built."
        )
    else:
        notes.append("link_tx ends at the driver's exit, so it includes the doorbell.")
    if "tx_completed" not in capture.session.probes:
        notes.append(
            "dma_tx ends when the skb is freed. From Linux 6.19 that can wait for another CPU's"
            " next poll, so it is an upper bound."
        )
    return notes


def _estimate_dma_rx_bound(assembly: Assembly, interface: Interface, has_doorbells: bool) -> Stage:
    if interface.kind == "veth":
        return unavailable("dma_rx", "a virtual device does no DMA")
    bound = assembly.timed("dma_rx", [DOORBELL], ("DOORBELL", "IRQ"))
    if bound.ns and bound.ns.distribution.n * 2 > assembly.complete:
        reason = "an upper bound: it also holds the sender's DMA, the wire and any interrupt delay"
        return replace(bound, basis="estimated", reason=reason)
    cause = "its doorbell could not be probed" if has_doorbells else "it is not on this clock"
    return unavailable(
        "dma_rx", f"software cannot see receive DMA start, nor the sender: {cause} (see --saturate)"
    )


def _add_machine(
    run: Run,
    router: _Router,
    config: RouteConfig,
    packet_filter: PacketFilter,
    cpu: int,
    progress: Progress,
    *traffic: TrafficConfig,
) -> Run:
    """Add the hardware's part and the settings to `run`, and return it."""
    if config.port_in and not packet_filter.netns:
        add_hardware(run, router.interfaces, cpu, config.mmio, progress)
    port_in, port_out = (each.name if config.port_in else None for each in router.interfaces)
    to = str(config.to or "private network") if traffic else None
    record_settings(run, packet_filter, *traffic, port_in=port_in, port_out=port_out, to=to)
    return run
