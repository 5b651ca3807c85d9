"""Reported medians against untraced truth, in interleaved rounds."""

from copy import replace
from statistics import mean, median
from typing import Any

from bench.between_rounds import run_with_baselines
from bench.places import each_place
from bench.table import print_table
from tests.support.cli import parsed
from tests.support.places import named_chain, p50
from tests.support.truth import Traffic, Truth

_EXACT = {
    "tx": [Traffic(), Traffic("tcp", 1200, ipv6=True), Traffic("udp", 9000)],
    "tx -- COMMAND": [Traffic(), Traffic("udp", 1000, ipv6=True), Traffic("tcp", 4000)],
    "route": [Traffic("icmp", 56), Traffic("icmp", 1300, ipv6=True)],
    "rx": [Traffic(), Traffic("tcp", 1000, ipv6=True)],
    "rx -- COMMAND": [Traffic("udp", 600, ipv6=True), Traffic("tcp", 64)],
}
_DENSE, _SPARSE = Traffic(count=100_000), Traffic(rate=100, count=600)
_BRIEF = replace(_DENSE, count=20_000)
# TCP acknowledges every other small send, and the median of two equal peaks is either of them.
_REAL = {
    "tx": [_DENSE, _SPARSE, replace(_DENSE, protocol="tcp", size=4000, ipv6=True)],
    "tx -- COMMAND": [_BRIEF, replace(_SPARSE, count=200)],
    "route": [
        *(replace(traffic, protocol="icmp", size=56) for traffic in (_DENSE, _SPARSE)),
        replace(_DENSE, protocol="icmp", size=900, ipv6=True),
    ],
    "rx": [_DENSE, _SPARSE, replace(_DENSE, size=1100, ipv6=True)],
}
_OPTIONS = {"tx": ["--no-map"], "route": ["--ping", "--private", "--no-map"], "rx": []}
_AFTER_DELIVERY = ("transport", "socket_queue", "wakeup", "copy")
_MODES = {"tx": "call", "rx": "delivery"}
_RUNS = {0: 9, 100: 21}  # by rate. A median of 9 sparse runs can stray over 5% by chance
_BRIEF_REPEATS = 10  # averaged: a shared core flips between two speeds, a seventh apart
_TRUTH_PACKETS = {0: 3000, 100: 10}  # between two rounds, by rate


class Case:
    def __init__(self, place: Any, truth: Truth, name: str, hosts: Any, traffic: Traffic) -> None:
        self._place, self._truth, self._hosts, self._traffic = place, truth, hosts, traffic
        self._command, self._is_foreign = name.split()[0], name.endswith("COMMAND")

    def run(self) -> tuple[float, float, float]:
        """The truth, the reported median, and the uncorrected one."""
        if self._traffic is _BRIEF:
            repeats = [self._between_truths() for _ in range(_BRIEF_REPEATS)]
            true, reported, raw = map(mean, zip(*repeats, strict=True))
            return true, reported, raw
        # A COMMAND's probes stay attached throughout, so its run has no rounds.
        if self._place.exact or self._is_foreign:
            return self._between_truths()
        return self._around_truths()

    def _between_truths(self) -> tuple[float, float, float]:
        before = self._untraced(self._traffic)
        document = parsed(self._place.latprobe(*self._arguments()))
        return mean([before, self._untraced(self._traffic)]), *self._reported(document)

    def _around_truths(self) -> tuple[float, float, float]:
        brief = replace(self._traffic, count=_TRUTH_PACKETS[self._traffic.rate])
        document, truths = run_with_baselines(self._arguments(), lambda: self._untraced(brief))
        return median(truths), *self._reported(document)

    def _arguments(self) -> list[Any]:
        if self._is_foreign:
            argv = self._truth.argv(_MODES[self._command], *self._hosts, self._traffic)
            return [self._command, "--json", "--", *argv]
        return [self._command, "--json", *_OPTIONS[self._command], *self._traffic.options()]

    def _reported(self, document: Any) -> tuple[float, float]:
        parts = [document["call" if self._command == "tx" else "total"]]
        if self._command == "rx" and self._traffic.protocol == "tcp":
            # A local TCP packet carries its departure time, so it is stamped only on delivery.
            parts = [s for s in document["stages"] if s["name"] in _AFTER_DELIVERY and s["ns"]]
        return sum(map(p50, parts)), sum(p50(part, "raw_ns") for part in parts)

    def _untraced(self, traffic: Traffic) -> int:
        if self._command == "route":
            return int(self._truth.router_ns(*self._hosts, traffic))
        if self._command == "rx" and self._place.exact and not self._is_foreign:
            return int(self._truth.receive_ns(*self._hosts, traffic))
        return int(self._truth.timed(_MODES[self._command], *self._hosts, traffic))


def row(place: Any, truth: Truth, name: str, traffic: Traffic) -> list[object]:
    runs = []
    for _ in range(1 if place.exact else _RUNS[traffic.rate]):
        # A new one each time: with cold caches, like networks differ for life by up to 5%.
        with named_chain(place, 3 if name == "route" else 2) as hosts:
            runs.append(Case(place, truth, name, hosts, traffic).run())
    errors = [reported / true - 1 for true, reported, _ in runs]
    return [
        f"`{name}`",
        traffic,
        f"{median(true for true, *_ in runs):,.0f}",
        f"{median(errors):+z.1%}",
        f"{min(errors):+z.1%} to {max(errors):+z.1%}" if len(errors) > 1 else "",
        f"{median(raw / true - 1 for true, _, raw in runs):+.0%}",
    ]


def main() -> None:
    for _, place, truth in each_place():
        cases = _EXACT if place.exact else _REAL
        rows = [row(place, truth, name, load) for name in cases for load in cases[name]]
        print_table(["Command", "Traffic", "Truth (ns)", "Reported", "Runs", "Uncorrected"], rows)
