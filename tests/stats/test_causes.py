from random import Random

import pytest
from scipy import stats

from benchmarks.stats_alerts import blame
from benchmarks.stats_traffic import Traffic
from skyeval.model import PPM, Record, SpanRef, Subject, TraceType, ValueType
from skyeval.stats.causes import Mover, find_culprit, judge_shift, what_moved
from skyeval.stats.drift import drift
from skyeval.stats.sample import Observation


def window(random, size, quality, endpoints="abcd", instances="xy", versions=("v1",)):
    records = []
    for _ in range(size):
        subject = Subject(
            SpanRef(TraceType.OTLP, str(random.random())),
            "shop",
            end_ms=0,
            endpoint=random.choice(endpoints),
            instance=random.choice(instances),
            prompt_version=random.choice(versions),
        )
        ppm = round(PPM * Traffic().draw(random, quality(subject)))
        records.append(Record(subject, "Relevance", ValueType.SCORE, ppm=ppm))
    return records


def culprit(quality, seed=1, **after):
    random = Random(seed)
    found = find_culprit(window(random, 600, lambda _: 0.8), window(random, 200, quality, **after))
    return found and (found.factor, found.value)


def test_the_part_of_the_traffic_that_fell_is_named():
    assert culprit(lambda call: 0.4 if call.endpoint == "c" else 0.8) == ("endpoint", "c")
    assert culprit(lambda call: 0.6 if call.instance == "y" else 0.8) == ("instance", "y")
    canary = culprit(lambda call: 0.5 if call.prompt_version == "v2" else 0.8, versions=("v1", "v1", "v2"))
    assert canary == ("prompt_version", "v2")


def test_a_new_prompt_is_named_before_the_instance_that_came_with_it():
    assert culprit(lambda _: 0.7, versions=("v2",), instances="z") == ("prompt_version", "v2")


def test_traffic_that_moved_to_a_poor_endpoint_is_named():
    def quality(call):
        return 0.4 if call.endpoint == "a" else 0.85

    random = Random(1)
    found = find_culprit(window(random, 600, quality), window(random, 200, quality, endpoints="aaaabcd"))
    assert (found.factor, found.value) == ("endpoint", "a")


def test_nothing_is_named_where_all_fell_alike():
    assert [culprit(lambda _: 0.7, seed) for seed in range(5)] == [None] * 5
    assert find_culprit([], []) is None


def test_a_changed_judge_is_reported_as_the_judge():
    assert blame(judge_moves=True, runs=20)[Mover.JUDGE] >= 19
    assert blame(judge_moves=False, runs=20)[Mover.APPLICATION] >= 18


def test_what_moved_with_a_steady_judge():
    gold = {example: 0.5 + example / 100 for example in range(20)}
    harsher = judge_shift(gold, {example: score - 0.1 for example, score in gold.items()})
    assert harsher.moved
    assert what_moved(0.1, harsher) is Mover.JUDGE
    assert what_moved(0.3, harsher) is Mover.BOTH
    assert what_moved(0.1, judge_shift(gold, gold)) is Mover.APPLICATION


def test_too_little_gold_blames_nobody():
    assert what_moved(0.1, judge_shift({1: 0.9, 2: 0.8}, {1: 0.1, 2: 0.1})) is Mover.UNKNOWN
    passes = dict.fromkeys(range(12), 1.0)
    assert what_moved(0.1, judge_shift(passes, passes)) is Mover.UNKNOWN


def test_drift_sees_a_new_shape_with_the_same_mean():
    random = Random(1)
    reference, same = Traffic().sample(random, 0.7, 800), Traffic().sample(random, 0.7, 400)
    assert drift(reference, Traffic(deviation=0.35).sample(random, 0.7, 400)).drifted
    steady = drift(reference, same)
    expected = stats.ks_2samp([s.value for s in reference], [s.value for s in same], method="asymp")
    assert (steady.ks, steady.p_value) == pytest.approx((expected.statistic, expected.pvalue))
    assert not steady.drifted


def test_psi_by_hand_and_one_repeated_verdict_is_no_drift():
    reference = [Observation(float(index % 2)) for index in range(10_000)]
    current = [Observation(float(index % 5 > 0)) for index in range(10_000)]
    assert drift(reference, current).psi == pytest.approx(0.4159, abs=1e-3)  # 0.3 * ln(0.8 / 0.2)
    assert not drift(reference, [Observation(0.0, request_key="same")] * 500).drifted
    assert drift(reference, []) is None
