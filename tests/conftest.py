import os

import pytest

from skyeval.store.database import open_database
from tests.support.postgres import Postgres


def pytest_addoption(parser):
    parser.addoption(
        "--postgres", action="store_true", help="run the store's tests on PostgreSQL, not SQLite"
    )


def pytest_configure():
    """A developer's own settings would point tests at a real OAP, store or judge."""
    for name in [name for name in os.environ if name.startswith(("SW_", "AI_EVALUATION_"))]:
        del os.environ[name]


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def database_url(request, tmp_path):
    """Every test that takes this is part of the contract that both engines must keep."""
    if request.config.getoption("--postgres"):
        return request.getfixturevalue("postgres").new_database()
    return f"sqlite:///{tmp_path}/skyeval.db"


@pytest.fixture
async def database(database_url):
    async with open_database(database_url) as opened:
        yield opened


def pytest_collection_modifyitems(config, items):
    if config.getoption("--postgres"):
        items[:] = [item for item in items if "database_url" in item.fixturenames]
