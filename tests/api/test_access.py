from base64 import b64encode

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import SecretStr
from yarl import URL

from skyeval.api.access import is_loopback, refusal
from skyeval.settings.environment import Settings
from tests.support.horizon import listener
from tests.support.oap_http import ScriptedOap

TOKEN = "sésame:42"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
OPEN = [("POST", "/v1/traces"), ("POST", "/v1/logs"), ("POST", "/api/v2/spans"), ("POST", "/v3/segments")]
PROBES = [("GET", "/metrics"), ("GET", "/healthz"), ("GET", "/readyz")]
GUARDED = [("GET", "/"), ("GET", "/console/records"), ("POST", "/console/rules"), ("POST", "/graphql")]
GUARDED += [("GET", "/debugging/config/dump")]


def basic(user, password):
    return {"Authorization": f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"}


async def served(_):
    return web.Response(text="served")


@pytest.fixture
async def oap():
    async with ScriptedOap().running() as scripted:
        yield scripted


@pytest.fixture
def open_listener(oap):
    routes = [web.route(method, path, served) for method, path in OPEN + PROBES + GUARDED[:3]]
    return lambda **given: listener(Settings(oap_query_url=oap.url, **given), None, routes)


async def statuses(client, requests, headers=None):
    return {(await client.request(method, path, headers=headers)).status for method, path in requests}


async def test_loopback_needs_no_token(open_listener):
    async with open_listener() as client:
        assert await statuses(client, OPEN + PROBES + GUARDED) == {200}


async def test_beyond_loopback_with_no_token_only_agents_and_probes_get_in(open_listener, oap):
    async with open_listener(http_listen="0.0.0.0:12810") as client:
        assert await statuses(client, OPEN + PROBES, {"Host": "skyeval.example"}) == {200}
        assert await statuses(client, GUARDED, basic("", "")) == {403}
        assert "SW_AI_EVALUATION_API_TOKEN" in await (await client.post("/graphql")).text()
    assert not oap.requests


@pytest.mark.parametrize("listen", ["0.0.0.0:12810", "127.0.0.1:12810"])
async def test_a_token_that_is_set_is_always_needed(open_listener, listen):
    async with open_listener(http_listen=listen, api_token=TOKEN, SW_AUTHENTICATION="agents") as client:
        for right in (BEARER, basic("horizon", TOKEN), BEARER | {"Host": "skyeval.example"}):
            assert await statuses(client, GUARDED, right) == {200}
        for wrong in ({}, basic(TOKEN, ""), basic("a", TOKEN[:-1]), {"Authorization": "Bearer agents"}):
            assert await statuses(client, GUARDED, wrong) == {401}
        assert (await client.get("/")).headers["WWW-Authenticate"].startswith("Basic ")
        assert await statuses(client, OPEN + PROBES) == {200}
        assert await statuses(client, OPEN, {"Host": "skyeval.example"}) == {200}


async def test_the_agents_paths_are_no_way_round_the_token(open_listener, oap):
    async with open_listener(http_listen="0.0.0.0:12810", api_token=TOKEN) as client:
        for path in ("/v3/../graphql", "/v3/%2e%2e/graphql", "/v3/..%2Fgraphql", "/v3/..;/graphql"):
            reply = await client.session.post(URL(f"{client.make_url('')}{path}", encoded=True))
            assert reply.status == 400
        assert await statuses(client, [("POST", "/v3/unrouted")]) == {404}
        assert await statuses(client, [("GET", "/v3/segments"), ("POST", "/metrics")]) == {401}
    assert not oap.requests


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example:12810"},
        {"Host": "localhost.rebound.example"},
        {"Host": "127.0.0.1.rebound.example"},
        {"Host": "rebound.example", "Origin": "http://rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:3000", "Host": "localhost:12810"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
)
async def test_another_web_page_can_neither_read_nor_change(open_listener, oap, headers):
    async with open_listener() as client:
        assert await statuses(client, OPEN + PROBES + GUARDED, headers) == {403}
    assert not oap.requests


async def test_a_token_does_not_let_other_pages_in(open_listener):
    rebound = {"Host": "rebound.example", "Origin": "http://rebound.example"}
    async with open_listener(api_token=TOKEN) as client:
        assert await statuses(client, OPEN + PROBES, rebound) == {403}
        remembered = basic("me", TOKEN) | {"Origin": "https://other.example"}
        assert await statuses(client, GUARDED, remembered) == {403}


async def test_a_link_from_elsewhere_opens_the_console_only(open_listener):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    async with open_listener() as client:
        assert await statuses(client, GUARDED[:2], link) == {200}
        assert await statuses(client, GUARDED[2:] + OPEN, link) == {403}
        assert (await client.get("/console/records")).headers["X-Frame-Options"] == "DENY"


@pytest.mark.parametrize("host", ["localhost:1", "LOCALHOST", "[::1]:12810", "host.docker.internal:12810"])
async def test_skyevals_own_pages_can_post(open_listener, host):
    async with open_listener() as client:
        assert await statuses(client, OPEN + GUARDED, {"Host": host, "Origin": f"http://{host}"}) == {200}


def test_which_listeners_are_loopback():
    assert all(map(is_loopback, ["127.0.0.1:1", "127.8.0.1:1", "[::1]:1", "localhost:1"]))
    assert not any(map(is_loopback, ["0.0.0.0:1", "[::]:1", "10.0.0.1:1", "myhost:1", "localhost.example:1"]))


@settings(derandomize=True, max_examples=100)
@given(st.sampled_from(["", "Basic ", "Bearer "]), st.text(st.characters()))
def test_no_other_header_passes_or_crashes(scheme, value):
    assert refusal("0.0.0.0:1", SecretStr(TOKEN), scheme + value)
