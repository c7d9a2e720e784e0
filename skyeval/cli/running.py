"""Gives a command the store, or the whole pipeline, that the environment names. No server need be running."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from skyeval.pipeline.flow import Pipeline
    from skyeval.store.database import Database

T = TypeVar("T")


def with_database(work: "Callable[[Database], Awaitable[T]]") -> T:
    import uvloop

    from skyeval.settings.environment import load_settings
    from skyeval.store.database import open_database

    async def run() -> T:
        async with open_database(load_settings().database_url) as database:
            return await work(database)

    return uvloop.run(run())


def with_pipeline(work: "Callable[[Pipeline], Awaitable[T]]") -> T:
    import uvloop

    from skyeval.app.assembly import open_channel, open_pipeline
    from skyeval.app.logs import configure_logs
    from skyeval.settings.environment import load_settings

    settings = load_settings()
    configure_logs("warning")

    async def run() -> T:
        async with open_channel(settings) as channel, open_pipeline(settings, channel) as pipeline:
            result = await work(pipeline)
            await pipeline.catch_up()
            return result

    return uvloop.run(run())
