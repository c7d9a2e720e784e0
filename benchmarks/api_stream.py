"""How many evaluations one gRPC stream carries when their verdicts are cached.

    python -m benchmarks.api_stream [EVALUATIONS] [--postgres]

Each is masked, scored on the four default tasks and stored before its reply is sent. The clock stops
once the summaries have taken in every record too.
"""

import argparse
import random
import tempfile
import time
from contextlib import ExitStack
from itertools import cycle, islice

import psutil

from benchmarks.pipeline import prose
from benchmarks.relay import cpu_seconds
from skyeval.client import Client, EvaluateRequest
from tests.support.judge import JudgeProcess
from tests.support.postgres import Postgres
from tests.support.service import Service

CONVERSATIONS = 1000
TARGET = 1700


def carry(client, requests, count):
    replies = client.evaluate_many(islice(cycle(requests), count))
    whole = sum(len(reply.records) == 4 for reply in replies)
    assert whole == count, f"only {whole} of {count} were evaluated"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("evaluations", type=int, nargs="?", default=40_000)
    parser.add_argument("--postgres", action="store_true")
    options = parser.parse_args()
    dice = random.Random(1)
    requests = [
        EvaluateRequest(question=prose(dice, 25), answer=prose(dice, 60), model=f"model-{dice.randrange(3)}")
        for _ in range(CONVERSATIONS)
    ]
    with ExitStack() as stack:
        folder, judge = (
            stack.enter_context(tempfile.TemporaryDirectory()),
            stack.enter_context(JudgeProcess()),
        )
        store = {"database_url": stack.enter_context(Postgres()).new_database()} if options.postgres else {}
        service = stack.enter_context(Service(folder, judge, **store))
        client, server = stack.enter_context(Client(service.grpc)), psutil.Process(service.process.pid)
        carry(client, requests, CONVERSATIONS)
        paid, memory = judge.stats()["answered"], server.memory_info().rss

        cpu, own_cpu, started = cpu_seconds(server.pid), time.process_time(), time.monotonic()
        carry(client, requests, options.evaluations)
        replied = time.monotonic() - started
        while service.count("outbox"):
            time.sleep(0.05)
        seconds, count = time.monotonic() - started, options.evaluations
        each = (cpu_seconds(server.pid) - cpu) / count
        print(f"{count / seconds:,.0f} evaluations a second on one stream; target: at least {TARGET:,}")
        print(f"  replies alone: {count / replied:,.0f} a second")
        print(f"  server CPU: {each * 1000:.2f} ms each, or {1 / each:,.0f} a second on one core")
        print(f"  client CPU: {(time.process_time() - own_cpu) / count * 1000:.2f} ms each")
        print(f"  server memory: {memory >> 20} MB before, {server.memory_info().rss >> 20} MB after")
        print(f"  judge calls: {judge.stats()['answered'] - paid}; records: {service.count('records'):,}")


if __name__ == "__main__":
    main()
