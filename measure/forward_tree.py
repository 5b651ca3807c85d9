"""Cuts one forwarded packet's calls out of all that function_graph saw during a ping."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from latprobe.host.interfaces import Interface
from latprobe.measure.call_trees import trace_call_trees
from latprobe.timeline.calls import Call
from latprobe.topology.interrupts import interrupts
from latprobe.tracer.capture.blocks import Progress
from latprobe.tracer.graph.events import list_events, remove_events
from latprobe.tracer.graph.live import get_base_name
from latprobe.tracer.graph.session import TraceScope

_INTERRUPT = "__handle_irq_event_percpu"
_ROOTS = (_INTERRUPT, "net_rx_action", "__napi_poll")
_EVENTS = ("irq:irq_handler_entry", "net:net_dev_queue")
_FORWARDS = ("ip_forward", "ip6_forward")
_SCHEDULES = ("__napi_schedule", "__napi_schedule_irqoff")
_MAX_LINK_HEADER_BYTES = 22  # Ethernet with two VLAN tags

type _CallChain = list[Call]  # from a root down


@dataclass(frozen=True)
class Request:
    """What tells the echo request from other forwarded packets."""

    output_name: str
    ip_length: int
    input_irqs: frozenset[int] = frozenset()  # empty if unknown


def trace_forwarding(
    interfaces: Sequence[Interface], ip_length: int, ping: Callable[[], object], progress: Progress
) -> tuple[list[Call], list[str]]:
    """Return the calls that forward `ping`'s request between the two `interfaces`, and notes."""
    address = interfaces[0].pci_address
    irqs = interrupts(address) if address else []
    request = Request(interfaces[1].name, ip_length, frozenset(each.irq for each in irqs))
    irq_cpus = frozenset(cpu for each in irqs for cpu in each.cpus)
    trees, notes = trace_call_trees(_ROOTS, ping, progress, TraceScope(irq_cpus, _EVENTS))
    # RPS and threaded NAPI forward on a CPU other than the interrupt's.
    if irq_cpus and not notes and not _find_requests(trees, request, checks_length=True):
        trees, notes = trace_call_trees(_ROOTS, ping, progress, TraceScope(events=_EVENTS))
    return ([], notes) if notes else select_forwarding_trees(trees, request)


def select_forwarding_trees(
    trees: Sequence[Call], request: Request
) -> tuple[list[Call], list[str]]:
    """Return the request's interrupt, if it had one, the softirq that sent it on, and notes."""
    exact = _find_requests(trees, request, checks_length=True)
    # Fragmentation and IPsec change the length.
    candidates = exact or _find_requests(trees, request, checks_length=False)
    if not candidates:
        cause = f"function_graph saw no IP packet forwarded to {request.output_name}"
        return [], [f"There is no call tree: {cause}."]
    notes = []
    if len(exact) != 1:
        notes.append(
            "The call tree may be another packet's: of those forwarded to"
            f" {request.output_name} during the ping, {len(exact) or 'none'} had its length."
        )
    index, chain = candidates[0]
    interrupt = _find_interrupt([*trees[index:], *trees[:index]], chain, request.input_irqs)
    return remove_events([*interrupt, _prune_siblings(chain)]), notes


def _find_requests(
    trees: Sequence[Call], request: Request, checks_length: bool
) -> list[tuple[int, _CallChain]]:
    """Return each matching packet's index in `trees`, and the chain that forwards it."""

    def is_match(fields: dict[str, str]) -> bool:
        return fields["dev"] == request.output_name and (
            not checks_length
            or 0 <= int(fields["len"]) - request.ip_length <= _MAX_LINK_HEADER_BYTES
        )

    return [
        (index, chain)
        for index, tree in enumerate(trees)
        for chain in _list_chains(tree, _FORWARDS)
        if any(map(is_match, list_events(chain[-1], "net_dev_queue")))
    ]


def _find_interrupt(trees: Sequence[Call], chain: _CallChain, irqs: frozenset[int]) -> list[Call]:
    """Return the last of `trees` that can have scheduled the poll in `chain`, if any."""
    names = [get_base_name(call) for call in chain]
    if "process_backlog" in names:
        return []
    poll = next((callee for caller, callee in pairwise(names) if caller == "__napi_poll"), "")
    candidates = [
        tree
        for tree in reversed(trees)
        if get_base_name(tree) == _INTERRUPT and any(_list_chains(tree, _SCHEDULES))
    ]
    if irqs:
        return [
            tree
            for tree in candidates
            if any(int(fields["irq"]) in irqs for fields in list_events(tree, "irq_handler_entry"))
        ][:1]

    def measure_shared_prefix(interrupt: Call) -> int:
        """Without IRQ numbers: most drivers give their handler and their poll one prefix."""
        return max(_count_shared_prefix(poll, handler.name) for handler in interrupt.children)

    return sorted(candidates, key=measure_shared_prefix, reverse=True)[:1]


def _count_shared_prefix(first: str, second: str) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False))))


def _list_chains(call: Call, names: Sequence[str]) -> Iterator[_CallChain]:
    """Yield the chain from `call` down to each outermost call of any of `names`."""
    if get_base_name(call) in names:
        yield [call]
    else:
        for child in call.children:
            yield from ([call, *chain] for chain in _list_chains(child, names))


def _prune_siblings(chain: _CallChain) -> Call:
    """Drop other packets and other NICs: a sibling of the same name as a call in `chain`."""
    call, *below = chain
    if not below:
        return call
    children = [
        _prune_siblings(below) if child is below[0] else child
        for child in call.children
        if child is below[0] or child.name != below[0].name
    ]
    return call.with_children(children)
