"""Chooses the functions of a call tree whose own times are worth probing."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from latprobe.timeline.calls import Call

# The whole machine calls these all the time; a name with a dot is a clone, which has no BTF.
_UNSUITABLE = re.compile(r"\.|spin_|rcu|preempt|local_bh|cond_resched|^unknown$|ktime|clock|tsc")


def select_functions_to_profile(trees: Sequence[Call], max_count: int) -> tuple[str, ...]:
    """The functions that did most themselves, then those that best divide what is left."""
    calls = [call for tree in trees for call in _walk_calls(tree)]
    counts = Counter(call.name for call in calls)
    leaves = sorted(call.total_ns or 0 for call in calls if not call.children)
    overhead = leaves[len(leaves) // 4] if leaves else 0  # the tracer's, for one call

    def compute_own_ns(call: Call) -> float:
        inner = sum((child.total_ns or 0) + overhead / 2 for child in call.children)
        return max((call.total_ns or 0) - inner - overhead / 2, overhead / 4)

    suitable = {name for name, n in counts.items() if n <= 3 and not _UNSUITABLE.search(name)}
    busiest = sorted(
        (call for call in calls if call.name in suitable), key=compute_own_ns, reverse=True
    )
    chosen = dict.fromkeys(call.name for call in busiest[: max_count // 4])
    weights: dict[int, float] = {}

    def weigh_call(call: Call) -> float:
        """The time in a call that no chosen function under it accounts for."""
        below = [(child.name, weigh_call(child)) for child in call.children]
        weights[id(call)] = compute_own_ns(call) + sum(
            ns for name, ns in below if name not in chosen
        )
        return weights[id(call)]

    def list_gains(call: Call, around: float) -> Iterator[tuple[float, str]]:
        """`around` is the weight of the chosen function above, from which a choice would part."""
        mine = weights[id(call)]
        if call.name in chosen:
            around = mine
        elif call.name in suitable:
            yield min(mine, around - mine), call.name
        for child in call.children:
            yield from list_gains(child, around)

    while len(chosen) < max_count:
        options = [
            option for tree in trees if weigh_call(tree) for option in list_gains(tree, math.inf)
        ]
        if not options:
            break
        chosen[max(options)[1]] = None
    return tuple(chosen)


def _walk_calls(call: Call) -> Iterator[Call]:
    yield call
    for child in call.children:
        yield from _walk_calls(child)
