"""What summaries cost to keep, and how fast they answer for a million records while more arrive."""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from statistics import quantiles

from sqlalchemy import Connection, func, select

from skyeval.model import Record, RecordQuery, SpanRef, Subject, TraceType, ValueType
from skyeval.store import records
from skyeval.store.database import Database, open_database
from skyeval.store.schema import series
from skyeval.store.sql import DAY_MS, HOUR_MS, Upsert, digest, now_ms
from skyeval.store.summaries import summaries
from skyeval.workflows.scores import read_scores, summarise, trend_step

TASKS = ("Faithfulness", "Relevance", "TaskCompletion", "Hallucination")
BATCH = 400


def traffic(first_ms: int, gap_ms: float) -> Iterator[Record]:
    """Five services, each with five models, in traces of two calls."""
    random = Random(first_ms)
    for call in range(10**9):
        service, model = f"service-{random.randrange(5)}", f"model-{random.randrange(5)}"
        ref = SpanRef(TraceType.OTLP, f"{first_ms}-{call // 2}", span_id=str(call))
        subject = Subject(ref, service, int(first_ms + call * gap_ms), model=model)
        key = f"{random.getrandbits(128):x}"
        for task in TASKS:
            yield Record(subject, task, ValueType.SCORE, ppm=random.randrange(10**6), request_key=key)


def name_series(connection: Connection, some: Sequence[Record]) -> None:
    """The records themselves are left out: no summarised read touches them."""
    columns = [column.name for column in series.c]
    used = {records.series_of(record) for record in some}
    Upsert(series)(connection, [dict(zip(columns, (digest(*names), *names), strict=True)) for names in used])


async def ingest(database: Database) -> None:
    """2,000 records a second, and an event loop kept half busy."""
    live = traffic(now_ms(), 2)
    while True:
        await database.write(summarise, list(islice(live, BATCH)))
        for _ in range(50):
            until = time.perf_counter() + 0.002
            while time.perf_counter() < until:
                pass
            await asyncio.sleep(0.002)


async def run(url: str, count: int, days: float) -> None:
    period, now = int(days * DAY_MS), now_ms()
    past = traffic(now - period, period * len(TASKS) / count)
    async with open_database(url) as database:
        await database.write(name_series, list(islice(traffic(0, 1), 5000)))
        spent = 0.0
        for _ in range(count // BATCH):
            batch, began = list(islice(past, BATCH)), time.process_time()
            await database.write(summarise, batch)
            spent += time.process_time() - began
        size = await database.read(lambda c: c.scalar(select(func.sum(func.length(summaries.c.rollup)))))
        print(
            f"{count:,} records, {days:g} days: {spent / count * 1e6:.0f} us and {size // count} bytes each"
        )
        reads = {
            "all, by service, model and task": (
                RecordQuery(traffic_only=True),
                ("service", "model", "task"),
                None,
            ),
            "one model, by task": (RecordQuery(model="model-1"), ("task",), None),
        }
        for name, length in (
            ("hour", HOUR_MS),
            ("day", DAY_MS),
            ("week", 7 * DAY_MS),
            ("month", 30 * DAY_MS),
        ):
            query = RecordQuery(start_ms=now - length, traffic_only=True)
            reads[f"last {name}, by model and task"] = (query, ("model", "task"), None)
            reads[f"last {name}, their trends"] = (query, ("model", "task"), trend_step(length))
        writer = asyncio.create_task(ingest(database))
        for name, arguments in reads.items():
            times = []
            for _ in range(21):
                began = time.perf_counter()
                await database.read(read_scores, *arguments)
                times.append((time.perf_counter() - began) * 1000)
            cuts = quantiles(times[1:], n=20, method="inclusive")
            print(f"  {name:34} median {cuts[9]:4.0f} ms, 95% {cuts[18]:4.0f} ms (target 200)", flush=True)
        writer.cancel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--database-url", help="an empty database; a temporary SQLite file by default")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(
            run(options.database_url or f"sqlite:///{folder}/store.db", options.records, options.days)
        )


if __name__ == "__main__":
    main()
