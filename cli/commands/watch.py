"""`latprobe watch`: live stage latencies of an interface's traffic."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import click

from latprobe.cli import packet_options as shared
from latprobe.cli.options import count_option, cpu_option
from latprobe.cli.output import shows_run
from latprobe.cli.streams import reject_standard_input
from latprobe.host.errors import require_root
from latprobe.measure.config import ExternalTraffic, PacketFilter
lazy from latprobe.cli.views.live import live_screen
lazy from latprobe.cli.views.prometheus import open_exporter
lazy from latprobe.host.cpus import choose_cpu, pinned
lazy from latprobe.measure.watch import watch_interface
lazy from latprobe.timeline.run import Run


@click.command("watch")
@click.argument("iface")
@count_option(None, "Stop soon after this many packets.")
@cpu_option
@shared.selection_options(slowest=5)
@click.option("--by", type=click.Choice(["queue", "cpu", "flow"]), help="Also group the packets.")
@click.option(
    "--interval",
    type=shared.seconds(),
    default=1.0,
    show_default=True,
    metavar="S",
    help="Seconds between refreshes.",
)
@click.option(
    "--prometheus",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Keep a Prometheus text file up to date.",
)
@click.option(
    "--listen", type=click.IntRange(1, 65535), metavar="PORT", help="Serve metrics on 127.0.0.1."
)
@shows_run
def command(
    iface: str,
    count: int | None,
    cpu: int | None,
    by: Literal["queue", "cpu", "flow"] | None,
    interval: float,
    prometheus: Path | None,
    listen: int | None,
    **arguments: Any,
) -> Run:
    """Watch the stage latencies of an interface's real traffic, until Ctrl-C.

    Here --cpu is where latprobe itself runs, so that it can be kept off the busy ones.
    """
    if prometheus:
        reject_standard_input(prometheus)
    require_root("watch")

    with ExitStack() as stack:
        if cpu is not None:
            stack.enter_context(pinned(choose_cpu(cpu)))
        exporter = None
        if prometheus or listen:
            exporter = stack.enter_context(open_exporter(prometheus, listen))
        show = stack.enter_context(live_screen())

        def refresh(so_far: Run, latest: Run) -> None:
            # In the last call, `latest` is the run that `watch` returns.
            if exporter:
                exporter.export(so_far)
                latest.notes += exporter.get_notes()
            if show:
                show(latest)

        external = ExternalTraffic(PacketFilter(**arguments), count=count)
        return watch_interface(iface, external, by, interval, refresh if exporter or show else None)
