from itertools import combinations
from random import Random

import pytest
from scipy import stats

from benchmarks.stats_traffic import Traffic
from skyeval.model import UserError
from skyeval.stats.compare import Decision, Samples, Thresholds, compare, holm, overall
from skyeval.stats.sample import Observation
from skyeval.stats.shapley import shapley


def sides(before, after, size=500, seed=1, traffic=Traffic()):  # noqa: B008
    random = Random(seed)
    return Samples(traffic.sample(random, before, size), traffic.sample(random, after, size))


def one(samples, **thresholds):
    return compare({"task": samples}, Thresholds(**thresholds))["task"]


def values(sample):
    return [score.value for score in sample]


def test_ship_hold_or_roll_back():
    assert one(sides(0.7, 0.8)).decision is Decision.SHIP
    assert one(sides(0.8, 0.8, size=4000)).decision is Decision.SHIP
    assert one(sides(0.8, 0.8, size=30)).decision is Decision.HOLD
    assert one(sides(0.8, 0.7)).decision is Decision.ROLL_BACK
    assert one(sides(0.8, 0.7), tolerance=0.2).decision is Decision.SHIP
    assert one(sides(0.7, 0.8), min_gain=0.15).decision is Decision.HOLD


def test_one_bad_task_rolls_back_and_one_unsure_task_holds():
    good, unsure, bad = sides(0.7, 0.8), sides(0.8, 0.8, size=30), sides(0.8, 0.7)
    assert overall(one.decision for one in compare({1: good, 2: good}).values()) is Decision.SHIP
    assert overall(one.decision for one in compare({1: good, 2: unsure}).values()) is Decision.HOLD
    assert (
        overall(one.decision for one in compare({1: good, 2: unsure, 3: bad}).values()) is Decision.ROLL_BACK
    )
    assert overall([]) is Decision.HOLD


def test_on_independent_scores_the_tests_are_scipys():
    samples = sides(0.7, 0.73, size=300)
    before, after = values(samples.baseline), values(samples.candidate)
    rank = one(samples)
    assert rank.p_value == pytest.approx(stats.brunnermunzel(before, after).pvalue, abs=1e-3)
    assert rank.win_rate == pytest.approx(stats.mannwhitneyu(after, before).statistic / 300**2)
    assert rank.effect_size == pytest.approx(rank.difference / 0.2, rel=0.1)
    paired, expected = one(Samples(samples.baseline, samples.candidate, True)), stats.ttest_rel(after, before)
    assert paired.p_value == pytest.approx(expected.pvalue)
    assert (paired.low, paired.high) == pytest.approx(tuple(expected.confidence_interval()))


def test_clustered_weighted_traffic_that_did_not_change_is_rarely_called_changed():
    traffic = Traffic(spans=8, cached=0.2, uneven=True)
    results = [one(sides(0.8, 0.8, 300, seed, traffic)) for seed in range(100)]
    assert sum(result.p_value < 0.05 for result in results) <= 8
    assert sum(result.low < 0 < result.high for result in results) >= 92


def test_a_few_rows_decide_nothing_and_many_equal_ones_ship():
    def paired(before, after, rows):
        return one(Samples([Observation(before)] * rows, [Observation(after)] * rows, paired=True))

    assert paired(0.9, 0.5, 2).decision is paired(0.9, 0.9, 10).decision is Decision.HOLD
    assert paired(0.9, 0.5, 10).decision is Decision.ROLL_BACK
    assert paired(0.9, 0.9, 200).decision is Decision.SHIP
    assert paired(0.9, 0.9, 200).effect_size is None


def test_many_comparisons_widen_each():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    samples = sides(0.7, 0.73)
    alone, among = one(samples), compare(dict.fromkeys(range(5), samples))[0]
    assert among.low < alone.low
    assert among.adjusted_p == pytest.approx(min(1, 5 * alone.p_value))


def test_a_side_without_scores_is_named():
    with pytest.raises(UserError, match="candidate has no scores for Relevance"):
        compare({"Relevance": Samples([Observation(1.0)], [])})


def test_shapley_values_halve_what_two_factors_give_only_together():
    runs = {}
    for size in range(4):
        for changed in map(frozenset, combinations(("model", "prompt", "retriever"), size)):
            mean = 0.5 + 0.1 * ("model" in changed) + 0.2 * (changed >= {"model", "prompt"})
            runs[changed] = [mean + row / 250 - 0.2 for row in range(100)]
    split = shapley(runs)
    assert {name: part.gain for name, part in split.items()} == pytest.approx(
        {"model": 0.2, "prompt": 0.1, "retriever": 0}
    )
    assert split["retriever"].low < 0 < split["retriever"].high < split["prompt"].low
    del runs[frozenset({"model", "retriever"})]
    with pytest.raises(UserError, match="only model and retriever"):
        shapley(runs)
