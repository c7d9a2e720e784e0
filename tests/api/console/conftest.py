import pytest

from tests.support.console import console


@pytest.fixture
async def opened(database_url):
    async with console(database_url) as both:
        yield both


@pytest.fixture
def client(opened):
    return opened[0]


@pytest.fixture
def pipeline(opened):
    return opened[1]


@pytest.fixture
def database(pipeline):
    return pipeline.database


@pytest.fixture
def visit(client):
    """Gives the page's HTML. With a form, it posts that and follows the redirect."""

    async def visit(path, form=None, status=200):
        reply = await (client.get(path) if form is None else client.post(path, data=form))
        page = await reply.text()
        assert (reply.status, reply.content_type) == (status, "text/html"), page
        return page

    return visit
