"""The far end for another machine's `latprobe rtt --to`, and for any ping or UDP client."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from latprobe.host.errors import UsageError
from latprobe.host.machine import this_machine
from latprobe.host.netns import Namespace
from latprobe.host.stop import get_stop_reason
from latprobe.lab.bypass.metal import require_drivable
from latprobe.lab.bypass.take import bring_up, reserved, taken
from latprobe.lab.rtt import stacks
from latprobe.lab.rtt.bypassed import NEEDS_NIC, bypassed
from latprobe.lab.rtt.echo import echoing
from latprobe.lab.rtt.paths import Path
from latprobe.timeline.run import Run
from latprobe.timeline.stages import Packets

_STAMPS_KEPT = 100_000
_LOOK_UP_S = 0.1


@dataclass(frozen=True)
class Service:
    address: str
    port: int
    cpu: int
    take: str | None
    count: int | None
    duration_s: float | None


def serve(named: Sequence[str], service: Service, announce: Callable[[str], None]) -> Run:
    """Answers until Ctrl-C, `count` answers or `duration_s`, and returns what it saw."""
    bypass = next((name for name in named if name in stacks.BYPASS), None)
    if bypass and len(named) > 1:
        raise UsageError(f"{bypass} answers alone", f"serve with --stack {bypass}")
    protocols = sorted({stacks.protocol_of(name) for name in named or stacks.KERNEL} - {"icmp"})
    if not protocols:
        raise UsageError("the kernel answers pings without latprobe", "leave --stack out")
    run = Run(command="rtt", machine=this_machine(), settings={"serve": service.address})
    is_one_cpu = run.machine.cpus == 1
    where = f"on {service.address} port {service.port}"

    with _near_end(service, bypass) as path:
        if bypass:
            with bypassed(bypass, path, service.port) as endpoint:
                with endpoint.serving(service.cpu, _STAMPS_KEPT, yields=is_one_cpu):
                    announce(f"serving ping and udp {where}, with {bypass} ({endpoint.mode})")
                    _wait(service, lambda: endpoint.answered)
                timeline = endpoint.timeline()
            run.timelines, run.packets = [timeline], timeline.packets
            run.settings |= {"stack": bypass, "mode": endpoint.mode}
            return run
        may_poll = not is_one_cpu and any(map(stacks.polls, named or stacks.KERNEL))
        with echoing(
            path.near, service.address, service.port, service.cpu, protocols, may_poll
        ) as echo:
            announce(f"serving {' and '.join(protocols)} {where}")
            _wait(service, lambda: echo.answered)
    run.packets = Packets(echo.answered, echo.answered, 0, 0)
    run.notes.append(f"Answered {echo.answered:,} requests.")
    return run


def interface_with(address: str) -> str | None:
    """Which of this namespace's interfaces has the address."""
    with Namespace() as home:
        for link in home.query("address", "show", "to", address.partition("%")[0]):
            if "ifname" in link:
                return str(link["ifname"])
    return None


@contextmanager
def _near_end(service: Service, bypass: str | None) -> Iterator[Path]:
    address = service.address
    with ExitStack() as held:
        if service.take is None:
            if bypass == "metal":
                raise NEEDS_NIC
            home, interface = held.enter_context(Namespace()), interface_with(address) or "lo"
            yield Path(interface, home, interface, address, address, next_hop=address)
            return
        nic = held.enter_context(reserved(service.take))
        if bypass == "metal":
            require_drivable(nic)
        near = held.enter_context(taken(nic, address))
        if bypass != "metal":
            bring_up(near, nic.name)
        yield Path(nic.name, near, nic.name, address, address, nic=nic)


def _wait(service: Service, answered: Callable[[], int]) -> None:
    deadline = time.monotonic() + (service.duration_s or float("inf"))
    while not get_stop_reason():
        if time.monotonic() >= deadline or answered() >= (service.count or float("inf")):
            return
        time.sleep(_LOOK_UP_S)
