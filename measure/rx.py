"""`rx`: from the interrupt to the program that reads the packet."""

import ipaddress
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import replace
from dataclasses import dataclass

from latprobe.host.cpus import choose_cpu
from latprobe.host.errors import UnsupportedError
from latprobe.host.interface_tracker import stop_on_deletion
from latprobe.host.interfaces import Interface, find_interface
from latprobe.host.links import find_nic
from latprobe.host.netns import Namespace
from latprobe.lab.firewall import add_idle_rules
from latprobe.lab.network import LEFT, chain
from latprobe.lab.traffic.readers import Mode, StampLog, reading
from latprobe.lab.traffic.senders import Sender
from latprobe.lab.traffic.sockets import flow
from latprobe.measure import runner
from latprobe.measure.config import (
    Address,
    ExternalTraffic,
    PacketFilter,
    TrafficConfig,
    record_settings,
)
from latprobe.measure.ports import build_host_view, open_namespace, resolve_port
from latprobe.measure.wire import OTHERS_PACKETS, Wire, choose_wire
from latprobe.measure.xdp import XdpChoice, choose_xdp
from latprobe.timeline.overhead import OverheadModel
from latprobe.timeline.paths import RECEIVED, XDP_POINTS, Path
from latprobe.timeline.run import Run
from latprobe.tracer.capture.blocks import Progress, Traffic
from latprobe.tracer.capture.capture import Capture
from latprobe.tracer.capture.classes import PacketClass, select_received
from latprobe.tracer.capture.counters import PacketCounters
from latprobe.tracer.capture.results import build_run
from latprobe.tracer.capture.session import Device, ProbeSession, open_session

DEFAULT_COUNT = 5000
_MAX_UNSPLIT_BYTES = 1400  # a larger payload may come in fragments, which only headers tell apart
_EXIT_NOTE = "with the kernel's exit code, estimated as half of an empty call"


@dataclass(frozen=True)
class RxConfig:
    """Where packets are received; by default, on a private network."""

    interface: str | None = None
    source: str | None = None  # the namespace that latprobe's own sender sends from
    reader: Mode = "blocking"
    sender_cpu: int | None = None
    xdp: str | None = None
    wire: bool = True


@dataclass(frozen=True)
class TestLink:
    """A sender's namespace, and the interface in another where its packets arrive."""

    sender: Namespace
    receiver: Namespace
    interface: Interface
    address: Address
    is_private: bool = False


@contextmanager
def open_private_link(traffic: TrafficConfig) -> Iterator[TestLink]:
    with chain(2) as (sending, receiving):
        add_idle_rules(receiving.namespace, "INPUT", traffic.rules, traffic.ipv6)
        address = ipaddress.ip_address(receiving.address(traffic.ipv6))
        interface = find_interface(LEFT, receiving.namespace)
        yield TestLink(sending.namespace, receiving.namespace, interface, address, is_private=True)


@contextmanager
def open_flow(
    link: TestLink, traffic: TrafficConfig, config: RxConfig, log: StampLog | None = None
) -> Iterator[Sender]:
    """Yield a sender whose packets latprobe's own reader takes, one at a time."""
    assert traffic.cpu is not None
    cpu = traffic.cpu if config.sender_cpu is None else choose_cpu(config.sender_cpu)
    with (
        flow(link.sender, link.receiver, link.address, traffic.tcp, traffic.size) as sockets,
        reading(sockets.sink, config.reader, traffic.cpu, cpu == traffic.cpu, log) as bytes_read,
    ):
        sender = Sender(sockets.source, link.address, sockets.port, traffic.size, traffic.rate, cpu)
        sender.keep_step_with(bytes_read)
        yield sender


def build_workload(
    link: TestLink, traffic: TrafficConfig, send: Traffic, path: Path
) -> runner.GeneratedWorkload:
    port = resolve_port(link.receiver, link.interface)
    host = build_host_view(link.receiver, [link.interface])

    def select_packets(session: ProbeSession) -> list[PacketClass]:
        session.select_ports(port, uses_filter=not link.is_private)
        session.follow_processes(session.backend.own_pid)
        return [PacketClass("received", path, select_received(host))]

    return runner.GeneratedWorkload(traffic, send, select_packets)


def measure_generated_receives(
    traffic: TrafficConfig, config: RxConfig, packet_filter: PacketFilter, progress: Progress
) -> Run:
    traffic = traffic.apply_defaults(DEFAULT_COUNT, find_nic(packet_filter.netns, config.interface))
    with ExitStack() as stack:
        if config.interface:
            link = _open_named_link(config, packet_filter, traffic.ipv6, stack)
        else:
            link = stack.enter_context(open_private_link(traffic))
        stack.enter_context(stop_on_deletion(link.receiver, link.interface.name))
        xdp = choose_xdp(link.interface, config.xdp)
        wire = choose_wire(link.receiver, link.interface, traffic.size, config.wire, stack)
        sender = stack.enter_context(open_flow(link, traffic, config, wire.log))
        # In IPv6 the first fragment's ports are behind the fragment header.
        expression = f"dst port {sender.port} or ip6[6] == 44" if config.interface else None
        capture_config = runner.build_capture_config(
            packet_filter,
            reads=True,
            ipv6=traffic.ipv6,
            protocol=traffic.protocol,
            expression=expression,
            logs_headers=bool(expression) or traffic.size > _MAX_UNSPLIT_BYTES,
            xdp=xdp.config,
        )
        session = stack.enter_context(open_session(capture_config))
        stack.enter_context(xdp.attach_stamp(session, link.receiver))
        workload = build_workload(
            link, traffic, wire.around(sender.send), xdp.restrict_path(RECEIVED)
        )
        capture = runner.capture_generated(session, workload, packet_filter, progress)
        model = runner.require_model(capture, "check the link and the firewall")
        run = _build_rx_run(capture, model, xdp, wire)
    record_settings(
        run,
        traffic,
        packet_filter,
        interface=config.interface or "private network",
        reader=config.reader,
        sender_cpu=config.sender_cpu,
        xdp=xdp.description,
    )
    return run


def measure_external_receives(
    traffic: ExternalTraffic, config: RxConfig, progress: Progress
) -> Run:
    packet_filter = traffic.packet_filter
    with ExitStack() as stack:
        namespace = open_namespace(packet_filter, stack)
        if packet_filter.pids and config.interface and not packet_filter.netns:
            namespace = stack.enter_context(
                Namespace.named(f"/proc/{packet_filter.pids[0]}/ns/net")
            )
        interface = find_interface(config.interface, namespace) if config.interface else None
        is_anywhere = traffic.has_processes and not packet_filter.netns
        port = [Device(0 if is_anywhere else namespace.inode)]
        if interface:
            interface.require_up()
            stack.enter_context(stop_on_deletion(namespace, interface.name))
            port = resolve_port(namespace, interface)
        host = build_host_view(namespace, [interface] if interface else [])
        xdp = choose_xdp(interface, config.xdp)
        capture_config = runner.build_capture_config(
            packet_filter,
            reads=True,
            is_external=True,
            follows_processes=traffic.has_processes,
            logs_headers=True,
            xdp=xdp.config,
        )
        session = stack.enter_context(open_session(capture_config))
        stack.enter_context(xdp.attach_stamp(session, namespace))
        session.select_ports(port, confirms_input=bool(host.accepted_inputs))
        counters = PacketCounters(by_port=traffic.has_processes)
        received = PacketClass(
            "received", xdp.restrict_path(RECEIVED), select_received(host), counters
        )
        capture = runner.create_capture(session, [received], packet_filter, limit=traffic.count)
        empty_message = f"no UDP or TCP packet arrived for {traffic.name}"
        model, status = runner.capture_external(
            capture, traffic, _open_synthetic_workload, empty_message, progress
        )
        run = _build_rx_run(capture, model, xdp, OTHERS_PACKETS)
    runner.record_command_status(run, traffic, status)
    record_settings(
        run, packet_filter, reader=traffic.name, interface=config.interface, xdp=xdp.description
    )
    return run


@contextmanager
def _open_synthetic_workload(traffic: TrafficConfig) -> Iterator[runner.GeneratedWorkload]:
    with open_private_link(traffic) as link, open_flow(link, traffic, RxConfig()) as sender:
        yield build_workload(link, traffic, sender.send, RECEIVED.without(XDP_POINTS))


def _open_named_link(
    config: RxConfig, packet_filter: PacketFilter, ipv6: bool, stack: ExitStack
) -> TestLink:
    assert config.interface and config.source
    namespace = open_namespace(packet_filter, stack)
    interface = find_interface(config.interface, namespace)
    interface.require_up()
    family = "-6" if ipv6 else "-4"
    links = namespace.query(family, "address", "show", "dev", interface.name, "scope", "global")
    addresses = [entry["local"] for link in links for entry in link["addr_info"] if entry]
    if not addresses:
        raise UnsupportedError(
            f"{interface.name} has no IPv{family[1]} address to receive on",
            f"ip address add ADDRESS dev {interface.name}",
        )
    sender = stack.enter_context(Namespace.named(config.source))
    return TestLink(sender, namespace, interface, ipaddress.ip_address(addresses[0]))


def _build_rx_run(capture: Capture, model: OverheadModel, xdp: XdpChoice, wire: Wire) -> Run:
    run, (assembly,) = build_run("rx", capture, model)
    assert run.stages is not None and run.packets
    run.stages[-1] = replace(run.stages[-1], note=_EXIT_NOTE if run.stages[-1].ns else None)
    run.stages.insert(0, wire.stage(assembly, model))
    run.notes += xdp.list_notes(capture.session, run.packets)
    return run
