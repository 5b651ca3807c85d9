"""Latency against the number of rules: a table, a plot, and what a rule costs."""

from collections.abc import Iterator

import numpy as np
from rich.console import RenderableType
from rich.text import Text

from latprobe.cli.text import duration, number
from latprobe.cli.views.layout import heading, plain, remark, table
from latprobe.timeline.run import Run
from latprobe.timeline.sweep import Estimate, RuleCost, RuleRange

_WIDTH, _HEIGHT = 64, 12
_MAX_UNREACHED_ROWS = 10
_MARKS = {"none": ".", "iptables": "i", "nftables": "n", "nftables-set": "s", "xdp-filter": "x"}
_COLOURS = {"i": "red", "n": "yellow", "s": "green", "x": "cyan"}

Medians = dict[str, dict[int, float]]  # by firewall and rule count


def render(run: Run) -> Iterator[RenderableType]:
    if any(cost.path for cost in run.rule_costs or []):
        yield from _render_paths(run)
        return
    medians: Medians = {}
    for point in run.sweep or []:
        if point.ns.stats:
            medians.setdefault(point.filter, {})[point.rules] = point.ns.stats.p50
    counts = sorted({rules for line in medians.values() for rules in line})
    yield heading("From arrival to the reader, p50 ns")
    yield table(
        ["rules", *medians],
        ([number(n), *(number(line.get(n)) for line in medians.values())] for n in counts),
    )
    yield from _render_basis(run)
    if len(counts) > 1:
        yield heading("Against rules")
        yield from _render_plot(medians, counts[-1])
    if run.rule_costs:
        yield from _render_costs(run.rule_costs, "ruleset" in run.settings)


def _render_paths(run: Run) -> Iterator[RenderableType]:
    costs = run.rule_costs or []
    baselines_ns = {
        (point.path, point.flow): point.ns.stats.p50
        for point in run.sweep or []
        if point.filter == "none" and point.ns.stats
    }
    yield heading("What the rule set adds to a packet, p50 ns")
    yield table(
        ["path", "<flow", "no rules", "added", "95% interval", "reached", "per rule"],
        (
            [
                str(cost.path),
                str(cost.flow),
                number(baselines_ns.get((cost.path, cost.flow))),
                *_format_estimate(cost.added_ns, 0),
                number(cost.rules_reached),
                _format_estimate(cost.per_rule_ns, 2)[0],
            ]
            for cost in costs
        ),
    )
    yield remark(
        f"Measured without probes, from send to delivery, with {costs[0].tool}."
        f" Reached: how many of the {run.settings.get('rules'):,} rules the packets evaluate."
    )
    for path, traffic in {cost.path: cost.traffic for cost in costs if not cost.reason}.items():
        yield remark(f"{path}: {traffic}")
    for cost in costs:
        if cost.reason:
            yield remark(f"{cost.path}, {cost.flow} flow: unavailable; {cost.reason}")
    if run.unreached_rules:
        yield from _render_unreached(run.unreached_rules)


def _render_unreached(ranges: list[RuleRange]) -> Iterator[RenderableType]:
    yield heading("Rules that no timed packet reached")
    largest = sorted(ranges, key=lambda rules: rules.first - rules.last)[:_MAX_UNREACHED_ROWS]
    yield table(
        ["table", "<chain", "first", "last"],
        ([rules.table, rules.chain, number(rules.first), number(rules.last)] for rules in largest),
    )
    if omitted_count := len(ranges) - len(largest):
        yield remark(f"And {omitted_count:,} more chains; --json lists them all.")


def _render_basis(run: Run) -> Iterator[RenderableType]:
    packets, probes = run.packets, run.probes
    if packets and probes:
        how = "measured in place" if probes.basis == "measured" else probes.basis
        yield remark(
            f"Measured on {packets.complete:,} of {packets.seen:,} packets."
            f" Subtracted {duration(probes.cost_ns)} per probe hit ({how})."
        )


def _render_plot(medians: Medians, max_rules: int) -> Iterator[RenderableType]:
    values = [ns for line in medians.values() for ns in line.values()]
    low, high = min(values), max(*values, 1.2 * min(values), 1)

    def row(ns: float) -> int:
        return round((high - ns) / (high - low) * (_HEIGHT - 1))

    cells = [[" "] * _WIDTH for _ in range(_HEIGHT)]
    if baseline := medians.get("none"):
        cells[row(baseline[0])] = ["."] * _WIDTH
    firewalls = {name: line for name, line in medians.items() if name != "none"}
    for line_index, (name, line) in enumerate(firewalls.items()):
        columns = [round(rules / max_rules * (_WIDTH - 1)) for rules in line]
        # The lines take columns in turn, so that one cannot hide another.
        between = [c for c in range(columns[0], columns[-1]) if c % len(firewalls) == line_index]
        for column in (*between, *columns):
            ns = float(np.interp(column, columns, list(line.values())))
            cells[row(ns)][column] = _MARKS.get(name, "?")
    for at, marks in enumerate(cells):
        labelled = at in (0, _HEIGHT // 2, _HEIGHT - 1)
        label = duration(high - at * (high - low) / (_HEIGHT - 1)) if labelled else ""
        drawn = Text.assemble(*((mark, _COLOURS.get(mark, "dim")) for mark in marks))
        yield plain(f"{label:>11} |", "dim") + drawn
    yield plain(f"{'':12}+{'-' * _WIDTH}", "dim")
    yield plain(f"{'':13}0{f'{max_rules:,} rules':>{_WIDTH - 1}}", "dim")
    yield remark("   ".join(f"{_MARKS.get(name, '?')} {name}" for name in medians))


def _render_costs(costs: list[RuleCost], is_ruleset: bool) -> Iterator[RenderableType]:
    """`is_ruleset`: a run saved by version 0.1.0, which measured the input path only."""
    yield heading("What the rule set adds" if is_ruleset else "What a rule costs")
    rows = [
        [
            cost.filter,
            *(
                _format_estimate(cost.added_ns, 0)
                if is_ruleset
                else _format_estimate(cost.per_rule_ns, 2)
            ),
            cost.grew or ("none stands out" if cost.per_rule_ns.low is not None else "-"),
        ]
        for cost in costs
        if cost.per_rule_ns
    ]
    if rows:
        yield table(["firewall", "ns", "95% interval", "<stage that grew"], rows)
    for cost in costs:
        if cost.tool:
            yield remark(f"{cost.filter}: {cost.tool}")
        if cost.reason:
            yield plain(f"  {cost.filter}: {cost.basis}; {cost.reason}", "yellow")


def _format_estimate(estimate: Estimate | None, digits: int) -> tuple[str, str]:
    """Return the value and its interval."""
    if estimate is None:
        return "-", "-"
    form = f"z,.{digits}f"
    known = estimate.low is not None and estimate.high is not None
    interval = f"{estimate.low:{form}} to {estimate.high:{form}}" if known else "-"
    return f"{estimate.value:{form}}", interval
