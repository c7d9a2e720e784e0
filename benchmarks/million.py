"""Lists, filters and overviews of a large store, asked of a real server that is judging new calls.

    python -m benchmarks.million [--records N] [--rate CALLS] [--database-url URL]

Filling the store takes longer than asking it. One that is named by its URL is filled once and kept.
"""

import argparse
import asyncio
import random
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import httpx

from skyeval.model import RecordQuery
from skyeval.oap.query import duration
from skyeval.record_json import record_json
from skyeval.store import records
from skyeval.store.database import open_database
from skyeval.store.sql import DAY_MS, HOUR_MS, now_ms
from tests.support import history
from tests.support.horizon import facets_request, page_request
from tests.support.judge import JudgeProcess
from tests.support.segments import genai_segment, send_segments
from tests.support.service import Service

TARGET_MS = 200
WEEK_MS = 7 * DAY_MS
SERVICES = [f"service-{number}" for number in range(20)]
MODELS = {f"model-{number}": f"provider-{number % 2}" for number in range(5)}


async def filled(database_url, count):
    """Gives one of the store's records."""
    async with open_database(database_url) as database:
        if not await database.read(records.find, RecordQuery(limit=1)):
            await history.fill(database, count // len(history.CONFIG.tasks), WEEK_MS, SERVICES, MODELS)
        return (await database.read(records.find, RecordQuery(limit=1, offset=count // 2)))[0]


@contextmanager
def ingest(service, rate):
    dice, stop = random.Random(), threading.Event()

    def segment():
        model = dice.choice(list(MODELS))
        names = {"service": dice.choice(SERVICES), "model": model, "provider": MODELS[model]}
        return genai_segment(f"Where is order {dice.getrandbits(40):x}?", **names)

    def send():
        due = time.monotonic()
        while rate and not stop.wait(max(0, due - time.monotonic())):
            send_segments(service.grpc, [segment() for _ in range(rate // 5)])
            due += 0.2

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        stop.set()
        sender.join()


def graphql_requests(client, sample):
    """In the shapes that Horizon sends."""

    def ask(body):
        reply = client.post("/graphql", json=body).content
        assert reply.startswith(b'{"data":{"data":{'), reply

    now, row = now_ms(), record_json(sample)
    week = {"queryDuration": duration(now - WEEK_MS, now + HOUR_MS, None)}
    by_score = {"valueType": "SCORE", "sortBy": "SCORE_VALUE"}
    filters = {
        "no filter": {},
        "provider": {"providerId": row["providerId"]},
        "service and model": {"serviceId": row["serviceId"], "modelId": row["modelId"]},
        "task": {"taskName": "Relevance"},
        "level": {"evaluationLevel": "fail"},
        "a level that none has": {"evaluationLevel": "superb"},
        "false verdicts": {"booleanValue": False},
        "scores up to 0.2": {"maxScore": 200_000},
        "worst first": by_score | {"queryOrder": "ASC"},
        "best first, last hour": by_score | {"queryDuration": duration(now - HOUR_MS, now, None)},
        "one trace": {"relatedTrace": {"type": "SKYWALKING_NATIVE", "traceId": row["traceRef"]["traceId"]}},
    }
    bodies = {name: page_request(week | condition) for name, condition in filters.items()} | {
        "page 2 with its probe": page_request(week, page=2),
        "page 200 with its probe": page_request(week, page=200),
        "facets, 1,000 rows": facets_request(week),
    }
    return {f"GraphQL {name}": partial(ask, body) for name, body in bodies.items()}


def console_requests(client, sample):
    lists = [
        "",
        "?service=service-3&model=model-1",
        "?task=Relevance&level=fail",
        "?level=superb",
        "?order=worst&since=7d",
        "?order=best&task=Faithfulness&model=model-4",
        "?min_score=0.01&max_score=0.02",
        "?user=user-7",
        "?prompt_version=v2&order=worst",
        "?page=200",
    ]
    paths = [
        *(f"?period={period}" for period in ("1h", "24h", "7d", "30d")),
        "?period=7d&by=service",
        "?period=7d&model=model-2&task=Relevance",
        *(f"/records{query}" for query in lists),
        f"/calls/{sample.subject_id}",
        "/health?period=30d",
        "/health/judge-calls?since=7d",
        "/health/not-evaluated/timeout",
    ]
    return {f"/console{p}": lambda p=p: client.get(f"/console{p}").raise_for_status() for p in paths}


def measure(requests, rounds):
    """Round by round, so that a slow moment falls on all alike. The first round also loads libraries."""
    times = {name: [] for name in requests}
    for _ in range(rounds + 1):
        for name, request in requests.items():
            started = time.perf_counter()
            request()
            times[name].append((time.perf_counter() - started) * 1000)
    print(f"{'ms':62}{'first':>7}{'median':>7}{'95%':>7}  target: {TARGET_MS} at 95%")
    for name, (first, *rest) in times.items():
        cuts = statistics.quantiles(rest, n=20, method="inclusive")
        print(f"{name:62}{first:7.0f}{cuts[9]:7.0f}{cuts[18]:7.0f}{'  missed' * (cuts[18] > TARGET_MS)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--rate", type=int, default=200, help="new calls a second")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--database-url")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        url = options.database_url or f"sqlite:///{folder}/skyeval.db"
        sample = asyncio.run(filled(url, options.records))
        judge = stack.enter_context(JudgeProcess())
        settings = {"database_url": url, "daily_tokens": 10**12, "content_retention_days": 30}
        service = stack.enter_context(Service(folder, judge, **settings))
        client = stack.enter_context(httpx.Client(base_url=service.url, trust_env=False, timeout=60))
        print(f"{service.count('records'):,} records of {len(SERVICES)} services and {len(MODELS)} models")

        started = time.monotonic()
        with ingest(service, options.rate):
            measure(graphql_requests(client, sample) | console_requests(client, sample), options.rounds)
        judged = service.metric("skyeval_evaluations_total") / (time.monotonic() - started)
        print(f"Meanwhile it judged {judged:.0f} of {options.rate} calls a second.")


if __name__ == "__main__":
    main()
