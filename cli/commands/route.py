"""`latprobe route`: a packet's stages through a router."""

from copy import replace
from typing import Any

import click

from latprobe.cli import packet_options as shared
from latprobe.cli.options import Decorator
from latprobe.cli.output import shows_run
from latprobe.cli.progress import progress
from latprobe.host.errors import UsageError, require_root
from latprobe.measure.config import Address, ExternalTraffic, PacketFilter, TrafficConfig
lazy from latprobe.measure.route import RouteConfig, measure_flowing, measure_pings
lazy from latprobe.timeline.run import Run

_ENDS = {"port_in": "--in", "port_out": "--out", "source": "--from", "to": "--to"}


def _end(flag: str, name: str, metavar: str, help: str, **more: Any) -> Decorator:
    variable = f"LATPROBE_ROUTE_{flag.removeprefix('--').upper()}"
    return click.option(flag, name, metavar=metavar, envvar=variable, help=help, **more)


@click.command("route")
@click.option("--ping", is_flag=True, help="Send pings; else time the traffic that is flowing.")
@_end("--in", "port_in", "IFACE", "The router's port that packets come in by.")
@_end("--out", "port_out", "IFACE", "The port that they leave by.")
@_end("--from", "source", "NETNS", "The namespace that pings.")
@_end("--to", "to", "ADDR", "The address that answers.", type=shared.address)
@_end(
    "--to6", "to6", "ADDR", "With -6, in place of a preset --to.", type=shared.address, hidden=True
)
@click.option("--private", is_flag=True, help="Use a private network, whatever is preset.")
@shared.traffic_options("1000 pings", rate=5000, size=56, most_size=65_000)
@click.option("--mmio/--no-mmio", default=True, help="Time register reads on PCI NICs.")
@click.option(
    "--map/--no-map", "maps", default=True, help="Trace the call tree and time functions."
)
@click.option("--saturate", is_flag=True, help="Estimate dma_rx by filling the link for a second.")
@click.option(
    "--stream-port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="A TCP sink for --saturate.",
)
@shared.selection_options(slowest=1, by_process=False)
@shows_run
def command(ping: bool, private: bool, to6: Address | None, **arguments: Any) -> Run:
    """Time each stage of a packet through a router.

    With --ping and no ports, it builds a private network of three namespaces.
    """
    traffic = shared.taken(TrafficConfig, arguments)
    packet_filter = shared.taken(PacketFilter, arguments)
    if private:
        shared.refuse_given(list(_ENDS), "has no place on a private network")
        arguments |= dict.fromkeys(_ENDS)
    if traffic.ipv6 and arguments["to"] and arguments["to"].version == 4:
        shared.refuse_given(["to"], "is an IPv4 address, but -6 asks for IPv6")
        arguments["to"] = to6
    needed = list(_ENDS) if ping else ["port_in", "port_out"]
    missing = [_ENDS[name] for name in needed if arguments[name] is None]
    is_private = ping and len(missing) == len(needed)
    if missing and not is_private:
        alone = "or none, for a private network" if ping else "or use --ping"
        raise UsageError(f"{' and '.join(missing)} must be given too", f"give them, {alone}")
    if not ping:
        only = [*shared.OWN_TRAFFIC_ONLY, "source", "to", "saturate", "stream_port"]
        shared.refuse_given(only, "applies only with --ping")
    else:
        shared.refuse_given(["expression", "sample", "duration"], "applies only without --ping")
        shared.refuse_given(
            ["netns", "saturate"] if is_private else ["rules"],
            "needs a real router's ports" if is_private else "applies only to a private network",
        )
    require_root("route")

    config = RouteConfig(**arguments)
    with progress() as report_progress:
        if not ping:
            return measure_flowing(
                ExternalTraffic(packet_filter, (), traffic.cpu, traffic.count),
                config,
                report_progress,
            )
        traffic = replace(traffic, ipv6=config.to.version == 6) if config.to else traffic
        return measure_pings(traffic, config, packet_filter, report_progress)
