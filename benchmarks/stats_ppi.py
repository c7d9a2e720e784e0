"""Prediction-powered intervals beside ppi-python's, which must be installed, and their coverage."""

from random import Random
from statistics import fmean

from benchmarks.stats_traffic import Traffic
from skyeval.stats.intervals import mean_interval
from skyeval.stats.prediction_powered import Corrected, Label, corrected_mean
from skyeval.stats.sample import Observation

TRUTH = 0.7


def scored(random: Random, size: int, noise: float, pass_or_fail: bool = False) -> list[tuple[float, float]]:
    """People's scores beside those of a judge that is noisy and too kind."""
    people = [Traffic(pass_or_fail).draw(random, TRUTH) for _ in range(size)]
    return [(person, min(1.0, max(0.0, random.gauss(person + 0.1, noise)))) for person in people]


def correct(pairs: list[tuple[float, float]], labelled: int) -> Corrected:
    labels = [Label(person, Observation(judge)) for person, judge in pairs[:labelled]]
    return corrected_mean(labels, mean_interval([Observation(judge) for _, judge in pairs[labelled:]]))


def coverage(labelled: int, runs: int, seed: int = 1) -> float:
    random = Random(seed)
    results = (correct(scored(random, 600, 0.1), labelled) for _ in range(runs))
    return fmean(result.low <= TRUTH <= result.high for result in results)


def oracle(pairs: list[tuple[float, float]], labelled: int) -> tuple[float, float]:
    import numpy as np
    from ppi_py import ppi_mean_ci

    people, judge = np.array(pairs).T
    low, high = ppi_mean_ci(people[:labelled], judge[:labelled], judge[labelled:], alpha=0.05)
    return low.item(), high.item()


def main() -> None:
    random, gaps = Random(1), []
    for _ in range(300):
        labelled = random.choice((30, 100, 500))
        size, noise = random.choice((600, 5000)), random.choice((0.05, 0.2, 2))
        pairs = scored(random, size, noise, pass_or_fail=random.random() < 0.5)
        ours, (low, high) = correct(pairs, labelled), oracle(pairs, labelled)
        gaps += abs(ours.low - max(0, low)), abs(ours.high - min(1, high))
    print(f"Largest distance from a bound of ppi-python's in 300 samples: {max(gaps):.1e}")
    for labelled in (10, 30, 100):
        print(f"Coverage with {labelled} labels: {coverage(labelled, 2000):.1%}")


if __name__ == "__main__":
    main()
