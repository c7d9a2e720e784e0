"""Requests in the shapes that Horizon UI sends, and a listener that answers them."""

from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from msgspec.structs import replace

from skyeval.api.access import guard
from skyeval.api.graphql.routes import add_graphql
from skyeval.store import records, subjects

ROW = """taskName valueType scoreValue booleanValue stringValue evaluationLevel reason judgeModel
    evaluationTime operationName serviceId serviceName providerId providerName modelId modelName
    traceRef { type traceId segmentId spanIndex spanId }"""
_TYPE = "GenAIEvaluationRecordQueryCondition"


def _list(alias, variable, fields):
    rows = f"genAIEvaluationRecordList {{ {fields} }}"
    return f"{alias}: queryGenAIEvaluationRecord(condition: ${variable}) {{ {rows} }}"


def page_request(condition, page=1, size=50):
    """Page 1 asks for a row too many. Later pages probe for the first row of the next."""
    rows = _list("data", "condition", ROW)
    if page == 1:
        variables = {"condition": condition | {"paging": {"pageNum": 1, "pageSize": size + 1}}}
        return {"query": f"query Records($condition: {_TYPE}) {{ {rows} }}", "variables": variables}
    probe = _list("probe", "probe", "traceRef { traceId }")
    return {
        "query": f"query Records($condition: {_TYPE}, $probe: {_TYPE}) {{ {rows} {probe} }}",
        "variables": {
            "condition": condition | {"paging": {"pageNum": page, "pageSize": size}},
            "probe": condition | {"paging": {"pageNum": page * size + 1, "pageSize": 1}},
        },
    }


def facets_request(condition):
    variables = {"sample": condition | {"paging": {"pageNum": 1, "pageSize": 1000}}}
    return {
        "query": f"query Facets($sample: {_TYPE}) {{ {_list('data', 'sample', ROW)} }}",
        "variables": variables,
    }


def charts_document(expressions, duration, provider="openai", model="gpt-4o", normal=()):
    """One aliased field for each of a model's charts. `normal` lists those that ask for a normal service."""
    during = f'{{ start: "{duration["start"]}", end: "{duration["end"]}", step: {duration["step"]} }}'
    names = f'scope: ServiceInstance, serviceName: "{provider}", serviceInstanceName: "{model}"'
    fields = [
        f'w{index}: execExpression(expression: "{expression}",\n'
        f"  entity: {{ {names}, normal: {str(expression in normal).lower()} }}, duration: {during})\n"
        "  { type error results { metric { labels { key value } } values { id value } } }"
        for index, expression in enumerate(expressions)
    ]
    return "query DashboardMqe {\n" + "\n".join(fields) + "\n}"


@asynccontextmanager
async def listener(settings, find, routes=(), before=()):
    """A client of skyeval's HTTP listener. It binds loopback, whatever the settings say."""
    app = web.Application()
    guard(app, settings)
    app.middlewares[:0] = before
    app.add_routes(routes)
    add_graphql(app, settings, find)
    server = TestServer(app)
    await server.start_server(auto_decompress=False)
    async with TestClient(server) as client:
        yield client


def put_records(connection, new):
    """Store records with their subjects, as if they had been judged."""
    ids = subjects.insert(connection, [(record.subject, None) for record in new], now_ms=0)
    records.add(connection, [replace(record, subject_id=at) for record, at in zip(new, ids, strict=True)])
