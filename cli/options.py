"""Options that the measuring commands share."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

MAX_COUNT = 100_000_000
NS_PER_UNIT = {"ns": 1, "us": 1e3, "µs": 1e3, "μs": 1e3, "ms": 1e6, "s": 1e9}


def combined(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def count_option(default: int | None, help: str, most: int = MAX_COUNT) -> Decorator:
    return click.option(
        "-n",
        "--count",
        type=click.IntRange(1, most),
        metavar="COUNT",
        default=default,
        show_default=True,
        help=help,
    )


cpu_option = click.option(
    "--cpu",
    type=click.IntRange(0),
    metavar="N",
    help="Measure on this CPU.  [default: the last on the NIC's NUMA node]",
)
