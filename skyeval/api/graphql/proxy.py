"""Passes an HTTP request on to the OAP's query port, and streams the reply back."""

import secrets
from collections.abc import Iterator, Mapping

import aiohttp
from aiohttp import web
from yarl import URL

from skyeval.oap.http import OapError, OapPort

_THIS_PROCESS = f"1.1 skyeval-{secrets.token_hex(4)}"
_PER_HOP = frozenset(
    {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "host", "expect"}
)
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=120)


async def pass_on(
    request: web.Request, oap: OapPort, credential: str | None, body: bytes | None = None
) -> web.StreamResponse:
    """`body` replaces the request's own. Raises OapError if the OAP does not answer."""
    if any(_THIS_PROCESS in via for via in request.headers.getall("Via", ())):
        raise OapError(f"{oap.variable} points at skyeval itself: set it to the OAP's HTTP address")
    replaced = {"authorization"} if body is None else {"authorization", "content-length"}
    headers = [*_end_to_end(request.headers, replaced), ("Via", _THIS_PROCESS)]
    if authorization := oap.credential or credential:
        headers.append(("Authorization", authorization))
    try:
        reply = await oap.session.request(
            request.method,
            URL(oap.url + request.rel_url.raw_path_qs, encoded=True),
            headers=headers,
            data=request.content if body is None and request.body_exists else body,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            allow_redirects=False,
            auto_decompress=False,
            timeout=_TIMEOUT,
        )
    except (aiohttp.ClientError, TimeoutError) as error:
        raise oap.unreachable(error) from None
    async with reply:
        response = web.StreamResponse(status=reply.status, headers=list(_end_to_end(reply.headers, set())))
        # The OAP's replies share the console's origin, so a browser must run nothing in them.
        response.headers["Content-Security-Policy"] = "sandbox"
        try:
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
        except (aiohttp.ClientError, TimeoutError, ConnectionError):
            if request.transport:
                request.transport.abort()  # a clean end would pass half a reply off as whole
        return response


def _end_to_end(headers: Mapping[str, str], replaced: set[str]) -> Iterator[tuple[str, str]]:
    dropped = (
        _PER_HOP | replaced | {name.strip() for name in headers.get("Connection", "").lower().split(",")}
    )
    for name, value in headers.items():
        if name.lower() not in dropped and not name.lower().startswith(("proxy-", "access-control-")):
            yield name, value
