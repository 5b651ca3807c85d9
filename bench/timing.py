"""A whole command's time and memory, from its start to its exit."""

import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path


def best_seconds(command: Sequence[object], tries: int = 3) -> float:
    """The fastest of some runs, since other work only ever adds. Each must succeed."""
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)
        times.append(time.perf_counter() - start)
    return min(times)


def seconds_and_mib(command: Sequence[object], output: Path) -> tuple[float, float]:
    """Of one run, which must succeed. The memory is the peak resident size of its largest process.

    GNU time starts it, because a child of this process would inherit this process's own peak.
    """
    with tempfile.NamedTemporaryFile() as kib, output.open("wb") as file:
        argv = ["time", "--format=%M", f"--output={kib.name}", *map(str, command)]
        start = time.perf_counter()
        subprocess.run(argv, stdout=file, stderr=subprocess.DEVNULL, check=True)
        return time.perf_counter() - start, int(kib.read()) / 1024
