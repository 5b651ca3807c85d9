"""Turns SIGINT, SIGTERM and SIGHUP into a request to stop the measurement."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from latprobe.host.stop import StopScope

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# Shells, sudo and timeout(1) deliver one signal twice, so an immediate repeat must not abort.
_ABORT_DELAY_S = 5


def is_signal_reason(reason: str) -> bool:
    return reason in map(_format_reason, _SIGNALS)


def _format_reason(number: int) -> str:
    return f"interrupted by {signal.Signals(number).name}"


@contextmanager
def handle_stop_signals(scope: StopScope) -> Iterator[None]:
    """Request a stop on a signal, and raise KeyboardInterrupt if no loop polls `scope` yet.

    A repeat after `_ABORT_DELAY_S` also raises it, to end a command that is blocked.
    """
    first_signal_s: float | None = None

    def handle_signal(number: int, _frame: object) -> None:
        nonlocal first_signal_s
        scope.request_stop(_format_reason(number))
        now_s = time.monotonic()
        first_signal_s = first_signal_s or now_s
        if not scope.is_polled or now_s - first_signal_s >= _ABORT_DELAY_S:
            raise KeyboardInterrupt

    with ExitStack() as stack:
        for number in _SIGNALS:
            if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                continue  # nohup
            stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        yield
