"""The machines that the packet benchmarks run on, each with the untraced timing program."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

from tests.support.guest import KERNELS, Guest
from tests.support.places import Here
from tests.support.truth import Truth


def select_machines(names: Iterable[str]) -> list[str]:
    """LATPROBE_BENCH_ON, a list such as `here,6.1`, narrows `names`."""
    return [name for name in names if name in os.environ.get("LATPROBE_BENCH_ON", name).split(",")]


def each_place(here: bool = True, guests: bool = True) -> Iterator[tuple[str, Any, Truth]]:
    for name in select_machines(["here"] * here + [*KERNELS] * guests):
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            if name == "here":
                title, place = f"this machine ({os.uname().release})", Here(folder)
            else:
                title = f"exact guest {name}"
                place = stack.enter_context(Guest(name, exact=True, folder=folder))
            print(f"### {title}\n", flush=True)
            yield name, place, Truth(place, folder)
