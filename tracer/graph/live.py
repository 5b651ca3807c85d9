"""The map step: which functions this kernel and driver really run for a packet."""

import os
from collections.abc import Callable, Iterator, Sequence

from latprobe.timeline.calls import Call
from latprobe.tracer.graph.events import convert_events_to_calls, name_event_leaves
from latprobe.tracer.graph.session import NoFunctionGraph, TracerBusy, TraceScope, function_graph
from latprobe.tracer.recorded.text import read_text

__all__ = ["NoFunctionGraph", "TracerBusy", "get_base_name", "map_calls"]

_MAX_TEXT_BYTES = 32 << 20  # bounds the work where other traffic fills the buffer of every CPU

# On x86 every interrupt's handlers run between these two, as callees of whatever was running.
_INTERRUPT_BEGINS = "irq_enter_rcu"
_INTERRUPT_ENDS = "irq_exit_rcu"
_AFTER_INTERRUPT = "irqentry_exit_cond_resched"


def map_calls(
    roots: Sequence[str], traffic: Callable[[], object], scope: TraceScope | None = None
) -> list[Call]:
    """One tree for each outermost call of any of `roots` that completes during `traffic()`.

    Trees and children are in call order, unmerged. Roots that the kernel lacks are ignored, and
    a root stands for its clones too (`ip_rcv_core.isra.0`). An interrupt is cut out of the call
    that it struck, with its time; roots that ran inside it follow as trees of their own.
    The events of `scope` are leaves; see events.py.
    Raises NoFunctionGraph or TracerBusy before `traffic` is called.
    """
    scope = scope or TraceScope()
    with function_graph(_patterns(roots), scope) as armed:
        if armed is None:
            return []
        tracefs, instance = armed
        tracefs.write(f"{instance}tracing_on", "1")
        traffic()
        tracefs.write(f"{instance}tracing_on", "0")
        with os.fdopen(tracefs.open(f"{instance}trace"), "rb") as trace:
            text = trace.read(_MAX_TEXT_BYTES)
    text, events = convert_events_to_calls(text) if scope.events else (text, [])
    trees = outermost(read_text([text], separate_calls=True).tree(), roots)
    name_event_leaves(trees, events)
    return trees


def get_base_name(call: Call) -> str:
    """Return the function's name without a clone's suffix, such as `.constprop.0`."""
    return call.name.partition(".")[0]


def outermost(calls: list[Call], roots: Sequence[str]) -> list[Call]:
    """The completed calls of `roots` among and under `calls`, freed of interrupts."""
    trees = []
    for call in calls:
        if call.calls and get_base_name(call) in roots:
            interrupts = _cut_interrupts(call)
            trees += [call, *outermost(interrupts, roots)]
        else:
            trees += outermost(call.children, roots)
    return trees


def _cut_interrupts(call: Call) -> list[Call]:
    cut: list[Call] = []
    kept = []
    interrupted = False
    for child in call.children:
        interrupted |= child.name == _INTERRUPT_BEGINS
        if interrupted or child.name.endswith(_AFTER_INTERRUPT):
            cut.append(child)
        elif child.calls:
            cut += _cut_interrupts(child)
            kept.append(child)
        interrupted &= child.name != _INTERRUPT_ENDS
    call.children = kept
    if call.name.startswith("0x"):
        call.name = "unknown"  # the address would give away the kernel's layout
    if call.total_ns is not None:
        call.total_ns = max(call.total_ns - sum(part.total_ns or 0 for part in cut), 0)
    return cut


def _patterns(roots: Sequence[str]) -> list[str]:
    """Few globs that match all of `roots`, their clones, and little else.

    For each glob the kernel looks up the name of every function, some 40,000 of them.
    So one glob spells several roots, with a class of letters in each position.
    """
    return [
        "".join(f"[{''.join(sorted(set(letters)))}]" for letters in zip(*group, strict=False)) + "*"
        for group in _groups(sorted({root[:24] for root in roots}, key=lambda r: (len(r), r)))
    ]


def _groups(names: list[str]) -> Iterator[list[str]]:
    """The longer the shortest name, the more can share its glob before strangers match."""
    while names:
        size = min(max(len(names[0]) // 2, 1), 8)
        yield names[:size]
        names = names[size:]
