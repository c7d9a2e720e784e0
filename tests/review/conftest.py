import pytest

from skyeval.settings.file import load_config
from tests.support.judge import ScriptedJudge
from tests.support.service import Service
from tests.support.verdicts import CONFIG, put_scores, write


@pytest.fixture
def judge():
    with ScriptedJudge() as scripted:
        yield scripted


@pytest.fixture
def service(tmp_path, judge, database_url):
    """It is never started: commands need no server."""
    made = Service(tmp_path, judge, config=CONFIG, database_url=database_url)
    yield made
    made.__exit__()


@pytest.fixture
def config(tmp_path):
    (path := tmp_path / "ai-evaluation.yml").write_text(CONFIG)
    return load_config(path)


@pytest.fixture
def seed(config, database_url):
    def put(scored, task="Helpful", **fields):
        evaluator = config.evaluator(task) if isinstance(task, str) else task
        return write(database_url, put_scores, evaluator, scored, **fields)

    return put
