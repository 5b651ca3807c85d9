"""`latprobe rx`: the stages of a received packet."""

from typing import Any

import click

from latprobe.cli import packet_options as shared
from latprobe.cli.output import shows_run
from latprobe.cli.progress import progress
from latprobe.host.errors import UsageError, require_root
from latprobe.measure.config import ExternalTraffic, PacketFilter, TrafficConfig
lazy from latprobe.measure.rx import RxConfig, measure_external_receives, measure_generated_receives
lazy from latprobe.timeline.run import Run


@click.command("rx", context_settings={"allow_interspersed_args": False})
@click.argument("program", nargs=-1, metavar="[-- COMMAND...]")
@shared.traffic_options("5000, or all of a COMMAND's", rate=10_000, size=128, most_size=1 << 20)
@shared.tcp_option
@click.option("--in", "interface", metavar="IFACE", help="Receive on this interface.")
@click.option("--from", "source", metavar="NETNS", help="With --in: send from this namespace.")
@click.option(
    "--reader",
    type=click.Choice(["blocking", "epoll", "poll"]),
    default="blocking",
    show_default=True,
    help="How latprobe's own receiver waits.",
)
@click.option(
    "--sender-cpu", type=click.IntRange(0), metavar="N", help="[default: the receiver's CPU]"
)
@click.option(
    "--xdp",
    type=click.Choice(["native", "generic"]),
    help="Stamp packets in XDP. A program that is there already is timed without this.",
)
@click.option(
    "--wire/--no-wire", default=True, help="With --from: turn on the NIC's hardware stamps, if any."
)
@shared.selection_options(slowest=1)
@shows_run
def command(program: tuple[str, ...], **arguments: Any) -> Run:
    """Time each stage from the interrupt to the receiving program.

    It times its own receiver, on a private network unless --in and --from are given. A COMMAND,
    --pid, --filter, or --in or --netns without --from, has it time other programs instead.
    """
    traffic = shared.taken(TrafficConfig, arguments)
    packet_filter = shared.taken(PacketFilter, arguments)
    placed = arguments["interface"] or packet_filter.netns
    observes = bool(program or packet_filter.pids or packet_filter.expression)
    observes |= bool(placed and not arguments["source"])
    if observes:
        own = [*shared.OWN_TRAFFIC_ONLY, "source", "reader", "sender_cpu", "wire"]
        shared.refuse_given(own, "is for latprobe's own sender and receiver, which --from starts")
    else:
        shared.refuse_given(["sample", "duration"], "is for other programs' packets")
        if arguments["source"]:
            shared.refuse_given(["rules"], "applies only to the private network")
            if not arguments["interface"]:
                raise UsageError("--from needs --in", "name the interface that receives")
        traffic.check_size(min_size=1)
    require_root("rx")

    with progress(quiet=bool(program)) as report_progress:
        if observes:
            external = ExternalTraffic(packet_filter, program, traffic.cpu, traffic.count)
            return measure_external_receives(external, RxConfig(**arguments), report_progress)
        return measure_generated_receives(
            traffic, RxConfig(**arguments), packet_filter, report_progress
        )
