import asyncio
from collections import Counter

import pytest
from skywalking.protocol.language_agent.Meter_pb2 import MeterDataCollection

from skyeval import metrics
from skyeval.reporters import health, oap_client, report_health
from tests.support.own_metrics import zero_metrics


@pytest.fixture
async def reporting(settings, channel, monkeypatch):
    zero_metrics()
    monkeypatch.setattr(health, "INTERVAL_SECONDS", 0.01)
    task = asyncio.create_task(report_health(settings, channel))
    yield task
    await stop(task)


async def stop(task):
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


async def more_reports(oap, count=3):
    wanted = len(oap.calls) + count
    await asyncio.to_thread(oap.wait_for, lambda: len(oap.calls) >= wanted)


async def a_stalled_report(oap):
    oap.stall()
    await asyncio.to_thread(oap.wait_for, lambda: oap.calls and not oap.calls[-1].accepted)


def sums(oap):
    total = Counter()
    for call in oap.calls:
        for raw in call.messages:
            for each in MeterDataCollection.FromString(raw).meterData:
                one = each.singleValue
                total[one.name, *(label.value for label in one.labels)] += one.value
                total.update({bucket.bucket: bucket.count for bucket in each.histogram.values})
    return total


async def test_deltas_add_up_through_an_outage_and_a_stop(oap, reporting):
    metrics.DROPPED.labels("pipeline_capacity").inc(5)
    await more_reports(oap)
    oap.refuse()
    metrics.DROPPED.labels("pipeline_capacity").inc(4)
    metrics.ERRORS.labels("timeout").inc(2)
    await more_reports(oap)
    oap.resume()
    await more_reports(oap)
    metrics.DROPPED.labels("pipeline_capacity").inc(3)
    await stop(reporting)
    assert sums(oap)["ai_evaluation_dropped_count", "pipeline_capacity"] == 12
    assert sums(oap)["ai_evaluation_error_count", "timeout"] == 2
    assert ("ai_evaluation_error_count", "rejected") in sums(oap)


async def test_a_report_under_way_at_the_stop_is_not_sent_twice(oap, reporting):
    metrics.CALLS.inc(7)
    await a_stalled_report(oap)
    reporting.cancel()
    await asyncio.sleep(0.05)
    oap.resume()
    await asyncio.wait([reporting])
    assert sums(oap)["skyeval_call_count",] == 7


async def test_costs_too_small_for_one_report_are_not_rounded_away(oap, reporting):
    for _ in range(10):
        metrics.JUDGE_COST.labels("default").inc(0.0000003)
        await more_reports(oap, 1)
    await stop(reporting)
    assert sums(oap)["skyeval_judge_cost_micros",] == 3


async def test_each_latency_falls_in_one_bucket_once(oap, reporting):
    for judge, seconds in (("a", 0.2), ("b", 0.2), ("a", 3), ("a", 500)):
        metrics.JUDGE_SECONDS.labels(judge).observe(seconds)
        await more_reports(oap, 1)
    await stop(reporting)
    assert {key: count for key, count in sums(oap).items() if isinstance(key, float) and count} == {
        250: 2,
        4000: 1,
        120_000: 1,
    }


async def test_a_hung_oap_does_not_hold_up_the_stop(oap, reporting, monkeypatch):
    monkeypatch.setattr(health, "LAST_FLUSH_SECONDS", 0.05)
    await a_stalled_report(oap)
    reporting.cancel()
    await asyncio.wait([reporting], timeout=oap_client.DEADLINE_SECONDS / 2)
    assert reporting.cancelled()
