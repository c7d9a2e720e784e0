"""Reads a time as people type it."""

import re
import time
from datetime import datetime

from skyeval.model import UserError

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def parse_moment(text: str) -> int:
    """Epoch milliseconds from an age such as 30m or 7d, or from ISO 8601, local unless it names a zone."""
    text = text.strip()
    if text == "now":
        return int(time.time() * 1000)
    if age := re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhdw])", text):
        return int((time.time() - float(age[1]) * _UNIT_SECONDS[age[2]]) * 1000)
    try:
        return int(datetime.fromisoformat(text).timestamp() * 1000)
    except (ValueError, OverflowError):
        raise UserError(
            f"{text!r} is not a time: write an age such as 30m, 2h or 7d, or 2026-05-31 or 2026-05-31T14:00"
        ) from None
