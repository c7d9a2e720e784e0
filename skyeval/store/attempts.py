"""Exchanges with judges: what was asked and answered, how long it took and what it cost."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from sqlalchemy import Connection, select

from skyeval.model import Attempt
from skyeval.moments import MINUTE_MS
from skyeval.store import tallies
from skyeval.store.schema import attempts, prompts
from skyeval.store.sql import Upsert, digest
from skyeval.store.tallies import Tally

LATENCY_STEP_MS = 5 * MINUTE_MS
LATENCY_BOUNDS_MS = (100, 250, 500, 1000, 2000, 4000, 8000, 15_000, 30_000, 60_000, 2**31)

_INSERT = Upsert.plain(attempts)
_KEEP_PROMPT = Upsert(prompts)
_prompt_id = lru_cache(maxsize=64)(digest)
_STORED_AS_IS = [field for field in Attempt.__struct_fields__ if field != "instructions"]


def add(connection: Connection, made: Sequence[tuple[int, str, Attempt]]) -> None:
    """Each comes with its subject's id and service."""
    if not made:
        return
    rows, instructions = [], {}
    for subject_id, service, attempt in made:
        prompt_id = _prompt_id(attempt.instructions)
        instructions[prompt_id] = attempt.instructions
        row = {field: getattr(attempt, field) for field in _STORED_AS_IS}
        rows.append(row | {"subject_id": subject_id, "prompt_id": prompt_id})
        tallies.add(
            connection, Tally.TOKENS, service, attempt.judge, attempt.input_tokens + attempt.output_tokens
        )
        tallies.add(connection, Tally.COST, service, attempt.judge, attempt.cost or 0)
        bound = LATENCY_BOUNDS_MS[bisect_right(LATENCY_BOUNDS_MS, attempt.latency_ms)]
        step = attempt.started_ms // LATENCY_STEP_MS * LATENCY_STEP_MS
        tallies.add(connection, Tally.LATENCY, "", str(bound), at_ms=step)
    _KEEP_PROMPT(connection, [{"id": at, "instructions": text} for at, text in sorted(instructions.items())])
    _INSERT(connection, rows)


def of_subject(connection: Connection, subject_id: int) -> list[Attempt]:
    query = (
        select(prompts.c.instructions, *attempts.c[tuple(_STORED_AS_IS)])
        .join_from(attempts, prompts, prompts.c.id == attempts.c.prompt_id)
        .where(attempts.c.subject_id == subject_id)
        .order_by(attempts.c.id)
    )
    return [Attempt(**row._asdict()) for row in connection.execute(query)]
