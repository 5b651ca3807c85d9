"""The one mechanism by which a measurement ends early and keeps its results.

The caller opens `open_stop_scope()`. A signal handler, or code that detects a fault, calls
`request_stop`. Every measuring loop polls `get_stop_reason` and returns what it has so far.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from latprobe.host.errors import LatprobeError

StopCheck = Callable[[], str | None]  # returns a reason to stop, or None

_TIMEOUT_REASON = "the deferred stop timed out"


@dataclass
class StopScope:
    """The stop state of one measurement. Any thread may call `request_stop` on it."""

    reason: str | None = None
    # False during set-up, when there is no result to keep and no loop that would see `reason`.
    is_polled: bool = False
    checks: list[StopCheck] = field(default_factory=list)
    callbacks: list[Callable[[], object]] = field(default_factory=list)

    def request_stop(self, reason: str) -> None:
        """Record `reason` unless there is one already: later faults often follow from it."""
        self.reason = self.reason or reason
        for callback in list(self.callbacks):
            callback()


_current_scope: ContextVar[StopScope] = ContextVar("stop_scope")


@contextmanager
def open_stop_scope() -> Iterator[StopScope]:
    """Give this thread, and threads that run in a copy of its context, a new stop state."""
    scope = StopScope()
    with _current_scope.set(scope):
        yield scope


def request_stop(reason: str) -> None:
    """Ask the current measurement to end. `reason` is a clause, such as "eth0 was deleted".

    Outside a scope no loop would see the request, so it is raised as a LatprobeError.
    """
    if (scope := _current_scope.get(None)) is None:
        raise LatprobeError(reason)
    scope.request_stop(reason)


def get_stop_reason() -> str | None:
    """Return why the measurement must end, or None. Call it only once measuring has begun."""
    scope = _get_scope()
    scope.is_polled = True
    for check in scope.checks:
        if not scope.reason and (reason := check()):
            scope.request_stop(reason)
    return scope.reason


@contextmanager
def add_stop_check(check: StopCheck) -> Iterator[None]:
    """Run `check` on each `get_stop_reason` inside the block, for a fault that raises nothing."""
    checks = _get_scope().checks
    checks.append(check)
    try:
        yield
    finally:
        checks.remove(check)


@contextmanager
def call_on_stop(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` on a stop request, for a thread whose polling would disturb the timing."""
    callbacks = _get_scope().callbacks
    callbacks.append(callback)
    try:
        if get_stop_reason():
            callback()
        yield
    finally:
        callbacks.remove(callback)


@contextmanager
def defer_stop(timeout_s: float = math.inf) -> Iterator[None]:
    """Hide outside stop requests from a short step that the results need, such as calibration.

    A fault inside the block, or `timeout_s`, still ends the step.
    """
    outer_scope = _current_scope.get(None)
    if outer_scope is None:
        yield
        return
    outer_scope.is_polled = True
    deadline = time.monotonic() + timeout_s
    with open_stop_scope() as scope:
        scope.checks.append(lambda: _TIMEOUT_REASON if time.monotonic() > deadline else None)
        try:
            yield
        finally:
            if scope.reason and scope.reason != _TIMEOUT_REASON:
                outer_scope.request_stop(scope.reason)


@contextmanager
def suppress_after_stop() -> Iterator[None]:
    """Skip the rest of an optional step that fails after a stop, as when its device is gone."""
    try:
        yield
    except LatprobeError, OSError:
        if not get_stop_reason():
            raise


def _get_scope() -> StopScope:
    """Return the current scope, or a throwaway one that nothing can stop."""
    return _current_scope.get(None) or StopScope()
