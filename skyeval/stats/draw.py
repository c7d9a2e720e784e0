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
) -> tuple[list[tuple[float, T]], float]:
    """Each item drawn with its priority, highest first, and the priority of the first one left out.

    `uniform` gives a random number from 0 up to 1.
    """
    ranked = nlargest(
        size + 1, ((weight / (1 - uniform(item)), item) for weight, item in weighted), itemgetter(0)
    )
    return ranked[:size], ranked[size][0] if len(ranked) > size else 0.0


def drawn_weight(weight: float, next_priority: float) -> float:
    """How much traffic a drawn item stands for."""
    return max(weight, next_priority)
