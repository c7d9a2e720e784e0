"""What replicas share through PostgreSQL, on two processes that ingest and two that judge."""

import time
from dataclasses import dataclass

import pytest

from skyeval.moments import DAY_MS, now_ms
from skyeval.store.budget import spent_on
from tests.support.cluster import call, column, names_in, replica, requests_of, together
from tests.support.judge import ScriptedJudge
from tests.support.segments import genai_segment, send_segments
from tests.support.service import Service, eventually

PER_SECOND = 10
CONFIG = f"""
judge:
  endpoint: ${{AI_EVALUATION_ENDPOINT:}}
  model: ${{AI_EVALUATION_MODEL:}}
  api-key: ${{AI_EVALUATION_API_KEY:}}
  requests-per-minute: {60 * PER_SECOND}
rules:
  - {{name: calls, evaluators: [relevance], filter: 'service == "shop"'}}
  - {{name: traces, evaluators: [completeness], filter: 'service == "agent"', scope: trace, quiet-seconds: 4}}
  - {{name: sessions, evaluators: [user-frustration], scope: session, quiet-seconds: 4}}
"""


@dataclass
class Roles:
    judge: ScriptedJudge
    ingest: list  # these have no judge settings at all
    judging: list

    def spread(self, segments):
        for half, service in zip((segments[::2], segments[1::2]), self.ingest, strict=True):
            send_segments(service.grpc, half)

    def settle(self, records):
        store = self.ingest[0]
        eventually(lambda: store.count("records") >= records)
        eventually(lambda: not any(map(store.count, ("gatherings", "jobs", "outbox"))))
        assert store.count("records") == records


@pytest.fixture(scope="module")
def running(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("roles")
    shared = {"config": CONFIG, "database_url": postgres.new_database(), "consumer_threads": 4}
    with ScriptedJudge() as judge:
        ingest = [Service(folder / f"ingest-{number}", role="ingest", **shared) for number in range(2)]
        judging = [replica(folder, judge, number, role="judge", **shared) for number in range(2)]
        with together(*ingest, *judging):  # on an empty database, which they all want to migrate
            yield Roles(judge, ingest, judging)


@pytest.fixture
def roles(running):
    running.judge.requests.clear()
    return running


def test_they_share_one_queue_rate_limit_and_budget(roles):
    store, names = roles.ingest[0], [f"shared-{number}" for number in range(80)]
    before, started = store.count("records"), time.monotonic()
    segments = [call(name) for name in names]
    roles.spread(segments)
    roles.spread(segments[1:])  # an agent that sends again reaches the other replica
    roles.settle(before + len(names))

    assert names_in(roles.judge.requests) == dict.fromkeys(names, 1)
    assert all(requests_of(service, roles.judge) for service in roles.judging)
    assert not any(service.metric("skyeval_evaluations_total") for service in roles.ingest)
    # A lower bound, which a slow machine only helps.
    assert roles.judge.requests[-1].time - started >= (len(names) - 1) / PER_SECOND
    today = now_ms() // DAY_MS
    spent = [store.read(spent_on, day) for day in (today - 1, today)]
    assert sum(day.tokens for day in spent) == roles.judge.billed_tokens
    assert not any(day.reserved_tokens for day in spent)


def test_a_verdict_that_one_paid_for_serves_the_other(roles):
    before = roles.ingest[0].count("records")
    roles.spread([genai_segment("The same question?")])
    roles.settle(before + 1)
    (payer,) = (service for service in roles.judging if requests_of(service, roles.judge))
    assert payer.stop() == 0
    try:
        roles.spread([genai_segment("The same question?") for _ in range(2)])
        roles.settle(before + 3)
    finally:
        payer.start()
    assert len(roles.judge.requests) == 1


@pytest.mark.parametrize("scope", ["trace", "session"])
def test_a_whole_is_gathered_across_replicas_and_judged_once(roles, scope):
    def part(whole, number):
        text = f"[[{scope}-{whole}-{number}]]"
        if scope == "trace":
            return genai_segment(text, service="agent", trace_id=f"gathered-{whole}")
        return genai_segment(text, service="chat", tags={"session.id": f"gathered-{whole}"})

    before = roles.ingest[0].count("records")
    roles.spread([part(whole, number) for whole in range(10) for number in range(2)])
    roles.settle(before + 10)
    assert sorted(sorted(names_in([request])) for request in roles.judge.requests) == [
        [f"{scope}-{whole}-0", f"{scope}-{whole}-1"] for whole in range(10)
    ]


def test_retention_erases_the_old_and_keeps_the_new(roles):
    store = roles.ingest[0]
    before = store.count("records")
    roles.spread([call("old-0"), call("old-1")])
    roles.settle(before + 2)
    with store.connection() as connection:
        connection.exec_driver_sql(f"UPDATE subjects SET received_ms = received_ms - {40 * DAY_MS}")
        connection.commit()
    roles.spread([call("new")])
    eventually(lambda: set(column(store, "SELECT trace_id FROM subjects")) == {"new"})
    roles.settle(1)


def test_a_replica_holds_at_most_four_connections(roles):
    query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    assert column(roles.ingest[0], query)[0] <= 4 * 4 + 1
