"""The Kafka consumer against a real broker, and a real OAP's exporter."""

import asyncio
import uuid
from contextlib import asynccontextmanager, suppress

import pytest
from structlog.testing import capture_logs

from skyeval.metrics import REGISTRY
from skyeval.receivers.kafka import consume
from skyeval.settings.environment import Settings
from tests.support.certificates import certificates
from tests.support.fake_oap import FakeOap
from tests.support.judge import ScriptedJudge
from tests.support.kafka import PASSWORD, USER, Kafka
from tests.support.listener import ListSink, until
from tests.support.oap import Oap
from tests.support.segments import genai_segment, plain_segment, send_segments
from tests.support.service import Service


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def kafka(tmp_path_factory, files):
    with Kafka(tmp_path_factory.mktemp("broker"), files) as broker:
        yield broker


@pytest.fixture
def topic():
    return f"segments.{uuid.uuid4().hex}"


@asynccontextmanager
async def consuming(kafka, topic, sink=None, **given):
    """The group is named after the topic."""
    sink = sink or ListSink()
    address = kafka.addresses[given.get("kafka_security_protocol", "PLAINTEXT")]
    names = {"kafka_topics": topic, "kafka_group": topic} if topic else {}
    task = asyncio.create_task(consume(Settings(kafka_bootstrap_servers=address, **names, **given), sink))
    try:
        yield sink
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def committed(kafka, group, count):
    async with asyncio.timeout(60):
        while await kafka.committed(group) != count:  # noqa: ASYNC110
            await asyncio.sleep(0.2)


def malformed():
    labels = {"receiver": "kafka", "reason": "malformed"}
    return REGISTRY.get_sample_value("skyeval_bad_input_total", labels) or 0


async def test_defaults_read_the_oaps_exporter_and_agents_and_create_no_topic(kafka, tmp_path):
    exporter = {"SW_EXPORTER": "default", "SW_EXPORTER_KAFKA_SERVERS": kafka.address}
    async with consuming(kafka, None) as sink:
        oap = Oap(tmp_path, env=exporter)
        await asyncio.to_thread(oap.start)
        try:
            assert not [name for name in await kafka.topics() if name.startswith("skywalking")]
            send_segments(oap.address, [plain_segment(), genai_segment("导出了吗?", service="exported")])
            await until(lambda: sink.questions, 90)
        finally:
            oap.stop()
        await kafka.produce("skywalking-segments", [genai_segment("From an agent?")])
        await until(lambda: len(sink.questions) == 2, 60)
    assert sink.questions == ["导出了吗?", "From an agent?"]
    assert sink.arrivals[0].subject.service == "exported"


async def test_bad_messages_are_counted_and_skipped_in_every_compression(kafka, topic):
    before, codecs = malformed(), [None, "gzip", "snappy", "lz4", "zstd"]
    bad = [b"\xff\xff", None, b'{"traceId": "gen_ai.json"}']
    for codec in codecs:
        await kafka.produce(topic, [*bad, plain_segment(), genai_segment(f"{codec}")], compression_type=codec)
    async with consuming(kafka, topic) as sink:
        await committed(kafka, topic, 25)
    assert sink.questions == [f"{codec}" for codec in codecs]
    assert malformed() - before == 15


async def test_offsets_wait_for_the_store(kafka, topic):
    class FullSink(ListSink):
        asked = 0

        async def persist(self, arrivals):
            self.asked += 1
            await asyncio.Event().wait()

    await kafka.produce(topic, [genai_segment("First")])
    async with consuming(kafka, topic, FullSink()) as full:
        await until(lambda: full.asked)
        await kafka.produce(topic, [genai_segment("Second")])
        await asyncio.sleep(1.5)
    assert (full.asked, await kafka.committed(topic)) == (1, 0)

    async with consuming(kafka, topic) as sink:
        await committed(kafka, topic, 2)
    assert sink.questions == ["First", "Second"]

    await kafka.produce(topic, [genai_segment("Third")])
    async with consuming(kafka, topic) as sink:
        await committed(kafka, topic, 3)
    assert sink.questions == ["Third"]


async def test_a_group_shares_partitions_and_takes_over(kafka, topic):
    sent = []

    async def produce():
        questions = [f"{len(sent) + n}" for n in range(20)]
        sent.extend(questions)
        await kafka.produce(topic, map(genai_segment, questions))

    await kafka.create_topic(topic, partitions=4)
    async with consuming(kafka, topic) as staying:
        async with consuming(kafka, topic) as leaving, asyncio.timeout(60):
            while not (staying.questions and leaving.questions):
                await produce()
                await asyncio.sleep(0.5)
        await produce()
        await committed(kafka, topic, len(sent))
    assert {*staying.questions, *leaving.questions} == set(sent)


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [
        ("SSL", "PLAIN"),
        ("SASL_PLAINTEXT", "PLAIN"),
        ("SASL_SSL", "SCRAM-SHA-256"),
        ("SASL_SSL", "SCRAM-SHA-512"),
    ],
)
async def test_tls_and_logins(kafka, topic, files, protocol, mechanism):
    given = {"kafka_security_protocol": protocol, "kafka_sasl_mechanism": mechanism}
    if protocol == "SSL":
        given |= {"kafka_tls_cert": files.cert, "kafka_tls_key": files.key}
    else:
        given |= {"kafka_username": USER, "kafka_password": PASSWORD}
    if protocol.endswith("SSL"):
        given["kafka_tls_ca"] = files.ca
    await kafka.produce(topic, [genai_segment("Secure?")])
    async with consuming(kafka, topic, **given) as sink:
        await until(lambda: sink.questions == ["Secure?"])


@pytest.mark.parametrize("fault", ["password", "authority"])
async def test_a_failed_login_is_logged_and_tried_again(kafka, topic, files, fault, caplog):
    given = {"kafka_security_protocol": "SASL_SSL", "kafka_username": USER, "kafka_password": PASSWORD}
    given |= {"kafka_password": "mistyped", "kafka_tls_ca": files.ca} if fault == "password" else {}
    await kafka.produce(topic, [genai_segment()])
    with capture_logs() as logs:
        async with consuming(kafka, topic, **given) as sink:
            await until(lambda: len(logs) >= 2)
    assert not sink.arrivals
    assert (
        "Invalid username or password" if fault == "password" else "CERTIFICATE_VERIFY_FAILED"
    ) in caplog.text
    assert "mistyped" not in f"{logs}{caplog.text}" and PASSWORD not in f"{logs}{caplog.text}"


async def test_a_killed_server_judges_each_span_once_and_relays_none(kafka, topic, tmp_path):
    segments = [genai_segment(f"Question {n}?") for n in range(300)]
    given = {"kafka_bootstrap_servers": kafka.address, "kafka_topics": topic, "kafka_group": topic}
    with (
        FakeOap() as oap,
        ScriptedJudge() as judge,
        Service(tmp_path, judge, oap_address=oap.address, **given) as service,
    ):
        await kafka.produce(topic, segments[:200])
        service.wait_for_records(1)
        service.kill()
        await kafka.produce(topic, segments)
        service.start()
        await committed(kafka, topic, 500)
        service.wait_for_records(4 * 300)
        assert service.stop() == 0
        assert (service.count("records"), oap.segments) == (4 * 300, [])


async def test_consumers_outlive_a_broker_and_can_start_without_one(kafka, topic):
    await kafka.produce(topic, [genai_segment("Before")])
    async with consuming(kafka, topic) as running:
        await committed(kafka, topic, 1)
        kafka.stop()
        async with consuming(kafka, f"{topic}-late") as late:
            await asyncio.sleep(3)
            await asyncio.to_thread(kafka.start)
            await kafka.produce(topic, [genai_segment("After")])
            await kafka.produce(f"{topic}-late", [genai_segment("Late")])
            await until(lambda: "After" in running.questions and late.questions == ["Late"], 90)
        await committed(kafka, topic, 2)
