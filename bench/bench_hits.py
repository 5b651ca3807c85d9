"""What a BPF probe hit costs, beside a tracefs event and the least that any BPF tracer pays.

LATPROBE_BENCH_ROUNDS sets the number of runs on a real CPU.
"""

import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import numpy as np

from bench.peers import with_tracefs
from bench.places import each_place
from bench.table import print_table
from latprobe.timeline.series import trimmed_mean
from tests.support.places import named_chain
from tests.support.truth import Traffic

_ROUNDS = int(os.environ.get("LATPROBE_BENCH_ROUNDS", 300))
_ROOT = Path(__file__).parents[1]


def _typical(ns: Any) -> Any:
    """The mean of the middle 60%. A shared core has two speeds, and a median jumps between them."""
    return trimmed_mean(ns, parts=5)


def _ratio(own: list[float], peer: list[float]) -> str:
    """With its 95% interval by resampling."""
    text = f"{_typical(own) / _typical(peer):.3f}"
    if len(own) == 1:
        return text
    dice = np.random.default_rng(0)
    above, below = (_typical(dice.choice(ns, (2000, len(ns)))) for ns in (own, peer))
    low, high = np.quantile(above / below, [0.025, 0.975])
    return f"{text} ({low:.2f} to {high:.2f})"


def _row(place: Any, command: str, netns: str, argv: list[Any]) -> list[object]:
    words = [sys.executable, "-m", "bench.observed", command, netns, 1 if place.exact else _ROUNDS]
    script = f"cd {shlex.quote(str(_ROOT))}; {shlex.join(map(str, [*words, *argv]))}"
    seen = json.loads(with_tracefs(place, script))
    hits, added = seen["hits"], seen["added_ns"]
    each = (f"{_typical(added[name]) / hits:.0f}" for name in ("bare", "latprobe", "tracefs"))
    return [f"`{command}`", hits, *each, _ratio(added["latprobe"], added["tracefs"])]


def main() -> None:
    for _, place, truth in each_place():
        count = 40 if place.exact else 1500
        datagrams, pings = Traffic(count=count), Traffic("icmp", 56, count=count)
        with named_chain(place, 3) as (near, middle, far):
            cases = {
                "tx": truth.argv("call", near, middle, datagrams),
                "route": truth.argv("detour", near, far, pings, middle.path, middle.ipv4),
                "rx": truth.argv("delivery", near, middle, datagrams),
            }
            if place.kernel == "6.1":  # it has no tracepoint where a packet joins its socket
                del cases["rx"]
            rows = [_row(place, command, middle.path, argv) for command, argv in cases.items()]
        print_table(["ns a hit", "Hits", "Bare stamp", "latprobe", "tracefs", "Ratio"], rows)
