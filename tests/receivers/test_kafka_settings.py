"""What stops the Kafka consumer before it connects. tests/e2e/test_kafka.py has the broker."""

import sys

import pytest

from skyeval.model import UserError
from skyeval.receivers.kafka import consume
from skyeval.settings.environment import Settings
from tests.support.listener import ListSink


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "aiokafka", None)
    with pytest.raises(UserError, match=r"\.\[kafka\]"):
        await consume(Settings(kafka_bootstrap_servers="127.0.0.1:0"), ListSink())


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({"kafka_tls_ca": __file__}, "KAFKA_SECURITY_PROTOCOL=SSL"),
        ({"kafka_tls_ca": __file__, "kafka_security_protocol": "SSL"}, "KAFKA_TLS_CA"),
        ({"kafka_username": "skyeval"}, "KAFKA_SECURITY_PROTOCOL=SASL_SSL"),
    ],
)
async def test_security_settings_that_cannot_work_are_named(given, named):
    with pytest.raises(UserError, match=named):
        await consume(Settings(kafka_bootstrap_servers="127.0.0.1:0", **given), ListSink())
