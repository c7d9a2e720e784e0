"""Background work that goes on through failures."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from skyeval.model import UserError

log = structlog.get_logger()


def describe(error: Exception) -> dict[str, object]:
    """What may be logged of an error: only our own messages are known to hold no conversation."""
    return {"error": str(error)} if isinstance(error, UserError) else {"exc_info": error}


async def repeat(name: str, step: Callable[[], Awaitable[object]], pause_seconds: float) -> None:
    """Run `step` until cancelled: again at once while it says there is more to do, else after a pause."""
    failing = False
    while True:
        more: object = False
        try:
            more = await step()
        except Exception as error:
            if not failing:
                log.warning("background work is failing", work=name, **describe(error))
            failing = True
        else:
            if failing:
                log.info("background work has recovered", work=name)
            failing = False
        await asyncio.sleep(0 if more else pause_seconds)
