"""Splits the gain of several changes made together among them."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import comb, fsum

from skyeval.model import Frozen, UserError
from skyeval.stats.compare import Samples, measure
from skyeval.stats.intervals import ALPHA
from skyeval.stats.sample import Observation

Runs = Mapping[frozenset[str], Sequence[float]]


class Contribution(Frozen, frozen=True):
    gain: float
    low: float
    high: float


def shapley(runs: Runs) -> dict[str, Contribution]:
    """`runs` scores the same rows for every set of changed factors. The gains sum to the whole."""
    factors = sorted(frozenset[str]().union(*runs))
    for size in range(len(factors) + 1):
        for changed in combinations(factors, size):
            if frozenset(changed) not in runs:
                wanted = f"only {' and '.join(changed)}" if changed else "nothing"
                raise UserError(
                    f"Splitting the gain needs a run of every combination. None changes {wanted}."
                )
    return {factor: _contribution(factor, len(factors), runs) for factor in factors}


def _contribution(factor: str, factors: int, runs: Runs) -> Contribution:
    """A paired comparison of each row's weighted mean score with the factor changed, and without."""
    weights = {
        others: 1 / (factors * comb(factors - 1, len(others))) for others in runs if factor not in others
    }

    def blended(also: set[str]) -> list[Observation]:
        columns = ([weight * score for score in runs[others | also]] for others, weight in weights.items())
        return [Observation(fsum(row)) for row in zip(*columns, strict=True)]

    found = measure(Samples(blended(set()), blended({factor}), paired=True), ALPHA)
    return Contribution(found.difference, found.low, found.high)
