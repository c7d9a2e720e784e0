"""Passes a request on to the OAP, and keeps track of which tokens are good."""

import hmac
from collections.abc import AsyncIterable, Iterable
from contextlib import suppress
from typing import Any

import grpc
from cachetools import LRUCache

from skyeval.model import Frozen
from skyeval.oap.streams import Metadata, open_stream, write_all
from skyeval.settings.environment import Settings

Context = grpc.aio.ServicerContext[bytes, bytes]


TOKEN_KEY = "authentication"
OAP_TIMEOUT_SECONDS = 30.0  # for a caller that sets no deadline
_REFUSALS = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.UNAUTHENTICATED)


class Reply(Frozen, frozen=True):
    """How the OAP ended a call. The defaults are a plain acknowledgement."""

    message: bytes = b""
    code: grpc.StatusCode = grpc.StatusCode.OK
    details: str = ""
    headers: Metadata = ()
    trailers: Metadata = ()
    refused: bool = False  # the token is no good, so what came with it must not be judged

    @property
    def ok(self) -> bool:
        return self.code is grpc.StatusCode.OK

    async def answer(self, context: Context) -> bytes:
        """End the caller's call in the same way: return the message, or abort."""
        if self.headers:
            await context.send_initial_metadata(self.headers)
        if not self.ok:
            await context.abort(self.code, self.details, self.trailers)
        if self.trailers:
            context.set_trailing_metadata(self.trailers)
        return self.message


_BAD_TOKEN = Reply(
    code=grpc.StatusCode.PERMISSION_DENIED,
    details="the authentication token does not match SW_AUTHENTICATION",
    refused=True,
)


class Relay:
    """With the relay off it checks the token all the same, and acknowledges in the OAP's place."""

    def __init__(self, settings: Settings, channel: grpc.aio.Channel | None) -> None:
        self.channel = channel if settings.relaying else None
        self._token = settings.authentication.get_secret_value() if settings.authentication else None
        self._accepted: LRUCache[str | bytes, bool] = LRUCache(256)  # the OAP's last word on each token

    def admits(self, token: str | bytes | None) -> bool:
        if self._token is None:
            return True
        given = token if isinstance(token, bytes) else (token or "").encode(errors="replace")
        return hmac.compare_digest(given, self._token.encode())

    async def admit(self, context: Context) -> Metadata:
        """Abort a call whose token skyeval refuses; else return its metadata."""
        metadata = pairs(context.invocation_metadata())
        if not self.admits(_token(metadata)):
            await _BAD_TOKEN.answer(context)
        return metadata

    async def send(
        self, method: str, request: bytes, metadata: Metadata, timeout: float | None = None
    ) -> Reply:
        """Check the token and make one unary call. A failure is a value."""
        if not self.admits(_token(metadata)):
            return _BAD_TOKEN
        if self.channel is None:
            return Reply()
        timeout = OAP_TIMEOUT_SECONDS if timeout is None else timeout
        unary: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = self.channel.unary_unary(method)
        call = unary(request, metadata=metadata, timeout=timeout)
        try:
            message = await call
        except grpc.aio.AioRpcError:
            message = b""
        return await self.reply_of(call, message, metadata)

    async def stream(
        self, method: str, requests: AsyncIterable[bytes], metadata: Metadata, timeout: float
    ) -> Reply:
        """Make one call with many requests and one reply, for a caller that was admitted."""
        if self.channel is None:
            return Reply()
        call = open_stream(self.channel, method, metadata, timeout)
        await write_all(call, requests)
        replies = []
        with suppress(grpc.aio.AioRpcError):
            replies = [reply async for reply in call]
        return await self.reply_of(call, b"".join(replies), metadata)

    async def reply_of(self, call: grpc.aio.Call, message: bytes, metadata: Metadata) -> Reply:
        code = await call.code()
        headers, trailers = pairs(await call.initial_metadata()), pairs(await call.trailing_metadata())
        return Reply(
            message, code, await call.details(), headers, trailers, self._refused(_token(metadata), code)
        )

    def _refused(self, token: str | bytes, code: grpc.StatusCode) -> bool:
        if code is grpc.StatusCode.OK or code in _REFUSALS:
            self._accepted[token] = code is grpc.StatusCode.OK
        if token in self._accepted:
            return not self._accepted[token]
        # A new token during an outage is wrong if the OAP checks tokens and is known to want another.
        return set(self._accepted.values()) == {True, False}


def pairs(metadata: Iterable[Any] | None) -> Metadata:
    return tuple((key, value) for key, value in metadata or ())


def _token(metadata: Metadata) -> str | bytes:
    return dict(metadata).get(TOKEN_KEY, "")
