"""The receive budget of the textbook interrupt handler, from the times of its steps."""

from copy import replace

import numpy as np

from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Stage

_MODEL = "half of the status read: an interrupt is a write, so it crosses the link one way"


def budget(column: str, steps: list[Stage], name: str = "budget") -> tuple[list[Stage], Stage]:
    """The steps with interrupt delivery put before them, and their sum in each replay.

    The first of `steps` is the status read. `column` prefixes the names of the new series.
    """
    delivery = Stage(
        name="interrupt_delivery",
        basis="modelled",
        reason=_MODEL,
        start="the NIC raises the interrupt",
        end="it reaches the CPU",
        ns=Series.of(f"{column}_interrupt_delivery_ns", _rows(steps[0]) / 2),
    )
    path = [delivery, *steps]
    return path, replace(
        delivery,
        name=name,
        reason="the sum of the textbook handler's steps, not what the driver does",
        end=steps[-1].end,
        ns=Series.of(f"{column}_{name}_ns", np.sum([_rows(step) for step in path], axis=0)),
    )


def _rows(step: Stage) -> Array:
    rows = step.ns.rows() if step.ns else None
    if rows is None:
        raise ValueError(f"{step.name} has no samples")
    return rows
