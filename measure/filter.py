"""`filter`: `rx` on one private network for each firewall and rule count."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from latprobe.host.errors import LatprobeError
from latprobe.host.machine import this_machine
from latprobe.lab.firewall import idle
from latprobe.lab.firewall.checks import require_on_path
from latprobe.lab.firewall.xdp_filter import xdp_filter_mode, xdp_filtering
from latprobe.measure import rounds
from latprobe.measure.config import PacketFilter, TrafficConfig, record_settings
from latprobe.measure.rx import RxConfig, TestLink, build_workload, open_flow, open_private_link
from latprobe.timeline.run import Run
from latprobe.timeline.stages import IncompleteReason, Packets
from latprobe.timeline.sweep import RuleCost, compute_rule_cost
from latprobe.tracer.capture.blocks import Progress

_LOADERS: dict[str, Callable[..., None]] = {
    "iptables": idle.load_iptables,
    "nftables": idle.load_nft_list,
    "nftables-set": idle.load_nft_set,
}


def sweep_firewalls(
    firewalls: Sequence[str],
    counts: Sequence[int],
    traffic: TrafficConfig,
    packet_filter: PacketFilter,
    progress: Progress,
) -> Run:
    """A firewall that cannot be set up is left out, with the reason."""
    traffic = traffic.apply_defaults(0)
    costs: dict[str, RuleCost] = {}
    tools: dict[str, str] = {}
    with ExitStack() as stack:
        networks = {"none": {0: stack.enter_context(open_private_link(traffic))}}
        for name in firewalls:
            progress(f"loading rules: {name}")
            try:
                tools[name] = _describe_tool(name, traffic.ipv6)
                networks[name] = {n: _open_filtered_link(stack, name, n, traffic) for n in counts}
            except LatprobeError as error:
                reason = error.cause + (f"; {error.fix}" if error.fix else "")
                costs[name] = RuleCost(filter=name, basis="unavailable", reason=reason)
        groups = [
            [_open_case(stack, name, rules, link, traffic) for rules, link in links.items()]
            for name, links in networks.items()
        ]
        results = rounds.measure_in_rounds(groups, traffic, packet_filter, progress)
    for name, group in list(zip(networks, results.groups, strict=True))[1:]:
        costs[name] = _compute_cost(tools[name], group)
    run = _build_filter_run(results, [costs[name] for name in firewalls])
    record_settings(run, traffic, warmup=None, rules=",".join(map(str, counts)))
    return run


def _describe_tool(firewall: str, ipv6: bool) -> str:
    if firewall == "iptables":
        return idle.iptables_version(ipv6)
    return xdp_filter_mode() if firewall == "xdp-filter" else idle.nft_version()


def _open_filtered_link(
    stack: ExitStack, firewall: str, rules: int, traffic: TrafficConfig
) -> TestLink:
    link = stack.enter_context(open_private_link(traffic))
    if firewall == "xdp-filter":
        stack.enter_context(xdp_filtering(link.receiver, rules, traffic.ipv6))
    else:
        _LOADERS[firewall](link.receiver, rules, traffic.ipv6)
    require_on_path(link.sender, link.receiver, link.address, rules)
    return link


def _open_case(
    stack: ExitStack, firewall: str, rules: int, link: TestLink, traffic: TrafficConfig
) -> rounds.Case:
    sender = stack.enter_context(open_flow(link, traffic, RxConfig()))
    return rounds.Case(firewall, rules, build_workload(link, traffic, sender.send, rounds.PATH))


def _compute_cost(tool: str, group: Sequence[rounds.CaseResult]) -> RuleCost:
    points, medians = [result.point for result in group], [result.medians for result in group]
    return compute_rule_cost(tool, points, medians, this_machine().exact)


def _build_filter_run(results: rounds.RoundResults, costs: list[RuleCost]) -> Run:
    every = [result for group in results.groups for result in group]
    counts = [(p.seen, p.complete, p.incomplete, p.lost_events) for p in (r.packets for r in every)]
    seen, complete, incomplete, lost = map(sum, zip(*counts, strict=True))
    reasons: Counter[str] = Counter()
    for result in every:
        reasons.update({each.reason: each.count for each in result.packets.incomplete_reasons})
    listed = [IncompleteReason(*each) for each in reasons.most_common()]
    return Run(
        command="filter",
        machine=this_machine(),
        notes=results.notes,
        packets=Packets(seen, complete, incomplete, lost, incomplete_reasons=listed),
        probes=results.probes,
        sweep=[result.point for result in every],
        rule_costs=costs,
    )
