"""Load for a real server and a scripted judge."""

import tempfile
import time
import uuid
from contextlib import contextmanager

from tests.support.judge import JudgeProcess
from tests.support.segments import genai_segment, send_segments
from tests.support.service import Service

TASKS = 4  # in the shipped file


@contextmanager
def serving(switches, **settings):
    with (
        tempfile.TemporaryDirectory() as folder,
        JudgeProcess(**switches) as judge,
        Service(folder, judge, **settings) as service,
    ):
        yield judge, service


def distinct_calls(count):
    """No two are alike, so the cache answers none."""
    return [genai_segment(f"Is shelf {uuid.uuid4().hex[:12]} open?") for _ in range(count)]


def send(service, segments):
    for start in range(0, len(segments), 300):
        send_segments(service.grpc, segments[start : start + 300])


def evaluated(service):
    return service.count("records") // TASKS


def evaluated_at(service, start, seconds):
    time.sleep(max(0, start + seconds - time.monotonic()))
    return evaluated(service), time.monotonic() - start


def rate_between(first, second):
    return (second[0] - first[0]) / (second[1] - first[1])


def evaluated_in_the_end(service, sent, seconds=60):
    deadline = time.monotonic() + seconds
    while evaluated(service) < sent and time.monotonic() < deadline:
        time.sleep(0.2)
    return evaluated(service)
