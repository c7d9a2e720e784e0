"""Replicas of `skyeval serve` on one PostgreSQL, and steady traffic for them."""

import asyncio
import itertools
import re
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
from aiokafka.errors import KafkaError

from tests.support.segments import genai_segment, send_segments
from tests.support.service import Service

TOPIC = "skywalking-segments"


def call(name, **options):
    """Its name is its trace id, and is in the text that the judge sees."""
    return genai_segment(f"What is [[{name}]]?", trace_id=name, **options)


def names_in(requests):
    """How often the judge was asked about each call."""
    return Counter(name for request in requests for name in re.findall(r"\[\[(.+?)]]", request.transcript))


def replica(folder, judge, number, **settings):
    """Each has a key of its own, by which the judge's requests can be told apart."""
    return Service(
        folder / f"replica-{number}", judge, env={"AI_EVALUATION_API_KEY": f"key-{number}"}, **settings
    )


def requests_of(service, judge):
    key = f"Bearer {service.env['AI_EVALUATION_API_KEY']}"
    return [request for request in judge.requests if request.headers["authorization"] == key]


@contextmanager
def together(*servers):
    """Starts them at the same time."""
    with ExitStack() as stack:
        with ThreadPoolExecutor() as pool:
            starts = [pool.submit(stack.enter_context, server) for server in servers]
        yield [start.result() for start in starts]


def column(service, query):
    with service.connection() as connection:
        return connection.exec_driver_sql(query).scalars().all()


class Traffic:
    """While it is entered, an agent sends to each replica, and another to Kafka."""

    def __init__(self, prefix, replicas, kafka):
        self.acknowledged = set()
        self.through_kafka = []
        self._names = map(f"{prefix}-{{}}".format, itertools.count())
        self._stop = threading.Event()
        self._agents = [lambda one=one: self._send(one) for one in replicas] + [lambda: self._produce(kafka)]

    def __enter__(self):
        self._pool = ThreadPoolExecutor(len(self._agents))
        self._running = [self._pool.submit(self._repeat, agent) for agent in self._agents]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for agent in self._running:
            agent.result()

    def _repeat(self, agent):
        while not self._stop.wait(0.25):
            with suppress(grpc.RpcError, KafkaError):
                self.acknowledged.update(agent())

    def _send(self, service):
        names = list(itertools.islice(self._names, 5))
        send_segments(service.grpc, map(call, names), timeout=10)
        return names

    def _produce(self, kafka):
        names = list(itertools.islice(self._names, 5))
        asyncio.run(kafka.produce(TOPIC, map(call, names), request_timeout_ms=5000))
        self.through_kafka += names
        return names
