"""Each series' records, rolled up in cells from a minute to a day wide. The store does not look inside.

Any window is then a few cells of each width, however many records it holds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    LargeBinary,
    Table,
    Text,
    bindparam,
    cast,
    delete,
    func,
    literal,
    select,
    union_all,
)

from skyeval.model import RecordQuery
from skyeval.store.records import series_conditions
from skyeval.store.schema import metadata, required, series, subjects
from skyeval.store.sql import DAY_MS, HOUR_MS, MINUTE_MS, Upsert, chunks, now_ms

WIDTHS_MS = (DAY_MS, 6 * HOUR_MS, HOUR_MS, 10 * MINUTE_MS, MINUTE_MS)  # each divides the one before

summaries = Table(
    "summaries",
    metadata,
    Column("width_ms", BigInteger, primary_key=True),
    Column("at_ms", BigInteger, primary_key=True),
    Column("series_id", BigInteger, primary_key=True),
    *required(BigInteger, "updated_ms"),
    Column("rollup", LargeBinary, nullable=False),
)

_WRITE = Upsert.replacing(summaries)
_STORED = select(*summaries.c["series_id", "rollup"]).where(
    summaries.c.width_ms == bindparam("width"),
    summaries.c.at_ms == bindparam("at"),
    summaries.c.series_id.in_(bindparam("ids", expanding=True)),
)
_MINUTES = summaries.c.width_ms == MINUTE_MS
_EXTENT = select(
    select(func.min(summaries.c.at_ms)).where(_MINUTES).scalar_subquery(),
    select(func.max(summaries.c.at_ms)).where(_MINUTES).scalar_subquery(),
)


def add(
    connection: Connection,
    minutes: Mapping[tuple[int, int], bytes],
    merge: Callable[[Sequence[bytes]], bytes],
) -> None:
    """Merge in rollups, keyed by minute and series id. The caller keeps other replicas out."""
    cells: dict[tuple[int, int], dict[int, list[bytes]]] = defaultdict(lambda: defaultdict(list))
    for (minute_ms, series_id), rollup in minutes.items():
        for width in WIDTHS_MS:
            cells[width, minute_ms - minute_ms % width][series_id].append(rollup)
    rows, now = [], now_ms()
    for (width, at_ms), parts in cells.items():
        for ids in chunks(list(parts)):
            for series_id, stored in connection.execute(_STORED, {"width": width, "at": at_ms, "ids": ids}):
                parts[series_id].append(stored)
        place = {"width_ms": width, "at_ms": at_ms, "updated_ms": now}
        rows += [place | {"series_id": series_id, "rollup": merge(own)} for series_id, own in parts.items()]
    _WRITE(connection, rows)


def matching_series(
    connection: Connection, query: RecordQuery, names: Sequence[str]
) -> dict[int, tuple[str, ...]]:
    found = connection.execute(
        select(series.c.id, *(series.c[name] for name in names)).where(*series_conditions(query))
    )
    return {row[0]: row[1:] for row in found}


def cells(
    connection: Connection, query: RecordQuery, step_ms: int | None
) -> Iterator[tuple[int, int, memoryview]]:
    """The time, series id and rollup of cells that tile the query's minutes, none of them across a step."""
    first, last = connection.execute(_EXTENT).one()
    if first is None:
        return
    start = max(first, first if query.start_ms is None else query.start_ms // MINUTE_MS * MINUTE_MS)
    end = (last // DAY_MS + 1) * DAY_MS
    if query.end_ms is not None and query.end_ms < last:
        end = (query.end_ms // MINUTE_MS + 1) * MINUTE_MS
    if start >= end:
        return
    conditions = series_conditions(query)
    wanted = [summaries.c.series_id.in_(select(series.c.id).where(*conditions))] if conditions else []
    tiles = union_all(
        *(
            select(*summaries.c["at_ms", "series_id", "rollup"]).where(
                summaries.c.width_ms == width, summaries.c.at_ms >= low, summaries.c.at_ms < high, *wanted
            )
            for width, low, high in _tile(start, end, [w for w in WIDTHS_MS if (step_ms or w) % w == 0])
        )
    ).subquery()
    # All in one row: SQLite's driver gives up the GIL for every row, and under load waits to get it back.
    at, series_id, size = (
        cast(n, Text) for n in (tiles.c.at_ms, tiles.c.series_id, func.length(tiles.c.rollup))
    )
    join = func.group_concat if connection.dialect.name == "sqlite" else func.string_agg
    labels = join(at + " " + series_id + " " + size, literal(" "))
    joined = cast(join(tiles.c.rollup, literal(b"", LargeBinary)), LargeBinary)
    listed, rollups = connection.execute(select(labels, joined)).one()
    if listed:
        numbers, view = list(map(int, listed.split())), memoryview(rollups)
        parts = (view[low:high] for low, high in pairwise(accumulate(numbers[2::3], initial=0)))
        yield from zip(numbers[::3], numbers[1::3], parts, strict=True)


def _tile(start: int, end: int, widths: Sequence[int]) -> list[tuple[int, int, int]]:
    """Runs of cells (width, from, until): the widest that fit, and narrower ones at the edges."""
    if start >= end:
        return []
    width, *narrower = widths
    low, high = -(-start // width) * width, end // width * width
    if low >= high:
        return _tile(start, end, narrower)
    return [*_tile(start, low, narrower), (width, low, high), *_tile(high, end, narrower)]


def prune(connection: Connection, before_ms: int) -> None:
    """Drop the cells whose records all came before this time, or have gone to keep the store small."""
    oldest_ms = connection.scalar(select(subjects.c.received_ms).order_by(subjects.c.id).limit(1))
    before_ms = max(before_ms, oldest_ms or 0)
    for when in (
        summaries.c.at_ms < before_ms,
        summaries.c.at_ms > now_ms(),
    ):  # a sender's clock may be ahead
        old = (summaries.c.width_ms.in_(WIDTHS_MS), when, summaries.c.updated_ms < before_ms)
        connection.execute(delete(summaries).where(*old))
