"""Draws calls so that they stand for all traffic, although they were judged at unequal rates.

This is priority sampling (Duffield, Lund and Thorup, 2007). The first so many of a draw are a fair
sample too, so labelling may stop anywhere.
"""

from collections.abc import Callable, Iterable
from heapq import nlargest
from operator import itemgetter
from typing import TypeVar

T = TypeVar("T")


def draw(
    weighted: Iterable[tuple[float, T]], size: int, uniform: Callable[[T], float]
) -> list[tuple[T, float]]:
    """In order, each with the priority of the one after it. `uniform` gives a number from 0 up to 1."""
    ranked = nlargest(
        size + 1, ((weight / (1 - uniform(item)), item) for weight, item in weighted), itemgetter(0)
    )
    after = [priority for priority, _ in ranked[1:]] + [0.0]
    return [(item, priority) for (_, item), priority in zip(ranked[:size], after, strict=False)]


def drawn_weight(weight: float, next_priority: float) -> float:
    """How much traffic an item stands for, given the priority after the last item that is used."""
    return max(weight, next_priority)
