"""What the real OAP of the end-to-end tests is too old for: BanyanDB's own trace query, in another zone."""

from datetime import datetime

from aiohttp import web
from aiohttp.test_utils import TestServer

from skyeval.oap import traces
from skyeval.oap.query import OapQuery
from skyeval.settings.environment import Settings

START_MS = 1_790_000_000_000
SPANS = [
    {"traceId": f"t{n}", "segmentId": f"s{n}", "startTime": at, "endTime": at + 5}
    | {"serviceCode": "shop", "serviceInstanceName": "1", "endpointName": "ask", "type": "Entry", "refs": []}
    for n, at in enumerate([START_MS + 500] * 7 + [START_MS + 9000 * n for n in range(1, 12)])
]


def within(period):
    first, last = (
        datetime.strptime(period[end] + "+0800", "%Y-%m-%d %H%M%S%z").timestamp() for end in ("start", "end")
    )
    return [span for span in SPANS if first <= span["startTime"] // 1000 <= last]


async def banyandb(request):
    body = await request.json()
    document, given = body["query"], body["variables"]
    if "queryTraces(" in document:
        number, size = given["condition"]["paging"].values()
        page = within(given["condition"]["queryDuration"])[(number - 1) * size : number * size]
        data = {"queryTraces": {"traces": [{"spans": [span]} for span in page]}}
    elif "duration: $in" in document:
        data = {
            "queryTrace": {"spans": [span for span in within(given["in"]) if span["traceId"] == given["id"]]}
        }
    else:
        data = {"version": "10.3.0", "hasQueryTracesV2Support": True, "getTimeInfo": {"timezone": "+0800"}}
    return web.json_response({"data": data})


async def test_every_trace_is_found_however_crowded_its_second(monkeypatch):
    monkeypatch.setattr(traces, "PAGE_SIZE", 3)
    monkeypatch.setattr(traces, "_LARGEST_PAGE", 4)
    app = web.Application()
    app.router.add_post("/graphql", banyandb)
    async with TestServer(app) as server, OapQuery(Settings(oap_query_url=str(server.make_url("")))) as oap:
        stored, period = await traces.NativeTraces.open(oap), (START_MS, START_MS + 100_000)
        found = {one.trace_id async for page in stored.listing(*period, None) for one in page}
        assert found == {span["traceId"] for span in SPANS}
        (segment,) = await stored.segments("t9", *period)
        assert segment["traceSegmentId"] == "s9"
