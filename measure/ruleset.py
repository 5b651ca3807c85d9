"""`filter --ruleset`: times the same packets with and without a rule set, on each of its paths."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from copy import replace
from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from latprobe.host.cpus import choose_cpu, pinned
from latprobe.host.errors import LatprobeError, UsageError
from latprobe.host.machine import this_machine
from latprobe.host.netns import Namespace
from latprobe.host.stop import get_stop_reason
from latprobe.lab.firewall import idle
from latprobe.lab.firewall.flows import PACKETS_PER_S, PAYLOAD_BYTES, Flows, PacketLossError
from latprobe.lab.firewall.interfaces import Direction, InterfaceUsage, check_names
from latprobe.lab.firewall.listing import Listing, read_listing
from latprobe.lab.firewall.loading import load_ruleset
from latprobe.lab.firewall.router import Interfaces, Network, create_network
from latprobe.lab.firewall.ruleset import Ruleset
from latprobe.lab.firewall.survey import Coverage, Survey
from latprobe.timeline.run import Run
from latprobe.timeline.series import Array, Series
from latprobe.timeline.stages import Packets
from latprobe.timeline.sweep import (
    MIN_ROUNDS,
    FlowState,
    PacketPath,
    RuleCost,
    SweepPoint,
    compute_ruleset_cost,
)

_DEFAULT_ROUNDS = 20
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 10, 100
_WARMUP_COUNT = 10  # packets before each block, which bring its rules back into the caches
_NOT_DELIVERED = "the rule set stops the test packets"
_PARTLY_DELIVERED = "the rule set stops some of the test packets, as a rate limit would"
_NO_HANDSHAKE = "the rule set stops the test packets after the first, or their replies"
_ADVICE = "choose what it accepts with --port, --tcp, --in and --out, or add a rule to a copy"


@dataclass(frozen=True, kw_only=True)
class RulesetConfig:
    count: int  # packets for each path and flow state, with the rules and again without
    port: int
    cpu: int | None = None
    ipv6: bool = False
    tcp: bool = False
    input_interface: str | None = None
    output_interface: str | None = None


@dataclass
class _Case:
    """One path and flow state. It is timed while `failure` is None."""

    coverage: Coverage
    flow: FlowState
    failure: str | None = None
    flows: tuple[Flows, ...] = ()  # without the rules, then with them
    blocks_ns: list[tuple[Array, Array]] = field(default_factory=list)  # likewise, for each round

    def describe_failure(self) -> str:
        return f"{self.failure}: {self.coverage.route}"


def measure_ruleset_cost(
    ruleset: Ruleset, config: RulesetConfig, report_progress: Callable[[str], None]
) -> Run:
    """A path or flow state whose packets the rules stop gets a row with the reason."""
    if config.ipv6 and ruleset.ipv6 is False:
        raise UsageError(f"{ruleset.name} is for IPv4", "leave out -6, or give ip6tables-save's")
    check_names(config.input_interface, config.output_interface)
    cpu = choose_cpu(config.cpu)
    report_progress("loading the rules")
    listing, ipv6 = _list_rules(ruleset, config.ipv6 or bool(ruleset.ipv6))
    config = replace(config, cpu=cpu, ipv6=ipv6)

    usages = {path: InterfaceUsage(listing, path, ipv6) for path in listing.find_paths(ipv6)}
    survey = Survey(ruleset, listing, ipv6, config.tcp, config.port)
    coverages = []
    for path, usage in usages.items():
        report_progress(f"finding the rules that {path} packets reach")
        candidates = usage.list_candidates(config.input_interface, config.output_interface)
        coverages.append(survey.choose_route(path, candidates))

    with ExitStack() as stack, pinned(cpu):
        cases = list(_open_cases(stack, ruleset, coverages, ipv6))
        _time_in_rounds(cases, config.count, report_progress)
    if all(case.failure for case in cases):
        reasons = dict.fromkeys(f"{c.coverage.route.path}: {c.describe_failure()}" for c in cases)
        raise LatprobeError("\n".join([f"{ruleset.name} cannot be measured", *reasons]), _ADVICE)
    run = _build_run(ruleset, listing, cases, config)
    run.notes += _describe_interface_choice(usages, config)
    return run


def _list_rules(ruleset: Ruleset, ipv6: bool) -> tuple[Listing, bool]:
    """Return the listing, and whether to use IPv6: also if no rule applies to IPv4."""
    with Namespace.create() as namespace:
        load_ruleset(ruleset, namespace, ipv6)
        listing = read_listing(ruleset, namespace, ipv6)
    for use_ipv6 in (ipv6, True):
        if listing.find_paths(use_ipv6):
            return listing, use_ipv6
    raise LatprobeError(
        f"no rule of {ruleset.name} is on the path of an {'IPv6' if ipv6 else 'IP'} packet",
        "leave out -6"
        if listing.find_paths(False)
        else "only chains that an ip, ip6, inet or netdev hook leads to can be measured",
    )


def _open_cases(
    stack: ExitStack, ruleset: Ruleset, coverages: list[Coverage], ipv6: bool
) -> Iterator[_Case]:
    networks: dict[Interfaces, tuple[Network, Network]] = {}
    for coverage in coverages:
        route, flow_states = coverage.route, get_args(FlowState)
        if coverage.delivery_port is None:
            yield from (_Case(coverage, flow, _NOT_DELIVERED) for flow in flow_states)
            continue
        if route.interfaces not in networks:
            baseline = stack.enter_context(create_network(route.interfaces, ipv6))
            filtered = stack.enter_context(create_network(route.interfaces, ipv6))
            load_ruleset(ruleset, filtered.firewall, ipv6, route.interfaces)
            networks[route.interfaces] = baseline, filtered
        baseline, filtered = networks[route.interfaces]
        flows = (
            stack.enter_context(Flows(baseline, route.without_nat(), route.port)),
            stack.enter_context(Flows(filtered, route, coverage.delivery_port)),
        )
        flows[0].open_states()
        open_states = flows[1].open_states()
        for flow in flow_states:
            if flow not in open_states:
                yield _Case(coverage, flow, _NO_HANDSHAKE)
            elif flow not in coverage.evaluations:
                yield _Case(coverage, flow, _PARTLY_DELIVERED)
            else:
                yield _Case(coverage, flow, flows=flows)


def _time_in_rounds(cases: list[_Case], count: int, report_progress: Callable[[str], None]) -> None:
    """Interleave the blocks in random order, so that drift affects all cases alike."""
    round_count = min(max(count // _MIN_BLOCK_SIZE, MIN_ROUNDS), _DEFAULT_ROUNDS, count)
    round_count = max(round_count, math.ceil(count / _MAX_BLOCK_SIZE))
    for round_index in range(round_count):
        # The first round always runs, so that every case has a result.
        if get_stop_reason() and round_index > 0:
            return
        report_progress(f"timing packets: round {round_index + 1} of {round_count}")
        size = count * (round_index + 1) // round_count - count * round_index // round_count
        for case in random.sample(cases, len(cases)):
            if not case.failure:
                _time_block_pair(case, size)


def _time_block_pair(case: _Case, size: int) -> None:
    if case.flow == "established":
        for flows in case.flows:
            flows.refresh()
    try:
        durations_ns = {
            index: case.flows[index].time_packets(case.flow, _WARMUP_COUNT + size)[_WARMUP_COUNT:]
            for index in random.sample(range(2), 2)
        }
    except PacketLossError:
        case.failure = _PARTLY_DELIVERED
    else:
        case.blocks_ns.append((durations_ns[0], durations_ns[1]))


def _build_run(
    ruleset: Ruleset, listing: Listing, cases: list[_Case], config: RulesetConfig
) -> Run:
    tool = idle.iptables_version(config.ipv6) if ruleset.kind == "iptables" else idle.nft_version()
    points: list[SweepPoint] = []
    costs = []
    is_reached = np.zeros(listing.rule_count, bool)
    for case in cases:
        route = case.coverage.route
        cost = RuleCost(
            filter=ruleset.kind, tool=tool, path=route.path, flow=case.flow, traffic=str(route)
        )
        if case.failure:
            costs.append(replace(cost, basis="unavailable", reason=case.describe_failure()))
            continue
        evaluations = case.coverage.evaluations[case.flow]
        is_reached |= evaluations > 0
        medians_ns = np.array([[np.median(block) for block in pair] for pair in case.blocks_ns])
        costs.append(compute_ruleset_cost(cost, medians_ns, evaluations, this_machine().exact))
        points.append(_build_point(case, 0, "none", 0))
        points.append(_build_point(case, 1, ruleset.kind, listing.rule_count))
    packet_count = sum(point.ns.distribution.n for point in points)
    settings = {
        "count": config.count,
        "cpu": config.cpu,
        "rate": PACKETS_PER_S,
        "size": PAYLOAD_BYTES,
        "ipv6": config.ipv6,
        "tcp": config.tcp,
        "rules": listing.rule_count,
        "ruleset": ruleset.name,
        "interface": config.input_interface,
        "output_interface": config.output_interface,
        "port": config.port,
    }
    return Run(
        command="filter",
        machine=this_machine(),
        settings={name: value for name, value in settings.items() if value is not None},
        notes=_describe_coverage(is_reached),
        packets=Packets(packet_count, packet_count, 0, 0),
        sweep=points,
        rule_costs=costs,
        unreached_rules=listing.find_unreached(is_reached),
    )


def _build_point(case: _Case, index: int, firewall: str, rule_count: int) -> SweepPoint:
    path = case.coverage.route.path
    durations_ns = np.concatenate([pair[index] for pair in case.blocks_ns])
    prefix = f"{firewall}_{rule_count}_{path}_{case.flow}"
    return SweepPoint(
        filter=firewall,
        rules=rule_count,
        ns=Series.of(f"{prefix}_ns", durations_ns),
        raw_ns=Series.of(f"{prefix}_raw_ns", durations_ns),  # there is no overhead to subtract
        path=path,
        flow=case.flow,
    )


def _describe_coverage(is_reached: Array) -> list[str]:
    if is_reached.all():
        return []
    return [
        f"No timed packet reached {np.count_nonzero(~is_reached):,} of the {len(is_reached):,}"
        " rules, so their cost is unknown. Other packets may reach them: see --in, --out, --port,"
        " --tcp and -6."
    ]


def _describe_interface_choice(
    usages: dict[PacketPath, InterfaceUsage], config: RulesetConfig
) -> Iterator[str]:
    options: list[tuple[Direction, str, str | None]] = [
        ("input", "--in", config.input_interface),
        ("output", "--out", config.output_interface),
    ]
    for direction, option, name in options:
        patterns = dict.fromkeys(p for u in usages.values() for p in u.get_patterns(direction))
        listed = ", ".join(list(patterns)[:20])
        if patterns and name is None:
            yield (
                f"The rules name these {direction} interfaces: {listed}. Each path used the one"
                f" that reached the most rules; {option} chooses another."
            )
        elif patterns and name and not any(u.matches(direction, name) for u in usages.values()):
            yield f"No rule names the {direction} interface {name} ({option}). They name: {listed}."
