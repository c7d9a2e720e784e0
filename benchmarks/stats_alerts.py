"""False alerts, the time to catch a drop, and who gets the blame."""

from collections import Counter
from collections.abc import Iterable
from itertools import islice
from random import Random
from statistics import median
from time import process_time

import msgspec

from benchmarks.stats_traffic import Traffic
from skyeval.stats.causes import Mover, judge_shift, what_moved
from skyeval.stats.sample import Observation
from skyeval.stats.sequential import Change, Detector

HEALTHY, DROPPED = 0.8, 0.7
SCORES, PASS_OR_FAIL = Traffic(), Traffic(pass_or_fail=True)
STABLE = {
    "scores": SCORES,
    "pass or fail": PASS_OR_FAIL,
    "traces of 1 to 8": Traffic(spans=8),
    "50 traces at once, pass or fail": Traffic(pass_or_fail=True, spans=8, interleaved=50),
    "traces, cache and uneven rates": Traffic(spans=4, cached=0.4, uneven=True, interleaved=10),
}


def first_change(
    detector: Detector, scores: Iterable[Observation], series: int = 1
) -> tuple[int, Change | None]:
    """How many scores it took, and the change. The clock is the count of traces."""
    number = 0
    for number, score in enumerate(scores, 1):
        if change := detector.update(score, detector.traces, series):
            return number, change
    return number, None


def false_alerts(traffic: Traffic, runs: int, series: int = 1, seed: int = 1) -> float:
    """The share of runs with any alert, where each series of a run has 10,000 scores."""
    random = Random(seed)

    def alerts() -> bool:
        return (
            first_change(Detector(), islice(traffic.stream(random, HEALTHY), 10_000), series)[1] is not None
        )

    return sum(any(alerts() for _ in range(series)) for _ in range(runs)) / runs


def healthy_detector(traffic: Traffic, random: Random, series: int = 1, scores: int = 5000) -> Detector:
    while first_change(detector := Detector(), islice(traffic.stream(random, HEALTHY), scores), series)[1]:
        pass
    return detector


def delays(traffic: Traffic, runs: int, series: int = 1, seed: int = 1) -> tuple[float, float]:
    """The median scores to catch the drop, and to resolve once it has ended."""
    random, caught, resolved = Random(seed), [], []
    for _ in range(runs):
        detector = healthy_detector(traffic, random, series)
        caught.append(first_change(detector, islice(traffic.stream(random, DROPPED), 5000), series)[0])
        resolved.append(first_change(detector, islice(traffic.stream(random, HEALTHY), 5000), series)[0])
    return median(caught), median(resolved)


def blame(judge_moves: bool, runs: int, gold: int = 50, seed: int = 1) -> Counter[Mover]:
    """Live scores fall by 0.1. The judge scores an example with a noise of 0.1 each time."""
    random, movers = Random(seed), Counter[Mover]()

    def score(quality: list[float], factor: float) -> dict[int, float]:
        return {
            index: min(1, max(0, random.gauss(value * factor, 0.1))) for index, value in enumerate(quality)
        }

    for _ in range(runs):
        detector = healthy_detector(SCORES, random, scores=1000)
        _, drop = first_change(detector, islice(SCORES.stream(random, DROPPED), 20_000))
        quality = [SCORES.draw(random, HEALTHY) for _ in range(gold)]
        shift = judge_shift(score(quality, 1), score(quality, DROPPED / HEALTHY if judge_moves else 1))
        movers[what_moved(drop.baseline - drop.mean, shift)] += 1
    return movers


def main() -> None:
    print("Stable runs of 10,000 scores with any alert (target under 5%)")
    for name, traffic in STABLE.items():
        print(f"  {name:34}{false_alerts(traffic, 300):6.1%} of 300", flush=True)
    print(f"  {'10 series of 10,000 each':34}{false_alerts(PASS_OR_FAIL, 60, series=10):6.1%} of 60")
    print("Median scores to catch a drop from 0.8 to 0.7 after 5,000 healthy ones, and to resolve")
    for name, target in (("scores", 150), ("pass or fail", 500)):
        for series in (1, 20):
            caught, resolved = delays(STABLE[name], 200, series)
            print(f"  {name:13}{series:3} series {caught:5.0f} (target {target}) {resolved:5.0f}", flush=True)
    print("What 300 alerts blame, with 50 gold examples")
    for name, judge_moves in (("the judge changed", True), ("the application changed", False)):
        print(
            f"  {name:25}",
            ", ".join(f"{who} {times}" for who, times in blame(judge_moves, 300).most_common()),
        )
    sample, detector = SCORES.sample(Random(1), HEALTHY, 100_000), Detector()
    began = process_time()
    taken, _ = first_change(detector, sample, series=1000)
    cost = (process_time() - began) / taken
    print(
        f"An update costs {cost * 1e6:.1f} us; the state is {len(msgspec.msgpack.encode(detector)):,} bytes"
    )


if __name__ == "__main__":
    main()
