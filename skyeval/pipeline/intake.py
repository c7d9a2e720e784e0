"""From what receivers read to jobs on disk. Nothing that goes wrong here reaches an agent."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import structlog
from msgspec.structs import replace
from sqlalchemy import Connection

from skyeval import metrics
from skyeval.judge import is_own_call
from skyeval.model import Arrival, Call, Fragment, Kind, Reason, Skipped, Unjoined
from skyeval.pipeline.catalog import Catalog
from skyeval.pipeline.loops import describe
from skyeval.rules.sampling import kept
from skyeval.rules.shortening import SHORTENED, USUAL_LIMIT, length_of, shortened
from skyeval.store import gatherings, tallies
from skyeval.store.admission import Admission, Door, counts_as_call
from skyeval.store.database import Database, StoreUnavailable
from skyeval.store.sql import chunks
from skyeval.store.tallies import Tally

log = structlog.get_logger()

STALL_SECONDS = 1.0
_HOLD_SECONDS = 10  # in memory while the store is down, which outlasts a database's restart
_MOST_UNWRITTEN = 10_000
_RETRY_SECONDS = 0.5
_CHUNK = 100  # what is masked between two turns of the event loop
_THREAD_CHARACTERS = 2**20  # in a chunk; more is masked in a thread, so that the relay goes on

Entry = Admission | Fragment
Holder = TypeVar("Holder", bound=Call | Fragment)


class Intake:
    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        door: Door,
        sample_rate: float,
        queued: Callable[[Iterable[str]], None],
        max_content_length: int,
    ) -> None:
        self._most_characters = max(USUAL_LIMIT, 8 * max_content_length)
        self._database = database
        self._catalog = catalog
        self._door = door
        self._sample_rate = sample_rate
        self._queued = queued
        self._writes: set[asyncio.Task[None]] = set()
        self._unwritten = 0
        self._store_is_down = False
        self._untallied: Counter[tuple[str, Reason]] = Counter()

    async def offer(self, arrivals: Sequence[Arrival]) -> None:
        writes = set()
        for some in chunks(arrivals, _CHUNK):
            entries = await self._prepare(some)
            if self._stalled and self._unwritten > _MOST_UNWRITTEN:
                self._lose(entries, Reason.STORE_UNAVAILABLE)
            elif entries:
                write = asyncio.create_task(self._write_or_count(entries))
                writes.add(write)
                self._writes.add(write)
                write.add_done_callback(self._writes.discard)
            if len(arrivals) > _CHUNK:
                await asyncio.sleep(0)
        while writes and not self._stalled:
            _, writes = await asyncio.wait(writes, timeout=STALL_SECONDS / 10)

    async def persist(self, arrivals: Sequence[Arrival]) -> None:
        for some in chunks(arrivals, _CHUNK):
            entries = [
                replace(one, can_wait=True) if isinstance(one, Admission) else one
                for one in await self._prepare(some)
            ]
            while entries := await self._write_some(entries):  # noqa: ASYNC110 - replicas make room too
                await asyncio.sleep(_RETRY_SECONDS)

    async def drain(self) -> None:
        await asyncio.gather(*self._writes)

    def plan(self, call: Call) -> Admission:
        """For a call that is masked."""
        plan = self._catalog.rulebook.plan(call)
        # Backfills and `rules test` need the text of calls that no rule wants today.
        keep = plan.jobs or plan.gather or plan.reason is Reason.NO_RULE
        content, cut = call.content if keep else None, SHORTENED in call.content.attributes
        return Admission(call.subject, content, plan.jobs, plan.gather, plan.reason, shortened=cut)

    def admit(self, connection: Connection, entries: Sequence[Entry]) -> list[Reason | None]:
        if fragments := [one for one in entries if isinstance(one, Fragment)]:
            gatherings.keep_fragments(connection, fragments)
        fates = iter(self._door.admit(connection, [one for one in entries if isinstance(one, Admission)]))
        return [next(fates) if isinstance(one, Admission) else None for one in entries]

    def admitted(self, entries: Sequence[Entry], fates: Sequence[Reason | None]) -> None:
        """To be called once `admit` has committed."""
        lanes = set()
        for one, fate in zip(entries, fates, strict=True):
            if isinstance(one, Admission):
                if counts_as_call(one, fate):
                    metrics.CALLS.inc()
                    if fate:
                        metrics.not_evaluated(fate)
                if fate is None:
                    lanes.update([job.lane for job in one.jobs])
        self._queued(lanes)

    @property
    def _stalled(self) -> bool:
        return self._store_is_down or self._database.stalled_seconds > STALL_SECONDS

    async def _prepare(self, arrivals: Sequence[Arrival]) -> list[Entry]:
        lengths = [_length(arrival) for arrival in arrivals]
        if sum(lengths) > _THREAD_CHARACTERS:
            return await asyncio.to_thread(self._entries, arrivals, lengths)
        return self._entries(arrivals, lengths)

    def _entries(self, arrivals: Sequence[Arrival], lengths: Sequence[int]) -> list[Entry]:
        entries = []
        for arrival, length in zip(arrivals, lengths, strict=True):
            try:
                if entry := self._entry(
                    self._shortened(arrival) if length > self._most_characters else arrival
                ):
                    entries.append(entry)
            except Exception as error:  # one span must not cost the others theirs
                log.error("could not take in a span", **describe(error))
                metrics.not_evaluated(Reason.INTERNAL_ERROR)
        return entries

    def _shortened(self, arrival: Arrival) -> Arrival:
        def shorten(holder: Holder) -> Holder:
            mask = self._catalog.masker.mask_text
            return replace(holder, content=shortened(holder.content, self._most_characters, mask))

        if isinstance(arrival, Unjoined):
            return Unjoined(shorten(arrival.call))
        return shorten(arrival) if isinstance(arrival, Call | Fragment) else arrival

    def _sampled_out(self, trace_id: str) -> bool:
        """Known before masking, which it saves. Sessions are sampled whole, by the rules."""
        return not kept(trace_id, self._sample_rate) and not self._catalog.rulebook.judges_sessions

    def _entry(self, arrival: Arrival) -> Entry | None:
        masker = self._catalog.masker
        if isinstance(arrival, Fragment):
            if self._sampled_out(arrival.trace_id):
                return None
            return replace(arrival, content=masker.mask_content(arrival.content))
        if isinstance(arrival, Skipped):
            return Admission(masker.mask_subject(arrival.subject), reason=arrival.reason)

        call = arrival.call if isinstance(arrival, Unjoined) else arrival
        ref, is_llm = call.subject.ref, call.subject.kind is Kind.LLM
        if self._sampled_out(ref.trace_id):
            return Admission(masker.mask_subject(call.subject), reason=Reason.SAMPLED_OUT) if is_llm else None
        if is_own_call(call.content):
            return Admission(masker.mask_subject(call.subject), reason=Reason.OWN_JUDGE_CALL)
        call = masker.mask(call)
        if isinstance(arrival, Unjoined):
            join = gatherings.join_of(ref.trace_id, ref.span_key)
            return Admission(call.subject, call.content, gather=(join,), reason=Reason.AWAITING_CONTENT)
        admission = self.plan(call)
        return admission if is_llm or admission.jobs or admission.gather else None

    async def _write_or_count(self, entries: list[Entry]) -> None:
        give_up_at = time.monotonic() + _HOLD_SECONDS
        count = len(entries)
        self._unwritten += count
        try:
            while entries := await self._write_some(entries):
                if time.monotonic() > give_up_at:
                    self._lose(entries, Reason.STORE_UNAVAILABLE)
                    return
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self._unwritten -= count

    async def _write_some(self, entries: list[Entry]) -> list[Entry]:
        """Give those that are worth bringing again."""
        try:
            fates = await self._database.merge(self.admit, entries, urgent=True)
        except StoreUnavailable as error:
            if not self._store_is_down:
                log.error("spans cannot be queued; the relay goes on", **describe(error))
            self._store_is_down = True
            return entries
        except Exception as error:
            if len(entries) > 1:
                return [left for one in entries for left in await self._write_some([one])]
            log.error("the store refused a span", **describe(error))
            self._lose(entries, Reason.INTERNAL_ERROR)
            self._tally_losses()
            return []
        self._store_is_down = False
        self.admitted(entries, fates)
        self._tally_losses()
        return [
            one
            for one, fate in zip(entries, fates, strict=True)
            if fate is Reason.PIPELINE_CAPACITY and isinstance(one, Admission) and one.can_wait
        ]

    def _lose(self, entries: Sequence[Entry], reason: Reason) -> None:
        for one in entries:
            if isinstance(one, Admission) and one.subject.kind is Kind.LLM:
                metrics.CALLS.inc()
                metrics.not_evaluated(reason)
                self._untallied[one.subject.service, reason] += 1

    def _tally_losses(self) -> None:
        """For when the store is known to work."""
        if self._untallied:
            self._database.merge_later(_add_to_tallies, self._untallied)
            self._untallied = Counter()


def _length(arrival: Arrival) -> int:
    if isinstance(arrival, Skipped):
        return 0
    return length_of(arrival.call.content if isinstance(arrival, Unjoined) else arrival.content)


def _add_to_tallies(connection: Connection, losses: Sequence[Counter[tuple[str, Reason]]]) -> None:
    for lost in losses:
        for (service, reason), count in lost.items():
            tallies.add(connection, Tally.CALLS, service, "unread", count)
            tallies.add(connection, Tally.NOT_EVALUATED, service, reason, count)


class NoStore:
    """The sink of a server whose store has not opened yet."""

    async def offer(self, arrivals: Sequence[Arrival]) -> None:
        for arrival in arrivals:
            if not isinstance(arrival, Call | Fragment) or (
                isinstance(arrival, Call) and arrival.subject.kind is Kind.LLM
            ):
                metrics.CALLS.inc()
                metrics.not_evaluated(Reason.STORE_UNAVAILABLE)

    async def persist(self, arrivals: Sequence[Arrival]) -> None:
        raise StoreUnavailable("The store has not opened yet.")
