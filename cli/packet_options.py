"""Options that the commands which time packets share, and the settings that they become."""

import ipaddress
import re
from typing import Any

import click

from latprobe.cli.options import NS_PER_UNIT, Decorator, combined, count_option, cpu_option
from latprobe.host.errors import UsageError
from latprobe.measure.config import Address


def taken[Settings](kind: type[Settings], arguments: dict[str, Any]) -> Settings:
    """Moves the options that `kind` has fields for out of `arguments`."""
    names = [name for name in kind.__annotations__ if name in arguments]
    return kind(**{name: arguments.pop(name) for name in names})


def refuse_given(names: list[str], why: str) -> None:
    """An option that would have no effect is a mistake, and so an error."""
    context = click.get_current_context()
    for parameter in context.command.params:
        source = context.get_parameter_source(parameter.name or "")
        if parameter.name in names and source == click.core.ParameterSource.COMMANDLINE:
            raise UsageError(f"{parameter.opts[-1]} {why}", "leave it out")


def address(text: str) -> Address:
    try:
        return ipaddress.ip_address(text.strip().strip("[]"))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not an IPv4 or IPv6 address") from None


def _nanoseconds(text: str) -> float:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(\w+)\s*", text)
    if not match or match[2] not in NS_PER_UNIT:
        raise click.BadParameter(f"{text!r} is not a time with a unit, such as 50us or 2ms")
    return float(match[1]) * NS_PER_UNIT[match[2]]


class _Finite(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if number != number:
            self.fail(f"{value!r} is not a number", param, ctx)
        return number


def seconds() -> click.FloatRange:
    return _Finite(0, 10**9, min_open=True)


backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "module", "bpf"]),
    default="auto",
    show_default=True,
    help="The probes. auto: the module if the command loads it or it is loaded, else BPF.",
)


def selection_options(slowest: int, by_process: bool = True) -> Decorator:
    by_pid = click.option(
        "--pid",
        "pids",
        type=click.IntRange(1, (1 << 22) - 1),
        multiple=True,
        metavar="N",
        help="Only this process and its descendants.",
    )
    return combined(
        click.option(
            "--filter",
            "expression",
            metavar="EXPR",
            help="Only what this tcpdump expression matches.",
        ),
        *([by_pid] if by_process else []),
        click.option("--netns", metavar="NAME", help="Look in this network namespace."),
        click.option(
            "--sample",
            type=click.IntRange(1, 1 << 30),
            default=1,
            metavar="N",
            help="Time one packet in N, at random.",
        ),
        click.option("--duration", type=seconds(), metavar="S", help="Stop after S seconds."),
        click.option(
            "--slowest",
            type=click.IntRange(0, 1000),
            default=slowest,
            show_default=True,
            metavar="N",
            help="Explain the N slowest packets.",
        ),
        click.option(
            "--slower-than", type=_nanoseconds, metavar="TIME", help="And all over TIME, as 50us."
        ),
        click.option("--tracepoints-only", is_flag=True, help="Use no function probes."),
        backend_option,
    )


def traffic_options(count: str, rate: int, size: int, most_size: int) -> Decorator:
    return combined(
        count_option(None, f"Packets to time.  [default: {count}]"),
        cpu_option,
        click.option(
            "--rate",
            type=_Finite(0, 10**8),
            default=rate,
            show_default=True,
            metavar="PPS",
            callback=_check_rate,
            help="Packets a second; 0 for back to back.",
        ),
        click.option(
            "--size",
            type=click.IntRange(0, most_size),
            default=size,
            show_default=True,
            metavar="BYTES",
            help="Payload of each packet.",
        ),
        click.option("-6", "--ipv6", is_flag=True, help="Use IPv6."),
        click.option(
            "--warmup",
            type=click.IntRange(10, 10**6),
            metavar="COUNT",
            help="Packets sent first and shown apart.  [default: a tenth, up to 1000]",
        ),
        click.option(
            "--rules",
            type=click.IntRange(0, 10_000),
            default=0,
            metavar="N",
            help="Put N iptables rules that match nothing on the private network's path.",
        ),
    )


def _check_rate(context: click.Context, parameter: click.Parameter, rate: float) -> float:
    if 0 < rate < 1:
        raise click.BadParameter("the least rate is 1; 0 means back to back")
    return rate


tcp_option = click.option("--tcp/--udp", help="The protocol.  [default: udp]")

OWN_TRAFFIC_ONLY = ["rate", "size", "ipv6", "warmup", "rules", "tcp"]
