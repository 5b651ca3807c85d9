"""Observers take turns between untraced runs, so that the machine's drift cancels."""

import random
from collections.abc import Callable, Iterator, Mapping


def interleaved[Result](
    observers: Mapping[str, Callable[[], Result]], untraced: Callable[[], int], rounds: int
) -> Iterator[tuple[str, Result, float]]:
    """Each run's observer and result, and the mean of the untraced runs on either side of it."""
    after = untraced()
    for _ in range(rounds):
        for name in random.sample(list(observers), len(observers)):
            before, result, after = after, observers[name](), untraced()
            yield name, result, (before + after) / 2
