"""What every HTTP receiver takes from a request: its token, its media type and its bounded body."""

import asyncio
import zlib

from aiohttp import web
from aiohttp.http import HttpProcessingError

from skyeval.receivers.limits import BODY_SECONDS, MAX_BODY_BYTES, Refusal
from skyeval.receivers.relay import TOKEN_KEY, Relay

JSON, PROTOBUF = "application/json", "application/x-protobuf"
_MAX_GZIP_MEMBERS = 1000


def admitted_token(request: web.Request, relay: Relay) -> str:
    """The token to pass on to the OAP, or a Refusal if skyeval itself wants another."""
    token = request.headers.get(TOKEN_KEY, "")
    if not (token.isascii() and token.isprintable() and relay.admits(token)):
        raise Refusal(401, "bad_token", f"Send the value of SW_AUTHENTICATION in the header `{TOKEN_KEY}`.")
    return token


def media_type(request: web.Request) -> str:
    """Insisting on one also keeps out web pages, which may post text and forms to any address."""
    if request.content_type == JSON:
        return JSON
    if request.content_type in (PROTOBUF, "application/protobuf"):
        return PROTOBUF
    raise Refusal(415, "unsupported_type", f"Set Content-Type to {JSON} or {PROTOBUF}.")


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
