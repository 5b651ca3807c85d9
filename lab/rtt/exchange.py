"""Times round trips over a transport: finds a pace, warms up, measures."""

import ctypes
import errno
import os
from dataclasses import dataclass

import numpy as np

from latprobe.host.errors import LatprobeError
from latprobe.host.machine import this_machine
from latprobe.host.native import library
from latprobe.host.stop import call_on_stop, get_stop_reason
from latprobe.lab.traffic.worker import worker
from latprobe.timeline.series import Array, Series
from latprobe.timeline.stacks import Stack
from latprobe.timeline.stages import Warmup

_NS_PER_S = 1_000_000_000
_RATES = (10_000, 5_000, 2_000, 1_000, 500, 200, 100, 50, 20, 10, 5, 2, 1)
_TRIAL_TRIPS = 15
_DEFAULT_S = 3
_FIRST_REPLY_S = 2
_SILENCE_S = 5
_TRIP = np.dtype([(field, np.int64) for field in ("due", "sent", "answered")])


@dataclass(frozen=True)
class Load:
    """What every stack is asked to do. None: whatever suits the path."""

    count: int | None
    rate: int | None  # 0: back to back
    size: int
    port: int
    cpu: int
    pings: bool = False  # the bypass stacks send ICMP echo, not UDP


@dataclass(frozen=True)
class Waiting:
    """How the two ends wait."""

    polls: bool
    shares_cpu: bool

    @property
    def far_end_polls(self) -> bool:
        return self.polls and not self.shares_cpu


class _Plan(ctypes.Structure):
    _fields_ = tuple(
        (field, ctypes.c_int64)
        for field in (
            *("count", "warmup", "interval_ns", "silence_ns", "size", "token"),
            *("far_poll_us", "may_sleep", "yields"),
        )
    )


class NoAnswerError(LatprobeError):
    """The far end is not there."""


def time_round_trips(
    name: str, transport: ctypes.c_void_p, load: Load, waiting: Waiting, peer: str
) -> Stack:
    """`peer` names the far end in messages."""
    trial = first_replies(transport, load, waiting, peer)
    rate = _suitable_rate(float(np.nanmin(trial))) if load.rate is None else load.rate
    possible = min(rate or _NS_PER_S, _NS_PER_S / max(1.0, float(np.nanmedian(trial))))
    most = 1_000 if this_machine().emulated else 10_000
    count = load.count or max(10, min(most, int(_DEFAULT_S * possible)))
    warmup = max(1, min(most // 10, max(count // 10, 20), int(possible / 2)))
    trips, error = _exchange(transport, load, waiting, warmup, count, rate, _SILENCE_S)

    early, trips = _since(trips[:warmup], "sent"), trips[warmup:]
    answered = int(np.count_nonzero(trips["answered"]))
    if not answered:
        _raise_if_stopped()
        raise NoAnswerError(f"{peer} stopped answering: {os.strerror(error or errno.ETIMEDOUT)}")
    end_reason = os.strerror(error) if error else get_stop_reason()
    column = name.replace("-", "_")
    return Stack(
        name=name,
        start="request sent",
        end="reply received",
        ns=Series(f"{column}_ns", _since(trips, "sent")),
        intended_ns=Series(f"{column}_intended_ns", _since(trips, "due")) if rate else None,
        sent=len(trips),
        lost=len(trips) - answered,
        rate=rate or None,
        warmup=None if np.isnan(early).all() else Warmup(warmup, float(np.nanmedian(early))),
        note=f"ended after {len(trips):,} of {count:,}: {end_reason}" if end_reason else None,
    )


def first_replies(transport: ctypes.c_void_p, load: Load, waiting: Waiting, peer: str) -> Array:
    """A few round trips, which show that the far end is there."""
    trips, error = _exchange(transport, load, waiting, 0, _TRIAL_TRIPS, 0, _FIRST_REPLY_S)
    if not trips["answered"].any():
        _raise_if_stopped()
        why = f": {os.strerror(error)}" if error else ""
        raise NoAnswerError(f"{peer} does not answer{why}")
    return _since(trips, "sent")


def _raise_if_stopped() -> None:
    if get_stop_reason():
        raise LatprobeError("no round trip was timed")


def _suitable_rate(fastest_ns: float) -> int:
    """Slow enough that requests do not queue. The fastest trip varies least from run to run."""
    top = 1_000 if this_machine().emulated else _RATES[0]
    return next((r for r in _RATES if r <= top and 3 * fastest_ns * r <= _NS_PER_S), 1)


def _since(trips: Array, start: str) -> Array:
    ns: Array = np.where(trips["answered"] != 0, trips["answered"] - trips[start], np.nan)
    return ns


def _exchange(
    transport: ctypes.c_void_p,
    load: Load,
    waiting: Waiting,
    warmup: int,
    count: int,
    rate: int,
    silence_s: int,
) -> tuple[Array, int]:
    """The requests that were sent, and the errno that ended the exchange early, or 0."""
    interval_ns = _NS_PER_S // rate if rate else 0
    plan = _Plan(
        count=warmup + count,
        warmup=warmup,
        interval_ns=interval_ns,
        silence_ns=silence_s * _NS_PER_S,
        size=load.size,
        token=int.from_bytes(os.urandom(4)),
        far_poll_us=interval_ns // 1000 + 1000 if waiting.far_end_polls else 0,
        may_sleep=not waiting.polls or waiting.shares_cpu,
        yields=waiting.polls and waiting.shares_cpu,
    )
    trips, sent = np.empty(plan.count, _TRIP), ctypes.c_int64()
    trips.fill(0)  # np.zeros would leave the page faults to the timed loop
    arguments = ctypes.byref(plan), ctypes.c_void_p(trips.ctypes.data), ctypes.byref(sent)
    exchange = library("rtt").rtt_exchange
    stop = (ctypes.c_int * 1)()
    with (
        call_on_stop(lambda: stop.__setitem__(0, 1)),
        worker(lambda flag: exchange(transport, *arguments, flag), load.cpu, stop) as loop,
    ):
        error = -loop.result()
    # After a stop, the last request may have left early and its reply was not waited for.
    return trips[: max(sent.value - bool(get_stop_reason()), 0)], error
