"""Splits the gain of several changes made together among them."""

from collections.abc import Mapping
from itertools import combinations
from math import comb, hypot

from skyeval.model import Frozen, UserError
from skyeval.stats.intervals import Estimate


class Contribution(Frozen, frozen=True):
    """The interval takes the runs as independent, which is cautious where they share a dataset."""

    gain: float
    low: float
    high: float


def shapley(runs: Mapping[frozenset[str], Estimate]) -> dict[str, Contribution]:
    """`runs` has a mean for every set of changed factors, from none to all. The gains sum to the whole."""
    factors = sorted(frozenset[str]().union(*runs))
    for size in range(len(factors) + 1):
        for changed in combinations(factors, size):
            if frozenset(changed) not in runs:
                wanted = f"only {' and '.join(changed)}" if changed else "nothing"
                raise UserError(
                    f"Splitting the gain needs a run of every combination. None changes {wanted}."
                )
    return {factor: _contribution(factor, len(factors), runs) for factor in factors}


def _contribution(factor: str, factors: int, runs: Mapping[frozenset[str], Estimate]) -> Contribution:
    gain = below = above = 0.0
    for changed, without in runs.items():
        if factor not in changed:
            weight, with_it = 1 / (factors * comb(factors - 1, len(changed))), runs[changed | {factor}]
            gain += weight * (with_it.mean - without.mean)
            below = hypot(
                below, weight * (with_it.mean - with_it.low), weight * (without.high - without.mean)
            )
            above = hypot(
                above, weight * (with_it.high - with_it.mean), weight * (without.mean - without.low)
            )
    return Contribution(gain, gain - below, gain + above)
