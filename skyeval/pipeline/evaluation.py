"""Evaluates one job, whether it was claimed from the queue or someone is waiting for it."""

import asyncio
import time
from collections.abc import Callable, Sequence

import structlog
from cachetools import LRUCache
from msgspec.structs import replace

from skyeval import metrics
from skyeval.model import (
    CHECKS,
    LIVE,
    Attempt,
    Call,
    Error,
    Failure,
    Frozen,
    Job,
    Outcome,
    Reason,
    Record,
    Subject,
)
from skyeval.moments import MINUTE_MS, now_ms
from skyeval.pipeline.catalog import Catalog
from skyeval.pipeline.lanes import Lanes
from skyeval.pipeline.loops import describe
from skyeval.pipeline.scoring import overall_record, result_of
from skyeval.ports import Grading
from skyeval.rules.sampling import kept, sampled_by
from skyeval.stats.allocation import fair_rates
from skyeval.store import queue, records, thinning
from skyeval.store.budget import Cap
from skyeval.store.database import Database
from skyeval.store.queue import Lease
from skyeval.store.results import Direct, Result, Results

log = structlog.get_logger()

_OVERALL_RECHECK_MS = 30_000  # in case the wake-up from the last part's end is missed


class Evaluated(Frozen, frozen=True):
    subject_id: int  # 0 if it was not stored
    records: tuple[Record, ...]
    failures: dict[str, str]  # why each of the other tasks has no verdict


class Evaluation:
    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        lanes: Lanes,
        results: Results,
        cap: Cap,
        on_attempt: Callable[[Subject, Attempt], None],
    ) -> None:
        self._database = database
        self._catalog = catalog
        self._lanes = lanes
        self._results = results
        self._cap = cap
        self._on_attempt = on_attempt
        self._rates: LRUCache[tuple[str, int], asyncio.Task[float]] = LRUCache(4096)

    async def of_lease(self, lease: Lease) -> Result:
        call, job = lease.call, lease.job
        if job.run == LIVE and job.lane != CHECKS and (rate := await self._thinning_rate(call.subject)) < 1:
            # All rates cut the same hash, so a task with a lower rate of its own is thinned no further.
            thinned = job.sample_rate * rate
            job = replace(job, sample_rate=thinned, rates={n: min(r, thinned) for n, r in job.rates.items()})
            if not kept(sampled_by(call.subject), job.sample_rate):
                return Result(
                    left=job.evaluators, reason=Reason.THINNED.value, wakes_checks=self._has_overall
                )
        result = await self._grade(call, job, lease.tries)
        if job.lane != CHECKS:
            return replace(result, wakes_checks=True) if self._has_overall else result
        if not any(evaluator.weights for evaluator in job.evaluators):
            return result

        # In this order, a part that ends between the two reads is seen by one of them.
        others = await self._database.read(queue.unfinished, lease.subject_id)
        parts = await self._database.read(records.of_subject, lease.subject_id)
        if result.retry_ms or any(
            one.waiting and one.job.lane != CHECKS and one.job.run == job.run for one in others
        ):
            overall = tuple(evaluator for evaluator in job.evaluators if evaluator.weights)
            return replace(
                result, left=result.left + overall, retry_ms=result.retry_ms or now_ms() + _OVERALL_RECHECK_MS
            )
        return self._with_overall(call, job, result, [part for part in parts if part.run in (LIVE, job.run)])

    async def now(
        self,
        call: Call,
        jobs: Sequence[Job],
        *,
        patience_seconds: float,
        through_pauses: bool = True,
        fresh: bool = False,
        store: bool = True,
    ) -> Evaluated:
        """For a masked call. What would put a queued job back is waited out, while patience lasts."""
        deadline_ms = now_ms() + patience_seconds * 1000
        graded = [self._grade_until(call, job, deadline_ms, through_pauses, fresh) for job in jobs]
        results = [await graded[0]] if len(graded) == 1 else await asyncio.gather(*graded)
        parts = [record for result in results for record in result.records]
        ended = tuple(
            (job, self._with_overall(call, job, result, parts) if job.lane == CHECKS else result)
            for job, result in zip(jobs, results, strict=True)
        )
        (subject_id,) = (
            await self._database.merge(self._results.save, [Direct(call, ended)]) if store else (0,)
        )
        for _, result in ended:
            count(result)
        return Evaluated(
            subject_id,
            tuple([record for _, result in ended for record in result.records]),
            {one.name: f"{result.reason}: {result.detail}" for _, result in ended for one in result.left},
        )

    async def _grade_until(
        self, call: Call, job: Job, deadline_ms: float, through_pauses: bool, fresh: bool
    ) -> Result:
        result, tries = await self._grade(call, job, 0, fresh), 0
        while result.retry_ms is not None and result.retry_ms < deadline_ms:
            if not through_pauses and self._lanes.graders[job.lane].problem:
                break
            await asyncio.sleep(result.retry_ms / 1000 - time.time())
            tries += result.uses_try
            again = await self._grade(call, replace(job, evaluators=result.left), tries, fresh)
            result = replace(
                again, records=result.records + again.records, attempts=result.attempts + again.attempts
            )
        return result if result.retry_ms is None else replace(result, retry_ms=None)

    async def _grade(self, call: Call, job: Job, tries: int, fresh: bool = False) -> Result:
        grader = self._lanes.graders.get(job.lane)
        if job.lane == CHECKS:
            job = replace(job, evaluators=tuple(one for one in job.evaluators if one.check))
            if not job.evaluators:
                return Result()
        try:
            if grader is None:
                outcome = Outcome(failure=Failure(Error.REJECTED, "unknown_judge"))
            else:
                outcome = await grader.grade(Grading(call.content, job, tries, fresh))
        except Exception as error:  # a fault of ours that this span sets off must not stop the others
            log.error("could not grade a call", trace_id=call.subject.ref.trace_id, **describe(error))
            outcome = Outcome()
        for attempt in outcome.attempts:
            self._on_attempt(call.subject, attempt)
        return result_of(call, job, outcome, self._catalog.rulebook.level)

    def _with_overall(self, call: Call, job: Job, result: Result, parts: Sequence[Record]) -> Result:
        for evaluator in job.evaluators:
            if evaluator.weights:
                record = overall_record(
                    call, job, evaluator, [*parts, *result.records], self._catalog.rulebook.level
                )
                if record:
                    result = replace(result, records=(*result.records, record))
                else:
                    result = replace(
                        result,
                        left=(*result.left, evaluator),
                        reason=result.reason or Reason.PARTS_MISSING.value,
                    )
        return result

    @property
    def _has_overall(self) -> bool:
        return any(evaluator.weights for evaluator in self._catalog.rulebook.evaluators.values())

    async def _thinning_rate(self, subject: Subject) -> float:
        key = subject.model, subject.end_ms // MINUTE_MS
        if key not in self._rates:
            self._rates[key] = asyncio.create_task(
                self._database.write(thinning.rate, *key, self._cap, fair_rates, now_ms())
            )
        asking = self._rates[key]
        try:
            return asking.result() if asking.done() else await asyncio.shield(asking)
        except Exception:
            self._rates.pop(key, None)
            raise


_ERRORS = frozenset(map(str, Error))
_PACING = ("throttled", "over_budget", "not_configured")


def count(result: Result) -> None:
    """To be called once the result is stored."""
    if result.records:
        metrics.EVALUATIONS.inc()
        for record in result.records:
            if not record.applies:
                metrics.NOT_APPLICABLE.labels(record.task).inc()
    elif result.left:
        ended = result.retry_ms is None
        if ended:
            metrics.NOT_EVALUATED.labels(result.reason).inc()
        # A job that an outage puts back is not lost, but the outage must show among the errors.
        if result.reason in _ERRORS and (ended or not (result.uses_try or result.detail in _PACING)):
            metrics.ERRORS.labels(result.reason).inc()
