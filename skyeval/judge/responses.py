"""What a chat-completions response means: a reply, or a refusal sorted by what to do about it."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from skyeval.judge.reading import is_one_object
from skyeval.model import Frozen
from skyeval.text import clean


class Usage(Frozen, frozen=True):
    input: int
    output: int
    cached: int = 0  # a part of the input


class Reply(Frozen, frozen=True):
    text: str
    finish_reason: str = "stop"
    usage: Usage | None = None
    model: str = ""
    system_fingerprint: str = ""


class Cause(Enum):
    THROTTLE = auto()  # wait and go slower
    JUDGE = auto()  # no request would pass: pause
    UNCLEAR = auto()  # the judge or this request; worth another try
    REQUEST = auto()  # a field, the judge's set-up or this request; the same again would not help
    TEXT = auto()  # this text, for certain


class Refusal(Frozen, frozen=True):
    cause: Cause
    detail: str
    message: str = ""
    status: int = 0
    param: str = ""
    wait: float | None = None
    may_be_billed: bool = False


_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|balance|credit|funds)|billing_(hard_limit|not_active)|arrearage"
    r"|credit balance is too low|exceeded_current_quota|budget_exceeded"
)
_TOO_LONG = re.compile(
    r"context[_ ](length|size|window)|maximum model length|sequence length|max_model_len"
    r"|range of input length"
    r"|(prompt|input|request|messages?)( is| are)?[_ ]too[_ ](long|large)"
    r"|input token count|string_above_max_length"
)
_FILTERED = re.compile(
    r"content[_ ](filter|policy|management|exists risk)|responsibleai|data_?inspection_?failed|invalid_prompt"
    r"|prohibited_content"
)
_BAD_KEY = re.compile(r"invalid[_ ]api[_ ]key|api[_ ]key[_ ](is )?(not valid|invalid|expired)|valid api key")


def read_response(status: int, headers: Mapping[str, str], payload: bytes) -> Reply | Refusal:
    text = payload.decode("utf-8-sig", "replace")
    try:
        body = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        body = None
    body = _mapping(_first(body))
    choice = _mapping(_first(body.get("choices")))
    error = choice.get("error") or body.get("error")
    if 200 <= status < 300:
        if choice and not choice.get("error"):
            return _reply(body, choice)
        if not error and body.get("object") != "error" and not _status_in(body):
            return Refusal(Cause.UNCLEAR, "not_a_completion", clean(text[:300]), status, may_be_billed=True)
        status = _status_in(_mapping(error) or body)
    fields = _mapping(error) or body
    message = fields.get("message") or fields.get("detail") or error or text
    message = message if isinstance(message, str) else json.dumps(message)
    return _refusal(status, headers, fields, clean(message[:2000]))


def _first(value: object) -> object:
    return value[0] if isinstance(value, list) and value else value


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _string(value: object) -> str:
    return clean(value) if isinstance(value, str) else ""


def _count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**31 else 0


def _status_in(fields: dict[str, Any]) -> int:
    codes = (str(fields.get(key)) for key in ("code", "status", "status_code"))
    return next((int(code) for code in codes if re.fullmatch(r"[45][0-9][0-9]", code)), 0)


def _reply(body: dict[str, Any], choice: dict[str, Any]) -> Reply:
    message = _mapping(choice.get("message"))
    content = message.get("content")
    if isinstance(content, list):
        parts = ({"text": part} if isinstance(part, str) else _mapping(part) for part in content)
        texts = (part.get("text") for part in parts if part.get("type", "text") in ("text", "output_text"))
        content = "".join(map(_string, texts))
    text = _string(content)
    finish_reason = _string(choice.get("finish_reason")).lower()
    if finish_reason in ("max_tokens", "model_length"):
        finish_reason = "length"
    if not text.strip():
        reasoning = _string(message.get("reasoning_content") or message.get("reasoning"))
        if refusal := _string(message.get("refusal")):
            text, finish_reason = refusal, "refusal"
        elif finish_reason == "stop" and is_one_object(reasoning):
            text = reasoning
    model, fingerprint = _string(body.get("model"))[:200], _string(body.get("system_fingerprint"))[:200]
    return Reply(text, finish_reason, _usage(_mapping(body.get("usage"))), model, fingerprint)


def _usage(usage: dict[str, Any]) -> Usage | None:
    sent = _count(usage.get("prompt_tokens") or usage.get("input_tokens"))
    made = _count(usage.get("completion_tokens") or usage.get("output_tokens"))
    if not sent:
        return None
    details = _mapping(usage.get("prompt_tokens_details"))
    cached = _count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
    # Some count reasoning in the total alone, and some leave cached tokens out of the prompt's.
    sent += cached if cached > sent else 0
    return Usage(sent, max(made, _count(usage.get("total_tokens")) - sent), cached)


def _refusal(
    status: int, headers: Mapping[str, str], fields: dict[str, Any], message: str
) -> Reply | Refusal:
    codes = (
        f"{fields.get('code')} {fields.get('type')} {_mapping(fields.get('innererror')).get('code')}".lower()
    )
    words = f"{codes} {message[:500]}".lower()
    wait, should_retry = _wait(headers), headers.get("x-should-retry", "").lower()
    if status == 400 and "could not finish the message" in words:
        return Reply("", "length")
    cause, detail = _sort(status, codes, words, wait)
    if cause is Cause.UNCLEAR and should_retry == "false":
        cause = Cause.REQUEST
    elif cause is Cause.REQUEST and should_retry == "true":
        cause = Cause.UNCLEAR
    gave_up_waiting = status in (408, 504, 524)
    return Refusal(cause, detail, message, status, _string(fields.get("param")), wait, gave_up_waiting)


def _sort(status: int, codes: str, words: str, wait: float | None) -> tuple[Cause, str]:
    # A message may quote the judged text, so its words alone never pause the judge; a probe decides then.
    if status == 402 or _NO_CREDIT.search(words if status == 429 else codes):
        return Cause.JUDGE, "quota_exhausted"
    if status == 401:
        return Cause.JUDGE, "bad_key"
    if status in (404, 405) or 300 <= status < 400:
        return Cause.JUDGE, "not_found" if status >= 400 else "redirected"
    if status == 413 or _TOO_LONG.search(words):
        return Cause.TEXT, "context_length"
    if status == 429 or (status in (503, 529) and wait) or "rate_limit" in codes:
        return Cause.THROTTLE, "throttled"
    if _FILTERED.search(words):
        return Cause.TEXT, "content_filter"
    if status in (0, 408, 409) or status >= 500:
        return Cause.UNCLEAR, "overloaded" if status in (503, 529) else "server_error"
    if _NO_CREDIT.search(words):
        return Cause.REQUEST, "quota_exhausted"
    if _BAD_KEY.search(words):
        return Cause.REQUEST, "bad_key"
    return Cause.REQUEST, "forbidden" if status == 403 else "bad_request"


def _wait(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        given = headers.get(name, "")
        try:
            seconds = float(given) * unit
        except ValueError:
            date = parsedate_tz(given)
            seconds = mktime_tz(date) - time.time() if date and 1970 < date[0] < 9999 else math.nan
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
