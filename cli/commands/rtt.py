"""`latprobe rtt`: the same round trip over each way of reaching the NIC."""

import ipaddress
import os
import socket

import click

from latprobe.cli.options import Decorator, count_option, cpu_option
from latprobe.cli.output import shows_run
from latprobe.cli.text import printable
from latprobe.host.errors import UsageError
from latprobe.lab.rtt import stacks
lazy from latprobe.cli.progress import progress
lazy from latprobe.host.cpus import choose_cpu
lazy from latprobe.host.links import find_nic
lazy from latprobe.lab.rtt import serve as server
lazy from latprobe.lab.rtt.compare import Ends, compare
lazy from latprobe.lab.rtt.exchange import Load
lazy from latprobe.lab.rtt.paths import far_cpu
lazy from latprobe.timeline.run import Run

_PRESET = "LATPROBE_RTT_"


def _stack_names(context: click.Context, option: click.Parameter, lists: list[str]) -> list[str]:
    names = [name.strip().lower() for names in lists for name in names.split(",")]
    for name in names:
        if name not in stacks.ALL:
            raise click.BadParameter(f"{name!r} is not one of {', '.join(stacks.ALL)}")
    return list(dict.fromkeys(names))


def _is_here(interface: str) -> bool:
    return any(interface == name for _, name in socket.if_nameindex())


def _one_host(text: str) -> str:
    try:
        address = ipaddress.ip_address(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not an IP address, such as 192.0.2.1") from None
    if (scope := getattr(address, "scope_id", None)) and not _is_here(scope):
        raise ValueError(f"there is no interface named {scope!r}")
    address = getattr(address, "ipv4_mapped", None) or address
    if address.is_unspecified or address.is_multicast or str(address) == "255.255.255.255":
        raise ValueError(f"{address} is not the address of one host")
    return str(address)


def _address_option(name: str, help: str) -> Decorator:
    return click.option(name, type=_one_host, metavar="ADDR", help=help)


@click.command("rtt")
@click.option(
    "--stack",
    "named",
    multiple=True,
    callback=_stack_names,
    metavar="NAME,...",
    help=f"Some of {', '.join(stacks.ALL)}.  [default: all]",
)
@count_option(None, "Round trips a stack, or answers to serve.  [default: up to 10,000]", 10**7)
@click.option(
    "--rate",
    type=click.IntRange(0, 10**7),
    metavar="PER_S",
    help="Requests a second; 0 is back to back.  [default: up to 10,000]",
)
@click.option(
    "--size", type=click.IntRange(16, 1472), default=64, show_default=True, help="Payload bytes."
)
@click.option("--ping", is_flag=True, help="Have af-xdp and metal send ICMP echo, not UDP.")
@_address_option("--to", "Time the way to this address.")
@_address_option("--serve", "Be the far end, on this address only.")
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=7470,
    show_default=True,
    help="The far end's UDP and TCP port.",
)
@click.option(
    "--duration", type=click.IntRange(1, 10**9), metavar="S", help="Serve for this many seconds."
)
@click.option("--take", metavar="IFACE", help="Borrow this spare NIC, and give it back after.")
@_address_option("--address", "The IPv4 address to use on the taken NIC.")
@click.option("--peer", metavar="NETNS", help="Run the far end of --to in this namespace.")
@cpu_option
@shows_run
def command(
    named: list[str],
    count: int | None,
    rate: int | None,
    size: int,
    ping: bool,
    to: str | None,
    serve: str | None,
    port: int,
    duration: int | None,
    take: str | None,
    address: str | None,
    peer: str | None,
    cpu: int | None,
) -> Run:
    """Compare round trips over sockets, AF_XDP and a user-space driver.

    By default both ends run on a private network. For two machines, run --serve ADDR on one and
    --to ADDR on the other.
    """
    if serve:
        _refuse("with --serve", to=to, address=address, peer=peer, rate=rate, ping=ping or None)
        if take is None and not server.interface_with(serve) and serve.count(".") == 3:
            take = _preset_nic()
        _require_ipv4(take, serve)
        # Not the client's default CPU, in case both are on one machine.
        nic = find_nic(None, take or server.interface_with(serve))
        cpu = far_cpu(choose_cpu(None, nic), nic) if cpu is None else choose_cpu(cpu)
        service = server.Service(serve, port, cpu, take, count, duration)
        return server.serve(named, service, lambda text: click.echo(printable(text), err=True))

    _refuse("without --serve", duration=duration)
    ends = _checked(_with_presets(Ends(take, address, to, peer)))
    cpu = choose_cpu(cpu, find_nic(None, ends.take, ends.to))
    with progress() as say:
        return compare(named, ends, Load(count, rate, size, port, cpu, ping), say)


def _preset_nic() -> str | None:
    """The presets are about one namespace's NIC, and say nothing inside another."""
    name = os.environ.get(f"{_PRESET}TAKE")
    return name if name and _is_here(name) else None


def _with_presets(ends: Ends) -> Ends:
    """Fills in the preset cable, unless the options point somewhere else."""
    nic = _preset_nic()
    try:
        address, to = (
            _one_host(text) if (text := os.environ.get(_PRESET + name)) and nic else None
            for name in ("ADDRESS", "PEER_ADDRESS")
        )
    except ValueError as error:
        raise UsageError(str(error), f"correct the {_PRESET}* variables") from None
    if nic is None or ends.take not in (None, nic) or (not ends.take and ends.to not in (None, to)):
        return ends
    peer = ends.peer or (None if ends.to else os.environ.get(f"{_PRESET}PEER"))
    return type(ends)(nic, ends.address or address, ends.to or to, peer)


def _checked(ends: Ends) -> Ends:
    if not ends.take:
        _refuse("without --take", address=ends.address)
    if not ends.to:
        _refuse("without --to", peer=ends.peer, address=ends.address)
    elif ends.take and ends.address in (None, ends.to):
        raise UsageError(f"{ends.take} needs an address of its own", "add a free --address ADDR")
    _require_ipv4(ends.take, ends.to, ends.address)
    return ends


def _require_ipv4(take: str | None, *addresses: str | None) -> None:
    if take and any(":" in address for address in addresses if address):
        raise UsageError("a taken NIC speaks IPv4 only", "use IPv4 addresses")


def _refuse(when: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise UsageError(f"--{name} means nothing {when}", "leave it out")
