import pytest

from skyeval.judge import breaker
from tests.support.judge import ScriptedJudge


@pytest.fixture
def server():
    with ScriptedJudge() as judge:
        yield judge


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(breaker, "FIRST_DELAY", 0.02)
    monkeypatch.setattr(breaker, "LONGEST_DELAY", 0.05)
