"""Passes a POST on to one of the OAP's HTTP ports."""

from io import BytesIO

import aiohttp
from aiohttp import web

from skyeval.oap.http import OapPort
from skyeval.receivers.relay import OAP_TIMEOUT_SECONDS, TOKEN_KEY


async def forward(oap: OapPort, path: str, body: bytes, content_type: str | None, token: str) -> web.Response:
    """The OAP's answer, or 503 if it gives none. Its URL may already end in `path`."""
    given = {
        "Content-Type": content_type,
        TOKEN_KEY: token,
        "Authorization": oap.credential,
    }
    try:
        async with oap.session.post(
            oap.url.removesuffix(path) + path,
            data=aiohttp.BytesIOPayload(BytesIO(body), content_type=content_type or "application/json"),
            headers={name: value for name, value in given.items() if value},
            timeout=aiohttp.ClientTimeout(total=OAP_TIMEOUT_SECONDS),
            allow_redirects=False,
        ) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)
    except (aiohttp.ClientError, TimeoutError):
        return web.Response(status=503, text=f"No answer from the OAP at {oap.variable}.\n")
