"""Spreads a limited number of judge calls over models."""

from collections.abc import Mapping
from typing import TypeVar

K = TypeVar("K")

MIN_RATE = 1e-9  # a record's weight is the inverse of its rate, so no rate is zero


def fair_rates(demand: Mapping[K, float], allowance: float) -> dict[K, float]:
    """Sampling rates in (0, 1] whose expected calls, `sum(rate * demand)`, fit the allowance.

    An interval narrows with the number of scores and not with the share of traffic, so the widest one
    is narrowest when all keys get the same number. What a rare key cannot use goes to the others.
    """
    rates = {}
    left = max(allowance, 0.0)
    rarest_first = sorted(demand.items(), key=lambda item: item[1])
    for served, (key, calls) in enumerate(rarest_first):
        share = left / (len(rarest_first) - served)
        rates[key] = 1.0 if calls <= share else max(share / calls, MIN_RATE)
        left -= min(calls, share)
    return rates
