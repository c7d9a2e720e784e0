"""One of an OAP's HTTP ports."""

from base64 import b64encode
from typing import Any, Literal, Self

import aiohttp
import msgspec
from yarl import URL

from skyeval.model import UserError
from skyeval.settings.environment import Settings, variable
from skyeval.settings.tls import tls_context

UrlSetting = Literal["oap_query_url", "oap_admin_url", "oap_zipkin_url"]

_USUAL_PORTS = {"oap_query_url": 12800, "oap_admin_url": 17128, "oap_zipkin_url": 9411}


class OapError(UserError):
    """`status` is the HTTP status, or None where the OAP did not answer."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class OapPort:
    """Use it with `async with`. A user and password in the URL become its Basic credential."""

    def __init__(self, settings: Settings, field: UrlSetting) -> None:
        self.variable = variable(field)
        try:
            url = URL(getattr(settings, field) or "")
        except ValueError:
            url = URL()
        if not url.host:
            port = _USUAL_PORTS[field]
            raise UserError(f"set {self.variable} to the OAP's address, such as http://127.0.0.1:{port}")
        # People paste the address that they send queries to.
        self.url = str(url.with_user(None)).removesuffix("/graphql").rstrip("/")
        pair = f"{url.user or ''}:{url.password or ''}"
        self.credential = f"Basic {b64encode(pair.encode()).decode()}" if pair != ":" else None
        self._tls = tls_context(settings, "oap_tls") if url.scheme == "https" else None

    async def __aenter__(self) -> Self:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls or True, limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    async def call(
        self, method: str, path: str, *, timeout: float = 30, credential: str | None = None, **request: Any
    ) -> Any:
        """The JSON of a successful reply. `credential` serves where the URL has none."""
        headers = {"Accept": "application/json"}
        if authorization := self.credential or credential:
            headers["Authorization"] = authorization
        limit = aiohttp.ClientTimeout(total=timeout, sock_connect=5)
        try:
            async with self.session.request(
                method, self.url + path, headers=headers, timeout=limit, allow_redirects=False, **request
            ) as reply:
                body = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self.unreachable(error) from None
        said = f"the OAP at {self.url} answered {method} {path} with"
        if reply.status in (401, 403):
            fix = f"put its credential in {self.variable}, as in http://USER:PASSWORD@HOST:PORT"
            raise OapError(f"{said} {reply.status}: {fix}", reply.status)
        if reply.status >= 300:
            text = "".join(filter(str.isprintable, body[:400].decode(errors="replace")))
            raise OapError(f"{said} {reply.status}: {text}", reply.status)
        try:
            return msgspec.json.decode(body)
        except msgspec.DecodeError:
            raise OapError(f"{said} something other than JSON: check {self.variable}", reply.status) from None

    def unreachable(self, error: Exception) -> OapError:
        if isinstance(error, aiohttp.ClientResponseError):
            cause = "it does not speak HTTP/1.1, and may be the gRPC port"
        else:
            cause = str(error) or "it took too long"
        return OapError(f"no answer from the OAP at {self.url} ({self.variable}): {cause}")
