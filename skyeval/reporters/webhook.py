"""Posts an alert to the webhook, whose URL is a secret."""

import asyncio
from functools import cache
from typing import Any

import httpx

from skyeval.model import UserError
from skyeval.settings.alerts import AlertSettings

_tls = cache(httpx.create_ssl_context)


async def post_json(settings: AlertSettings, body: dict[str, Any], key: str) -> None:
    """Raises unless the answer is 2xx. A repeat has the same `key`. The caller sets the deadline."""
    assert settings.webhook
    headers = {name: value.get_secret_value() for name, value in settings.webhook_headers.items()}
    url = settings.webhook.get_secret_value()
    async with (
        httpx.AsyncClient(verify=await asyncio.to_thread(_tls), timeout=None) as client,
        client.stream("POST", url, json=body, headers={"Idempotency-Key": key, **headers}) as reply,
    ):
        if not reply.is_success:
            advice = ", and redirects are not followed" if reply.is_redirect else ""
            raise UserError(f"HTTP {reply.status_code}{advice}")
