"""`latprobe tx`: the stages of a sent packet."""

from copy import replace
from typing import Any

import click

from latprobe.cli import packet_options as shared
from latprobe.cli.output import shows_run
from latprobe.cli.progress import progress
from latprobe.host.errors import UsageError, require_root
from latprobe.measure.config import ExternalTraffic, PacketFilter, TrafficConfig
lazy from latprobe.measure.tx import TxConfig, measure_external_sends, measure_generated_sends
lazy from latprobe.timeline.run import Run


@click.command("tx", context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, metavar="[-- COMMAND...]")
@shared.traffic_options("10000, or all of a COMMAND's", rate=20_000, size=128, most_size=1 << 20)
@shared.tcp_option
@click.option("--to", type=shared.address, metavar="ADDR", help="Send here, by the real route.")
@click.option(
    "--port", type=click.IntRange(1, 65535), default=9, show_default=True, help="With --to."
)
@click.option("--from", "source", metavar="NETNS", help="With --to: send from this namespace.")
@click.option("--qdisc", metavar="SPEC", help="A qdisc for the private network, as tc spells it.")
@click.option(
    "--map/--no-map", "maps", default=True, help="Trace the call tree and time functions."
)
@shared.selection_options(slowest=1)
@shows_run
def command(program: tuple[str, ...], maps: bool, **arguments: Any) -> Run:
    """Time each stage from the send call to the Tx descriptor.

    It times its own sender, on a private network unless --to is given. A COMMAND, --pid,
    --netns or --filter has it time other programs' sends instead.
    """
    traffic = shared.taken(TrafficConfig, arguments)
    packet_filter = shared.taken(PacketFilter, arguments)
    observes = bool(
        program or packet_filter.pids or packet_filter.netns or packet_filter.expression
    )
    to = arguments["to"]
    if observes:
        shared.refuse_given([*shared.OWN_TRAFFIC_ONLY, *arguments], "is for latprobe's own sender")
    else:
        shared.refuse_given(["sample", "duration"], "is for other programs' sends")
        shared.refuse_given(
            ["qdisc", "rules"] if to else ["port", "source"],
            "applies only to the private network" if to else "needs --to",
        )
        if to and traffic.ipv6 and to.version == 4:
            raise UsageError(f"{to} is an IPv4 address, but -6 asks for IPv6", "leave -6 out")
        traffic = replace(traffic, ipv6=to.version == 6) if to else traffic
        traffic.check_size()
    require_root("tx")

    with progress(quiet=bool(program)) as report_progress:
        if observes:
            return measure_external_sends(
                ExternalTraffic(packet_filter, program, traffic.cpu, traffic.count), report_progress
            )
        return measure_generated_sends(
            traffic, TxConfig(**arguments, maps=maps), packet_filter, report_progress
        )
