"""Runs latprobe in this process, and takes the untraced baseline between its rounds.

On a shared machine, sparse traffic's times move by a tenth from one second to the next. So a
baseline from before and after a whole run says little about the run.
"""

import contextlib
import io
import itertools
import json
from collections.abc import Callable, Collection
from typing import Any
from unittest import mock

from latprobe.cli.main import latprobe
from latprobe.tracer.capture.session import ProbeSession


def run_with_baselines(
    arguments: list[Any], measure_untraced: Callable[[], int]
) -> tuple[Any, list[int]]:
    """Return the report, and a baseline from before each time that all probes are attached."""
    baselines, attach_probes, attach_counter = [], ProbeSession.attach_probes, itertools.count()

    def attach_after_baseline(session: ProbeSession, names: Collection[str] | None = None) -> None:
        # latprobe times the first attachment, and would plan fewer rounds if it held a baseline.
        if names is None and next(attach_counter):
            attach_probes(session, ())
            baselines.append(measure_untraced())
        attach_probes(session, names)

    with (
        mock.patch.object(ProbeSession, "attach_probes", attach_after_baseline),
        contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())) as output,
    ):
        latprobe(list(map(str, arguments)), standalone_mode=False)
    output.seek(0)
    return json.load(output), baselines
