"""What each observer adds to a UDP send through a veth router, and the error of its own figure."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from bench import peers
from bench.interleaving import interleaved
from bench.places import each_place
from bench.table import print_table
from tests.support.cli import parsed
from tests.support.places import named_chain, p50
from tests.support.truth import Traffic

_ROUNDS = 21


@dataclass(frozen=True)
class Seen:
    """One run under an observer."""

    ns: float  # the sender's own timing
    hits: float | None
    reported_ns: float


def _first_number(output: str) -> int:
    return int(next(line for line in output.splitlines() if line[:1].isdigit()).split()[0])


def _observers(place: Any, argv: list[str], count: int) -> dict[str, Callable[[], Seen]]:
    def under_latprobe(*options: str) -> Seen:
        result = place.latprobe("tx", "--json", *options, "--", *argv)
        document = parsed(result)
        hits = document["probes"]["hits_per_packet"]
        return Seen(_first_number(result.stderr), hits, p50(document["call"]))

    def under_peer(peer: peers.Peer) -> Seen:
        output, durations = peer(place, shlex.join(argv), Path(place.folder))
        assert len(durations) >= 0.9 * count, f"{peer.__name__} recorded {len(durations)} sends"
        hits = None if peer is peers.function_graph else peers.HITS_PER_SEND
        return Seen(_first_number(output), hits, median(durations))

    backends = {"module": "module", "BPF": "bpf"} if place.exact else {}
    own = {
        f"latprobe, {name}": partial(under_latprobe, "--backend", backend)
        for name, backend in backends.items()
    }
    own["latprobe, BPF on tracepoints"] = partial(
        under_latprobe, "--backend", "bpf", "--tracepoints-only"
    )
    others = peers.IN_THE_GUEST if place.exact else peers.WITHOUT_FTRACE
    return own | {name: partial(under_peer, peer) for name, peer in others.items()}


def _row(name: str, runs: list[tuple[Seen, float]]) -> list[object]:
    added = median(seen.ns / true - 1 for seen, true in runs)
    error = median(seen.reported_ns / true - 1 for seen, true in runs)
    hits = runs[0][0].hits
    each = median(seen.ns - true for seen, true in runs) / hits if hits else None
    cost = [f"{hits:.0f}", f"{each:,.0f}"] if hits else ["", ""]
    return [name, f"{added:+.1%}", *cost, f"{error:+z.1%}"]


def _rows(place: Any, argv: list[str], count: int) -> list[list[object]]:
    observers = _observers(place, argv, count)
    runs: dict[str, list[tuple[Seen, float]]] = {name: [] for name in observers}
    rounds = 1 if place.exact else _ROUNDS
    for name, seen, true_ns in interleaved(observers, lambda: int(place.output(argv)), rounds):
        runs[name].append((seen, true_ns))
    return [_row(name, seen) for name, seen in runs.items()]


def main() -> None:
    for _, place, truth in each_place():
        count = 40 if place.exact else 5000
        with named_chain(place, 3) as (sender, _, receiver):
            argv = list(map(str, truth.argv("call", sender, receiver, Traffic(count=count))))
            rows = _rows(place, argv, count)
        print_table(["Observer", "Added", "Hits", "A hit (ns)", "Its figure"], rows)
