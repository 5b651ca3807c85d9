"""Times the same round trip over each stack. One that cannot run leaves the others to go on."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import replace
from dataclasses import dataclass, field

from latprobe.host.errors import LatprobeError, UnsupportedError
from latprobe.host.interfaces import find_interface
from latprobe.host.machine import this_machine
from latprobe.host.netns import Namespace
from latprobe.host.stop import get_stop_reason, request_stop
from latprobe.lab.bypass.endpoint import Endpoint
from latprobe.lab.bypass.metal import require_drivable
from latprobe.lab.bypass.take import bring_up, reserved
from latprobe.lab.rtt import stacks
from latprobe.lab.rtt.bypassed import NEEDS_NIC, bypassed, next_hop_mac
from latprobe.lab.rtt.echo import echoing
from latprobe.lab.rtt.exchange import Load, NoAnswerError, Waiting, first_replies, time_round_trips
from latprobe.lab.rtt.paths import Path, cable_path, far_cpu, private_path, routed_path
from latprobe.lab.rtt.sockets import peer_name, socket_transport
from latprobe.timeline.run import Run
from latprobe.timeline.stacks import Stack
from latprobe.timeline.stages import Timeline

_TIMELINE_PINGS = 1_000


@dataclass(frozen=True)
class Ends:
    """Where the user wants the two ends. With none of these, both are on a private network."""

    take: str | None = None
    address: str | None = None
    to: str | None = None
    peer: str | None = None


@dataclass
class _Results:
    stacks: dict[str, Stack] = field(default_factory=dict)
    failures: dict[str, LatprobeError] = field(default_factory=dict)
    timelines: list[Timeline] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compare(named: Sequence[str], ends: Ends, load: Load, say: Callable[[str], None]) -> Run:
    """With no stack `named`, it runs all that can do no harm."""
    wanted = [name for name in stacks.ALL if name in (named or stacks.ALL)]
    results = _Results()
    say("setting up")
    with _path(wanted, ends, load, results) as path:
        is_shared_nic = path.next_hop and find_interface(path.interface).kind is None
        if is_shared_nic and path.interface != "lo" and not named:
            results.failures["af-xdp"] = UnsupportedError(
                f"attaching XDP can restart {path.interface}, which is in use",
                "ask for it with --stack af-xdp, or --take a spare NIC",
            )
        for name in wanted:
            if reason := get_stop_reason():
                results.failures.setdefault(name, LatprobeError(f"not run: {reason}"))
            if name not in results.failures:
                say(f"timing {name}")
                try:
                    results.stacks[name] = _time(name, path, load, results)
                except LatprobeError as error:
                    results.failures[name] = _explained(error, name, path, load)
        say("putting things back")
    if not results.stacks:
        raise results.failures[wanted[0]]
    # Only now, since a stack that ends early leaves the others to run.
    for stack in results.stacks.values():
        if stack.note:
            request_stop(f"{stack.name} {stack.note}")
    return Run(
        command="rtt",
        machine=this_machine(),
        settings={"path": path.name, "size": load.size, "rate": load.rate, "cpu": load.cpu},
        notes=results.notes,
        stacks=[results.stacks.get(n) or _unavailable(n, results.failures[n]) for n in wanted],
        timelines=results.timelines or None,
    )


@contextmanager
def _path(wanted: Sequence[str], ends: Ends, load: Load, results: _Results) -> Iterator[Path]:
    """One path for all stacks, so that their figures can be compared."""
    with ExitStack() as held:
        far = held.enter_context(Namespace.named(ends.peer)) if ends.peer else None
        nic = held.enter_context(reserved(ends.take)) if ends.take else None
        try:
            if nic is None:
                raise NEEDS_NIC
            require_drivable(nic)
            if ends.to is None:
                raise UnsupportedError(
                    f"nothing is named at the far end of {nic.name}", "add --to and --address"
                )
        except UnsupportedError as error:
            results.failures["metal"] = error
        if set(wanted) <= set(results.failures):
            raise results.failures["metal"]

        if ends.to is None:
            yield held.enter_context(private_path())
        elif nic is None or ends.address is None:
            yield held.enter_context(routed_path(ends.to, far))
        else:
            with cable_path(nic, ends.address, ends.to, far) as path:
                fault = None if wanted == ["metal"] else _cable_fault(path, load)
                if fault is None:
                    yield path
                    return
            results.failures["metal"] = fault
            results.notes.append(f"{nic.name}'s cable was not used: {fault.cause}.")
            yield held.enter_context(private_path())


def _cable_fault(path: Path, load: Load) -> LatprobeError | None:
    """A private network can stand in for a far end on this machine, but not for another one."""
    try:
        bring_up(path.near, path.interface)
        if path.far:
            with socket_transport(path.near, "icmp", path.to, load.port, polls=False) as transport:
                first_replies(transport, load, Waiting(False, False), path.to)
    except LatprobeError as error:
        if path.far is None:
            raise
        return error
    return None


def _time(name: str, path: Path, load: Load, results: _Results) -> Stack:
    protocol = stacks.protocol_of(name, load.pings)
    peer = peer_name(protocol, path.to, load.port)
    is_one_cpu = far_cpu(load.cpu) == load.cpu and (path.far or this_machine().cpus == 1)
    waiting = Waiting(stacks.polls(name), bool(is_one_cpu) and protocol != "icmp")
    with ExitStack() as held:
        if path.far:
            held.enter_context(echoing(path.far, path.to, load.port, far_cpu(load.cpu), [protocol]))
        if name in stacks.KERNEL:
            socket = socket_transport(path.near, protocol, path.to, load.port, waiting.polls)
            stack = time_round_trips(name, held.enter_context(socket), load, waiting, peer)
        else:
            endpoint = held.enter_context(bypassed(name, path))
            port, mac = None if load.pings else load.port, next_hop_mac(path)
            transport = endpoint.transport_to(path.to, port, mac, load.cpu)
            stack = time_round_trips(name, transport, load, waiting, peer)
            stack = replace(stack, mode=endpoint.mode, drops=endpoint.drops())
            if name == "metal" and path.far and path.address:
                _watch_answers(endpoint, path.far, path.address, load, results)
    return replace(
        stack, path=path.name, protocol=protocol, far_end=_far_end(protocol, waiting, path)
    )


def _far_end(protocol: str, waiting: Waiting, path: Path) -> str:
    if path.far is None:
        return "remote"
    if protocol == "icmp":
        return "kernel"
    return "polling" if waiting.far_end_polls else "blocking"


def _watch_answers(
    endpoint: Endpoint, far: Namespace, address: str, load: Load, results: _Results
) -> None:
    """Has the far end ping `metal`, for the timeline of its answers."""
    count = min(load.count or _TIMELINE_PINGS, _TIMELINE_PINGS)
    pings = replace(load, count=count, rate=0, cpu=far_cpu(load.cpu))
    try:
        with (
            endpoint.serving(load.cpu, count, yields=pings.cpu == load.cpu),
            socket_transport(far, "icmp", address, load.port, polls=False) as transport,
        ):
            time_round_trips("ping", transport, pings, Waiting(False, False), address)
    except LatprobeError as error:
        results.notes.append(f"There is no timeline of metal's answers: {error.cause}.")
    else:
        results.timelines.append(endpoint.timeline())


def _explained(error: LatprobeError, name: str, path: Path, load: Load) -> LatprobeError:
    needs_server = path.far is None and stacks.protocol_of(name, load.pings) != "icmp"
    if isinstance(error, NoAnswerError) and needs_server:
        return LatprobeError(error.cause, f"run `latprobe rtt --serve {path.to}` there")
    return error


def _unavailable(name: str, error: LatprobeError) -> Stack:
    reason = f"{error.cause}; {error.fix}" if error.fix else error.cause
    return Stack(name=name, basis="unavailable", reason=reason)
