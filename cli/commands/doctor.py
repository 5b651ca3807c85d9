"""`latprobe doctor`: what works on this machine, and the fix for what does not."""

import click
lazy from msgspec import to_builtins

from latprobe.cli.output import json_option, print_json
lazy from latprobe.cli.doctor.examination import examine
lazy from latprobe.cli.views.doctor import render
lazy from latprobe.cli.views.layout import print_parts


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Say which commands work here, and how to fix the others.

    It tries what they need, and changes nothing.
    """
    examination = examine()
    if as_json:
        print_json("doctor", to_builtins(examination))
    else:
        print_parts(render(examination))
