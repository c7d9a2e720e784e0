"""The body of an HTTP request, within the limits."""

import asyncio
import zlib

from aiohttp import web
from aiohttp.http import HttpProcessingError

from skyeval.receivers.limits import BODY_SECONDS, MAX_BODY_BYTES, Refusal

_MAX_GZIP_MEMBERS = 1000


async def read_body(request: web.Request) -> bytes:
    """Read and decompress it, or raise Refusal. The server must not decompress by itself."""
    encoding = request.headers.get("Content-Encoding", "").strip().lower() or "identity"
    if encoding not in ("identity", "gzip", "x-gzip", "deflate"):
        raise Refusal(415, "unsupported_encoding", "Compress the body with gzip or deflate, or not at all.")
    size = request.content_length or 0
    chunks: list[bytes] = []
    if size <= MAX_BODY_BYTES:
        size = 0
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while size <= MAX_BODY_BYTES and (chunk := await request.content.readany()):
                    chunks.append(chunk)
                    size += len(chunk)
        except TimeoutError:
            raise Refusal(408, "too_slow", f"The body must arrive within {BODY_SECONDS} seconds.") from None
        except (web.RequestPayloadError, HttpProcessingError, ConnectionError):
            raise Refusal(400, "malformed", "The body broke off before its end.") from None
    if size > MAX_BODY_BYTES:
        raise _too_large()
    body = b"".join(chunks)
    return body if encoding == "identity" else decompress(body)


def decompress(data: bytes) -> bytes:
    pieces, room = [], MAX_BODY_BYTES
    for _ in range(_MAX_GZIP_MEMBERS):
        if not data:
            break
        stream = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)  # either header
        try:
            pieces.append(stream.decompress(data, room + 1))
        except zlib.error:
            break
        room -= len(pieces[-1])
        if room < 0:
            raise _too_large()
        if not stream.eof:
            break
        data = stream.unused_data
    if data:
        raise Refusal(400, "malformed", "The body is not compressed as its Content-Encoding says, or is cut.")
    return b"".join(pieces)


def _too_large() -> Refusal:
    limit = MAX_BODY_BYTES // 2**20
    return Refusal(
        413, "too_large", f"A request may hold {limit} MiB once decompressed: send smaller batches."
    )
