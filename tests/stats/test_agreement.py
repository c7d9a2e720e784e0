from random import Random

import pytest

from benchmarks.stats_ppi import correct, coverage, scored
from skyeval.stats.agreement import Pair, agreement
from skyeval.stats.intervals import mean_interval
from skyeval.stats.prediction_powered import corrected_mean
from skyeval.stats.sample import Observation


def test_kappa_and_confusion_of_labels():
    cells = {("no", "no"): 15, ("no", "yes"): 10, ("yes", "no"): 5, ("yes", "yes"): 20}
    result = agreement([Pair("", *cell) for cell, times in cells.items() for _ in range(times)])
    assert (result.accuracy, result.kappa) == pytest.approx((0.7, 0.4))
    assert (result.classes, result.confusion) == (("no", "yes"), ((15, 10), (5, 20)))
    assert result.pearson is result.bias is None


def test_scores_get_correlations_and_their_worst_disagreements():
    pairs = [Pair("a", 0.0, 0.6), Pair("b", 0.4, 0.7), Pair("c", 0.8, 0.8), Pair("d", 1.0, 0.9)]
    result = agreement(pairs)
    assert (result.pearson, result.spearman, result.bias) == pytest.approx((0.9898, 1, 0.2), abs=1e-4)
    assert [pair.example for pair in result.worst] == ["a", "b", "d"]
    assert result.confusion == ((0, 2), (0, 2))
    assert agreement(pairs, pass_mark=0.75).kappa == 1


def test_what_is_undefined_is_none():
    result = agreement([Pair("a", 1.0, 1.0)] * 3)
    assert result.kappa is result.pearson is result.spearman is None
    assert result.accuracy_low < 0.5
    assert agreement([]) is None
    assert corrected_mean([], mean_interval([Observation(1.0)])) is None


@pytest.mark.parametrize(
    ("seed", "labelled", "noise", "pass_or_fail", "expected"),
    [  # from ppi-python 0.2.3, through benchmarks.stats_ppi.oracle
        (1, 50, 0.1, False, (0.6846861467297476, 0.7280037971840039)),
        (2, 200, 0.3, True, (0.6467995892771233, 0.7218608215916914)),
        (3, 100, 2, False, (0.6497733203210816, 0.7256356502756107)),
    ],
)
def test_the_corrected_interval_is_ppi_pythons(seed, labelled, noise, pass_or_fail, expected):
    result = correct(scored(Random(seed), 1000, noise, pass_or_fail), labelled)
    assert (result.low, result.high) == pytest.approx(expected, abs=1e-9)


def test_the_correction_removes_the_judges_bias_and_beats_the_labels_alone():
    result = correct(scored(Random(1), 3000, 0.1), 100)
    assert result.low < 0.7 < result.high < result.judge_alone.low
    assert result.high - result.low < 0.6 * (result.labels_alone.high - result.labels_alone.low)
    assert coverage(labelled=100, runs=100) >= 0.9


@pytest.mark.parametrize("labelled", [1, 5, 40])
def test_labels_that_all_agree_claim_no_certainty(labelled):
    assert correct([(1.0, 1.0)] * 1000, labelled).low < 0.95
