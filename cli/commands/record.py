"""`latprobe record --print`: how to record a trace on a machine that lacks latprobe."""

import click
lazy from msgspec import to_builtins

from latprobe.cli.output import json_option, print_json
from latprobe.host.errors import UsageError
lazy from latprobe.tracer.recorded.recipes import recipes


@click.command()
@click.option("--print", "only_print", is_flag=True, help="Print the commands; run nothing.")
@click.option(
    "--tool", type=click.Choice(["trace-cmd", "perf"]), help="Print only this tool's command."
)
@click.option(
    "--functions", is_flag=True, help="Record functions and the call tree, not packet stages."
)
@click.option(
    "--duration",
    type=click.IntRange(1, 86_400),
    default=5,
    show_default=True,
    metavar="S",
    help="Record for this many seconds.",
)
@json_option
def command(
    only_print: bool, tool: str | None, functions: bool, duration: int, as_json: bool
) -> None:
    """Print the trace-cmd and perf commands that record a file for `report`.

    They are for a machine where latprobe cannot be installed.
    """
    if not only_print:
        raise UsageError(
            "record only prints the commands of other tools",
            "add --print; to measure here, use route, tx, rx or watch with -o FILE",
        )
    gives = "functions" if functions else "stages"
    chosen = [r for r in recipes(duration) if r.gives == gives and tool in (None, r.tool)]
    if as_json:
        print_json("record", {"recipes": [*map(to_builtins, chosen)]})
        return
    for recipe in chosen:
        click.echo(f"# As root, while the traffic flows; then: latprobe report {recipe.file}")
        click.echo(recipe.command)
