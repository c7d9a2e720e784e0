import asyncio
import gzip
import json

import aiohttp
import pytest
from aiohttp import web
from graphql import parse, print_ast
from yarl import URL

from skyeval.settings.environment import Settings
from tests.support import samples
from tests.support.horizon import charts_document, listener, page_request
from tests.support.oap import free_ports
from tests.support.oap_http import ScriptedOap

HOUR = {"start": "2026-03-01 1000", "end": "2026-03-01 1100", "step": "MINUTE"}
RECORDS = page_request({"queryDuration": HOUR})
SCORE = "gen_ai_model_evaluation_score_ppm/1000000"
OAP_CREDENTIAL = "Basic aG9yaXpvbjpwQHNz"  # horizon:p@ss


async def one_record(_):
    return [samples.record()]


async def broken_store(_):
    raise OSError("postgresql://user:secret@db")


@pytest.fixture
async def oap():
    scripted = ScriptedOap()
    scripted.go_on = asyncio.Event()

    async def mirror(request):
        seen = {"X-Target": request.raw_path, "X-Method": request.method, "Location": "/elsewhere"}
        headers = seen | {"Content-Encoding": "gzip", "Access-Control-Allow-Origin": "*"}
        return web.Response(status=307, body=gzip.compress(await request.read(), 1), headers=headers)

    async def download(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first")
        await scripted.go_on.wait()
        if "cut" in request.query:
            request.transport.abort()
        else:
            await response.write(bytes(20 * 2**20))
        return response

    scripted.app.add_routes([web.route("*", "/mirror/{rest:.*}", mirror), web.get("/download", download)])
    async with scripted.running():
        yield scripted


@pytest.fixture
async def client(oap):
    async with listener(Settings(oap_query_url=oap.url), one_record) as opened:
        yield opened


async def ask(client, body, **options):
    return await (await client.post("/graphql", json=body, **options)).json()


@pytest.mark.parametrize(
    "body",
    [
        '{"query":  "{ listLayers }", "extensions": {"a": 1}}',
        '{"query": "{ __schema { types { name } } }"}',
        '{"query": "{ search(word: \\"queryGenAIEvaluationRecord\\") } # queryGenAIEvaluationRecord"}',
        '{"query": "{ queryGenAIEvaluationRecord: listLayers }"}',
        '{"query": "query A { listLayers } query B { queryGenAIEvaluationRecord }", "operationName": "A"}',
        '{"query": "{ unclosed"}',
        "not JSON",
    ],
)
async def test_other_graphql_reaches_the_oap_byte_for_byte(client, body):
    reply = await client.post("/graphql", data=body, headers={"Content-Type": "application/json"})
    assert await reply.json() == {"data": {"echo": body}}


async def test_other_paths_keep_their_method_target_body_and_status(client):
    target, body = "/mirror/a%2Fb%20c?q=%7B1%7D&q=+2", bytes(range(256)) * 12_000
    url = URL(f"{client.make_url('')}{target}", encoded=True)
    reply = await client.session.put(url, data=aiohttp.BytesPayload(body), allow_redirects=False)
    assert (reply.status, reply.headers["X-Method"], reply.headers["X-Target"]) == (307, "PUT", target)
    assert (reply.headers["Content-Encoding"], await reply.read()) == ("gzip", body)
    assert "Access-Control-Allow-Origin" not in reply.headers


async def test_a_large_reply_starts_before_it_ends(client, oap):
    reply = await client.get("/download")
    assert await reply.content.readexactly(5) == b"first"
    oap.go_on.set()
    assert len(await reply.read()) == 20 * 2**20


async def test_half_a_reply_is_not_passed_off_as_whole(client, oap):
    reply = await client.get("/download?cut")
    oap.go_on.set()
    with pytest.raises(aiohttp.ClientPayloadError):
        await reply.read()


async def test_a_broken_store_fails_only_the_record_query(oap):
    async with listener(Settings(oap_query_url=oap.url), broken_store) as client:
        failed = await ask(client, RECORDS)
        assert failed["errors"][0]["message"] == "skyeval cannot read its store: run `skyeval doctor`"
        assert await ask(client, {"query": "{ version }"}) == {"data": {"version": oap.version}}


async def test_an_oap_that_is_down_is_named_without_its_password():
    url = f"http://horizon:hunter2@127.0.0.1:{free_ports(1)[0]}"
    async with listener(Settings(oap_query_url=url), one_record) as client:
        reply = await client.post("/graphql", json={"query": "{ version }"})
        assert reply.status == 502
        assert "SW_AI_EVALUATION_OAP_QUERY_URL" in await reply.text()
        assert "hunter2" not in await reply.text()
        assert "time zone" in (await ask(client, RECORDS))["errors"][0]["message"]
        by_trace = page_request({"relatedTrace": {"type": "OTLP", "traceId": "a"}})
        assert "errors" not in await ask(client, by_trace)


async def test_records_outlast_the_oap(client, oap, monkeypatch):
    assert "errors" not in await ask(client, RECORDS)
    await oap.server.close()
    monkeypatch.setattr("cachetools.TTLCache.get", lambda *_: None)  # what was known has gone stale
    assert "errors" not in await ask(client, RECORDS)


async def test_a_query_url_that_leads_back_is_named(client, oap):
    await client.get("/debugging/config/dump")
    reply = await client.get("/debugging/config/dump", headers={"Via": oap.requests[-1].headers["Via"]})
    assert (reply.status, "points at skyeval itself" in await reply.text()) == (502, True)


async def test_the_oaps_credential_guards_skyevals_own_answers(client, oap):
    oap.credential = OAP_CREDENTIAL
    assert "errors" not in await ask(client, RECORDS, headers={"Authorization": OAP_CREDENTIAL})
    for body in (RECORDS, {"query": "{ version }"}):
        assert (await client.post("/graphql", json=body)).status == 401


async def test_horizons_one_credential_can_serve_both(oap):
    oap.credential = OAP_CREDENTIAL
    async with listener(Settings(oap_query_url=oap.url, api_token="p@ss"), one_record) as client:
        for body in (RECORDS, {"query": "{ version }"}):
            assert "errors" not in await ask(client, body, headers={"Authorization": OAP_CREDENTIAL})
        await client.get("/download/none", headers={"Authorization": "Bearer p@ss"})
        assert "Authorization" not in oap.requests[-1].headers


async def test_a_credential_in_the_url_replaces_the_callers(oap):
    oap.credential = OAP_CREDENTIAL
    url = oap.url.replace("//", "//horizon:p%40ss@") + "/graphql"
    async with listener(Settings(oap_query_url=url, api_token="ours"), one_record) as client:
        for body in (RECORDS, {"query": "{ version }"}):
            assert "errors" not in await ask(client, body, headers={"Authorization": "Basic YTpvdXJz"})


@pytest.mark.parametrize(
    ("version", "changed"), [("10.4.0-a", [SCORE]), ("11.0.1", [SCORE]), ("11.1.0-a", [])]
)
async def test_only_the_score_chart_is_changed_and_only_before_11_1(client, oap, version, changed):
    oap.version = version
    charts = ["gen_ai_model_call_cpm", SCORE, "my_gen_ai_model_evaluation_score_ppm"]
    model = "😀 normal: false"
    reply = await ask(client, {"query": charts_document(charts, HOUR, model=model), "variables": {}})
    expected = charts_document(charts, HOUR, model=model, normal=changed)
    assert json.loads(reply["data"]["echo"]) == {"query": expected, "variables": {}}


async def test_a_mixed_document_is_shared_out(client):
    document = """query Both($c: GenAIEvaluationRecordQueryCondition, $layer: String!, $on: Boolean!) {
        ...Root @include(if: $on) }
        fragment Root on Query { ours: queryGenAIEvaluationRecord(condition: $c) { ...Rows }
                                 listServices(layer: $layer) { ...Names } }
        fragment Rows on GenAIEvaluationRecords { genAIEvaluationRecordList { taskName } }
        fragment Names on Service { name }"""
    variables = {"c": RECORDS["variables"]["condition"], "layer": "GENERAL", "on": True}
    data = (await ask(client, {"query": document, "variables": variables}))["data"]
    assert data["ours"] == {"genAIEvaluationRecordList": [{"taskName": "Faithfulness"}]}
    rest = """query Both($layer: String!, $on: Boolean!) {
        ... @include(if: $on) { listServices(layer: $layer) { ...Names } } }
        fragment Names on Service { name }"""
    assert json.loads(data["echo"])["query"] == print_ast(parse(rest))


async def test_with_no_oap_other_queries_name_the_setting():
    async with listener(Settings(), one_record) as client:
        assert "SW_AI_EVALUATION_OAP_QUERY_URL" in str(await ask(client, {"query": "{ listLayers }"}))
        assert (await client.post("/graphql", data="not JSON")).status == 400
        assert (await client.get("/graphql")).status == 405
        assert (await client.get("/elsewhere")).status == 404
