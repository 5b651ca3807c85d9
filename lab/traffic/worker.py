"""Runs a C loop in a pinned thread, which leaves the calling thread free to read probes."""

import ctypes
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from latprobe.host.cpus import pinned

StopFlag = ctypes.Array[ctypes.c_int]


@contextmanager
def worker[Result](
    loop: Callable[[StopFlag], Result], cpu: int, stop: StopFlag | None = None
) -> Iterator[Future[Result]]:
    """Starts `loop(stop)` on `cpu`. Leaving the block sets `*stop`, and waits for the loop.

    C sees the flag as `const volatile int *`, and must look at it several times a second.
    """
    if stop is None:
        stop = (ctypes.c_int * 1)()

    def pinned_loop() -> Result:
        with pinned(cpu):
            return loop(stop)

    with ThreadPoolExecutor(1) as pool:
        try:
            yield pool.submit(pinned_loop)
        finally:
            stop[0] = 1
