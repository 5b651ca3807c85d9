"""`latprobe filter`: what firewall rules add to a packet's latency."""

import re
from pathlib import Path
from typing import Any

import click

from latprobe.cli import packet_options as shared
from latprobe.cli.options import count_option, cpu_option
from latprobe.cli.output import shows_run
from latprobe.cli.progress import progress
from latprobe.host.errors import require_root
from latprobe.measure.config import PacketFilter, TrafficConfig
from latprobe.tracer.capture.config import BackendChoice
lazy from latprobe.lab.firewall.ruleset import read_ruleset
lazy from latprobe.measure.filter import sweep_firewalls
lazy from latprobe.measure.ruleset import RulesetConfig, measure_ruleset_cost
lazy from latprobe.timeline.run import Run

_FIREWALLS = ("none", "iptables", "nftables", "nftables-set", "xdp-filter")
_MAX_RULES = 10_000
_MAX_COUNTS = 16
_RATE, _SIZE = 10_000, 128  # as `rx` has them
_DISCARD_PORT = 9


def _split_words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _parse_counts(text: str) -> list[int]:
    if not (words := _split_words(text)):
        raise click.BadParameter("give rule counts, such as 0,32,512")
    for word in words:
        if not re.fullmatch(r"0|[1-9][0-9]{0,4}", word) or int(word) > _MAX_RULES:
            raise click.BadParameter(
                f"{word!r} is not a count from 0 to {_MAX_RULES}; commas part the counts"
            )
    counts = sorted(set(map(int, words)))
    if len(counts) > _MAX_COUNTS:
        raise click.BadParameter(f"a sweep takes at most {_MAX_COUNTS} counts")
    return counts


def _parse_firewalls(text: str) -> list[str]:
    for word in (words := _split_words(text.lower()) or [text]):
        if word not in _FIREWALLS:
            raise click.BadParameter(f"{word!r} is not one of {', '.join(_FIREWALLS)}")
    return [name for name in _FIREWALLS[1:] if name in words]


@click.command("filter")
@click.option(
    "--rules",
    "counts",
    type=_parse_counts,
    default="0,32,64,128,256,512",
    show_default=True,
    metavar="N,...",
    help=f"How many rules that match nothing; up to {_MAX_RULES}.",
)
@click.option(
    "--firewall",
    "firewalls",
    type=_parse_firewalls,
    default=",".join(_FIREWALLS),
    metavar="NAME,...",
    help=f"Some of {', '.join(_FIREWALLS)}.  [default: all]",
)
@click.option(
    "--ruleset",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    metavar="FILE",
    help="Measure this output of iptables-save, `iptables -S` or `nft list ruleset` instead.",
)
@click.option(
    "--in", "input_interface", metavar="IFACE", help="With --ruleset: the input interface's name."
)
@click.option(
    "--out",
    "output_interface",
    metavar="IFACE",
    help="With --ruleset: the output interface's name.",
)
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="N", help="With --ruleset: send to this port."
)
@count_option(1000, "Packets to time for each firewall and rule count.", most=1_000_000)
@cpu_option
@click.option("-6", "--ipv6", is_flag=True, help="Use IPv6.")
@shared.tcp_option
@shared.backend_option
@shows_run
def command(
    counts: list[int],
    firewalls: list[str],
    ruleset: str | None,
    input_interface: str | None,
    output_interface: str | None,
    port: int | None,
    backend: BackendChoice,
    **arguments: Any,
) -> Run:
    """Time received packets under each firewall and rule count.

    It runs on private networks, and never reads or changes this machine's own rules.
    """
    if ruleset:
        shared.refuse_given(
            ["counts", "firewalls", "backend"], "is for the sweep, not for --ruleset"
        )
    else:
        shared.refuse_given(["input_interface", "output_interface", "port"], "is for --ruleset")
    require_root("filter")

    if not ruleset:
        traffic = TrafficConfig(rate=_RATE, size=_SIZE, **arguments)
        with progress() as report_progress:
            return sweep_firewalls(
                firewalls, counts, traffic, PacketFilter(backend=backend), report_progress
            )
    rules = read_ruleset(Path("/dev/stdin" if ruleset == "-" else ruleset))
    config = RulesetConfig(
        port=port or _DISCARD_PORT,
        input_interface=input_interface,
        output_interface=output_interface,
        **arguments,
    )
    with progress() as report_progress:
        return measure_ruleset_cost(rules, config, report_progress)
