import pytest

from tests.support.oap import Oap


@pytest.fixture(scope="session")
def oap(tmp_path_factory):
    """One real OAP with skyeval's rules for all tests: use names of your own, and do not stop it."""
    with Oap(tmp_path_factory.mktemp("oap")) as running:
        yield running
