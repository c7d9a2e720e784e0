"""Watches a series of scores for a drop, one score at a time, in pure Python.

The test bets against the baseline on every trace. While the mean holds, no bet gains on average, whatever
the scores' distribution, so the winnings of bets begun at every past trace (the Shiryaev-Roberts
statistic) reach `HORIZON / ALPHA` within HORIZON traces with a chance of at most ALPHA.
"""

from zlib import crc32

import msgspec

from skyeval.model import Frozen
from skyeval.stats.sample import Observation

ALPHA = 0.02
HORIZON = 10_000
MIN_DROP = 0.03  # a smaller one may be real, and is not worth an alert
WARM_UP = 20  # traces that only teach the baseline

_STAKES = (0.3, 0.7, 1.9)  # for small drops in noisy scores, up to large drops in steady ones
_BASELINE_MEMORY = 20_000
_RECENT = 256  # between this many and twice as many traces and verdicts are remembered
_RECOVERY_EVIDENCE = 20_000.0
_RECOVERY_GAP = 0.1  # however deep the drop was, recovery is measured from no further below the baseline


class Change(Frozen, frozen=True):
    """A drop, or with `resolved` its end. `mean` and `traces` cover the time since `began_ms`."""

    resolved: bool
    began_ms: int
    baseline: float
    mean: float
    traces: int


class _Point(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """The series as it stood before a score."""

    time_ms: int = 0
    traces: int = 0
    total: float = 0.0
    baseline: float = 0.0
    learnt: int = 0


class _Bet(msgspec.Struct, array_like=True):
    stake: float
    winnings: float = 0.0
    best_run: float = 0.0  # CUSUM: the winnings of the best single start, which is the likeliest onset
    start: _Point = _Point()


def _new_bets() -> list[_Bet]:
    return [_Bet(stake) for stake in _STAKES]


class Detector(msgspec.Struct):
    """The state of one series, which msgspec can encode. To accept a lower level, start a new one."""

    baseline: float = 0.0
    learnt: int = 0  # traces behind the baseline
    traces: int = 0
    total: float = 0.0  # of the traces' means
    onset: _Point | None = None  # of the drop that is going on
    bets: list[_Bet] = msgspec.field(default_factory=_new_bets)
    recent_traces: dict[int, tuple[int, float]] = {}  # count and mean
    older_traces: dict[int, tuple[int, float]] = {}
    recent_keys: set[int] = set()
    older_keys: set[int] = set()

    @property
    def drop(self) -> Change | None:
        """The drop that is going on, with its mean so far."""
        return self._change(self.onset, resolved=False) if self.onset else None

    def update(
        self, score: Observation, time_ms: int, series: int = 1, min_drop: float = MIN_DROP
    ) -> Change | None:
        """Take a score, and return the change that it tips. The `series` being watched share ALPHA."""
        if score.request_key and self._repeats(score.request_key):
            return None
        new, amount = self._revise_trace(score)
        if self.onset is None:
            line = self.baseline
            if self.learnt >= WARM_UP:
                self._bet(new * line - amount, 1 - line, time_ms)
            self.learnt += new
            self.baseline += (amount - new * line) / min(self.learnt, _BASELINE_MEMORY)
            needed = series * HORIZON / ALPHA
        else:
            line = min(
                max(self._mean_since(self.onset), self.baseline - _RECOVERY_GAP), self.baseline - min_drop
            )
            self._bet(amount - new * line, line, time_ms)
            needed = _RECOVERY_EVIDENCE
        self.traces += new
        self.total += amount
        slow, middle, fast = self.bets
        if slow.winnings + middle.winnings + fast.winnings < 3 * needed:
            return None
        return self._turn(line, min_drop)

    def _repeats(self, request_key: str) -> bool:
        code = crc32(request_key.encode())
        if code in self.recent_keys:
            return True
        repeats = code in self.older_keys
        if len(self.recent_keys) >= _RECENT:
            self.older_keys, self.recent_keys = self.recent_keys, set()
        self.recent_keys.add(code)
        return repeats

    def _revise_trace(self, score: Observation) -> tuple[int, float]:
        """A trace counts once, at its mean. Return 1 for a new one, and what its mean gains by this score."""
        if not score.trace:
            return 1, score.value
        code = crc32(score.trace.encode())
        count, mean = self.recent_traces.get(code) or self.older_traces.get(code) or (0, 0.0)
        amount = (score.value - mean) / (count + 1)
        if len(self.recent_traces) >= _RECENT:
            self.older_traces, self.recent_traces = self.recent_traces, {}
        self.recent_traces[code] = (count + 1, mean + amount)
        return 0 if count else 1, amount

    def _bet(self, gain: float, worst_loss: float, time_ms: int) -> None:
        # No stake may lose everything. A trace's later scores move its mean by a half at most.
        limit = 0.95 / worst_loss if worst_loss > 0.5 else 1.9
        here = None
        for bet in self.bets:
            factor = 1 + gain * (bet.stake if bet.stake < limit else limit)
            if bet.best_run <= 1:
                here = here or _Point(time_ms, self.traces, self.total, self.baseline, self.learnt)
                bet.best_run, bet.start = 1.0, here
            bet.best_run *= factor
            bet.winnings = (bet.winnings + 1) * factor

    def _turn(self, line: float, min_drop: float) -> Change | None:
        start = max(self.bets, key=lambda bet: bet.best_run).start
        self.bets = _new_bets()
        mean = self._mean_since(start)
        if self.onset is None:
            if start.baseline - mean < min_drop:
                return None
            self.onset, self.baseline, self.learnt = start, start.baseline, start.learnt
            return self.drop
        if mean < (line + self.baseline) / 2:
            return None
        self.onset = None
        return self._change(start, resolved=True)

    def _mean_since(self, start: _Point) -> float:
        return min(1.0, max(0.0, (self.total - start.total) / max(1, self.traces - start.traces)))

    def _change(self, start: _Point, resolved: bool) -> Change:
        return Change(
            resolved, start.time_ms, self.baseline, self._mean_since(start), self.traces - start.traces
        )
