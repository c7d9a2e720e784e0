"""Writing and finding records."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from msgspec import structs
from sqlalchemy import BigInteger, ColumnElement, Connection, Select, bindparam, false, func, select

from skyeval.model import BACKFILL, LIVE, Mark, Record, RecordQuery, Source, ValueType
from skyeval.record_json import MAX_NAME_LENGTH
from skyeval.store import subjects
from skyeval.store.fetching import AtOnce
from skyeval.store.schema import records, series
from skyeval.store.schema import subjects as subject_table
from skyeval.store.sql import Upsert, chunks, digest

FEW_SUBJECTS = 2000
FEW_RECORDS = 20_000  # these sort in a few milliseconds

_SERIES_NAMES = [column.name for column in series.c if column.name != "id"]
_KEEP_SERIES = Upsert(series)
_INSERT = Upsert(
    records, lambda new: new.on_conflict_do_nothing().returning(records.c.subject_id, records.c.slot)
)
_REPLACE = Upsert.replacing(records, "subject_id", "slot")

_cached_digest = lru_cache(maxsize=8192)(digest)


def series_of(record: Record) -> tuple[str, ...]:
    """In the order of the series table's columns."""
    subject = record.subject
    return (
        subject.service,
        subject.provider,
        subject.model,
        subject.ref.type.value,
        record.task,
        record.evaluator_version,
        record.value_type.value,
        record.source.value,
        record.run,
        record.judge_model,
    )


def _rows(connection: Connection, new: Sequence[Record]) -> list[dict[str, Any]]:
    used, rows = {}, []
    for record in new:
        names = series_of(record)
        series_id = _cached_digest(*names)
        used[series_id] = names
        rows.append(
            {
                "subject_id": record.subject_id,
                "slot": _cached_digest(record.task, record.evaluator_version, record.source, record.run),
                "series_id": series_id,
                "end_ms": record.subject.end_ms,
                "tokens": record.tokens,
                "ppm": record.ppm,
                "level": record.level,
                "marks": " ".join(sorted(record.marks)),
                "fingerprint": record.fingerprint,
                "request_key": record.request_key,
                "sample_rate": record.sample_rate,
                "cost": record.cost,
                "confidence": record.confidence,
                "disagreement": record.disagreement,
                "text": record.text,
                "reason": record.reason,
            }
        )
    _KEEP_SERIES(connection, [dict(zip(_SERIES_NAMES, used[at], strict=True), id=at) for at in sorted(used)])
    return rows


def add(connection: Connection, new: Sequence[Record]) -> list[Record]:
    """Give those that were not there yet."""
    rows = _rows(connection, new)
    by_key = {
        (row["subject_id"], row["slot"]): record for row, record in zip(rows[::-1], new[::-1], strict=True)
    }
    return [by_key[subject_id, slot] for subject_id, slot in _INSERT(connection, rows)]


def replace(connection: Connection, record: Record) -> None:
    """For what people submit, where the latest word counts."""
    _REPLACE(connection, _rows(connection, [record]))


_WHOLE = (
    select(
        *subjects.COLUMNS,
        *series.c["task", "value_type", "evaluator_version", "source", "run", "judge_model"],
        *records.c["ppm", "text", "reason", "level", "fingerprint", "request_key", "marks", "sample_rate"],
        *records.c["confidence", "disagreement", "tokens", "cost", "subject_id", "id"],
    )
    .join_from(records, subject_table)
    .join(series, series.c.id == records.c.series_id)
)
_BY_IDS = AtOnce(_WHOLE.where(records.c.id.in_(bindparam("ids", expanding=True))))


@lru_cache(maxsize=256)
def _marks(text: str) -> frozenset[Mark]:
    return frozenset(map(Mark, text.split()))


def _record(row: Sequence[Any]) -> Record:
    task, value_type, version, source, run, judge_model, ppm, text, reason, level, *rest = row[
        len(subjects.COLUMNS) :
    ]
    fingerprint, request_key, marks, sample_rate, confidence, disagreement, tokens, cost, subject_id, _ = rest
    return Record(
        subjects.subject_from(row), task, ValueType(value_type), version, Source(source), run, ppm, text,
        reason, level, judge_model, fingerprint, request_key, _marks(marks), sample_rate, confidence,
        disagreement, tokens, cost, subject_id,
    )  # fmt: skip


def of_subject(connection: Connection, subject_id: int) -> list[Record]:
    query = _WHOLE.where(records.c.subject_id == subject_id).order_by(records.c.id)
    return [_record(row) for row in connection.execute(query)]


def _equal(table: Any, query: RecordQuery, **columns: str) -> list[ColumnElement[bool]]:
    wanted = {column: getattr(query, field) for field, column in columns.items()}
    return [table.c[column] == value for column, value in wanted.items() if value is not None]


def series_conditions(query: RecordQuery) -> list[ColumnElement[bool]]:
    shared = ("task", "evaluator_version", "judge_model", "value_type", "source", "run")
    conditions = _equal(series, query, **{name: name for name in shared})
    for column in series.c["service", "provider", "model"]:
        if (name := getattr(query, column.name)) is not None:
            # An OAP's ids hold only the start of a long name.
            conditions.append(func.substr(column, 1, MAX_NAME_LENGTH) == name[:MAX_NAME_LENGTH])
    if query.trace_types is not None:
        conditions.append(series.c.trace_type.in_(sorted(query.trace_types)))
    if query.traffic_only:
        conditions += [series.c.run.in_([LIVE, BACKFILL]), series.c.source.in_([Source.JUDGE, Source.CHECK])]
    return conditions


def _within(column: ColumnElement[int], low: int | None, high: int | None) -> list[ColumnElement[bool]]:
    return ([] if low is None else [column >= low]) + ([] if high is None else [column <= high])


def _placed(query: RecordQuery, series_ids: list[int] | None, indexed: bool) -> list[ColumnElement[bool]]:
    """The conditions on time and series. Adding 0 to a column keeps the planner from using its index."""
    end_ms, series_id = (column if indexed else column + 0 for column in records.c["end_ms", "series_id"])
    conditions = _within(end_ms, query.start_ms, query.end_ms)
    if series_ids is not None:
        # Spelt out, because PostgreSQL guesses a subquery's size and may then loop over it for every record.
        listed = bindparam(None, series_ids, BigInteger, expanding=True, literal_execute=True)
        conditions.append(series_id.in_(listed) if series_ids else false())
    return conditions


def _series_ids(connection: Connection, query: RecordQuery) -> list[int] | None:
    if conditions := series_conditions(query):
        return [at for (at,) in AtOnce(select(series.c.id).where(*conditions))(connection)]
    return None


def _matching_ids(connection: Connection, query: RecordQuery) -> Select[Any]:
    """Either sorts the few records that an index picks out, or walks the index that has the order wanted.

    SQLite keeps no statistics to choose by, so a quick count decides.
    """
    conditions = _equal(records, query, level="level")
    if query.applies is not None:
        valued = records.c.ppm.is_not(None) | records.c.text.is_not(None)
        conditions.append(valued if query.applies else ~valued)

    few_subjects = False
    same = {name: name for name in ("trace_id", "segment_id", "span_index", "span_id", "prompt_version")}
    if of_subjects := _equal(subject_table, query, session="session_id", user="user_id", **same):
        ended = subject_table.c.end_ms
        extent = select(func.count(), func.min(ended), func.max(ended)).where(*of_subjects)
        count, first_ms, last_ms = connection.execute(extent).one()
        named = select(subject_table.c.id).where(*of_subjects)
        if few_subjects := count <= FEW_SUBJECTS:
            conditions.append(records.c.subject_id.in_(named) if count else false())
        else:
            conditions.append(named.where(subject_table.c.id == records.c.subject_id).exists())
            start_ms = first_ms if query.start_ms is None else max(first_ms, query.start_ms)
            end_ms = last_ms if query.end_ms is None else min(last_ms, query.end_ms)
            query = structs.replace(query, start_ms=start_ms, end_ms=end_ms)

    walks_scores, series_ids = False, _series_ids(connection, query)
    if query.by_score and not few_subjects:
        beyond_few = (
            select(records.c.id).where(*_placed(query, series_ids, indexed=True)).offset(FEW_RECORDS).limit(1)
        )
        walks_scores = connection.scalar(beyond_few) is not None
    ppm = records.c.ppm if walks_scores else records.c.ppm + 0
    conditions += _within(ppm, query.min_ppm, query.max_ppm)
    conditions += [ppm >= 0] * query.by_score  # what has no score has no place in that order
    conditions += _placed(query, series_ids, indexed=not few_subjects and not walks_scores)

    order = [ppm] * query.by_score + [
        records.c.end_ms + 0 if few_subjects else records.c.end_ms,
        records.c.id,
    ]
    return (
        select(records.c.id)
        .where(*conditions)
        .order_by(*(column if query.ascending else column.desc() for column in order))
        .limit(query.limit)
        .offset(query.offset or None)
    )


def _by_ids(connection: Connection, ids: Sequence[int]) -> list[Record]:
    """Less any that were erased meanwhile."""
    rows = {row[-1]: row for row in _BY_IDS(connection, {"ids": ids})}
    return [_record(rows[at]) for at in ids if at in rows]


def stream(connection: Connection, query: RecordQuery) -> Iterator[Record]:
    """Any number of records, in flat memory."""
    found = connection.execute(_matching_ids(connection, query), execution_options={"yield_per": 500})
    for ids in found.scalars().partitions():
        yield from _by_ids(connection, ids)


def find(connection: Connection, query: RecordQuery) -> list[Record]:
    ids = [at for (at,) in AtOnce(_matching_ids(connection, query))(connection)]
    return [record for some in chunks(ids) for record in _by_ids(connection, some)]
