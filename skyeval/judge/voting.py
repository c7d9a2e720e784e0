"""How several verdicts on one task become one, and when one verdict is too unsure to stand."""

import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from skyeval.model import Value, Verdict

Vote = tuple[float, Verdict]  # with its judge's weight


def combine(votes: Sequence[Vote]) -> Verdict | None:
    """The weighted mean of scores, or the value with the most weight; None for a tie.

    Disagreement runs from 0 to 1: twice the scores' standard deviation, or the weight that lost.
    """
    total = sum(weight for weight, _ in votes)
    counted = [(weight, vote) for weight, vote in votes if vote.value is not None]
    if sum(weight for weight, _ in counted) < total / 2:  # most say that the task does not apply
        counted = [(weight, vote) for weight, vote in votes if vote.value is None]
    weight_counted = sum(weight for weight, _ in counted)

    value: Value | None
    if scores := [(weight, vote.value, vote) for weight, vote in counted if isinstance(vote.value, float)]:
        value = mean = min(1.0, sum(weight * score for weight, score, _ in scores) / weight_counted)
        variance = sum(weight * (score - mean) ** 2 for weight, score, _ in scores) / weight_counted
        disagreement = max(2 * math.sqrt(variance), 1 - weight_counted / total)
        speaker = min(scores, key=lambda each: (round(abs(each[1] - mean), 9), -each[0]))[2]
    else:
        tally: Counter[Value | None] = Counter()
        for weight, vote in counted:
            tally[vote.value] += weight  # type: ignore[assignment]  # a Counter adds floats just as well
        (value, most), *others = tally.most_common(2)
        if others and math.isclose(others[0][1], most):
            return None
        disagreement = 1 - most / total
        speaker = max((each for each in counted if each[1].value == value), key=lambda each: each[0])[1]

    stated = [(weight, vote.confidence) for weight, vote in counted if vote.confidence is not None]
    confidence = sum(w * c for w, c in stated) / sum(w for w, _ in stated) if stated else None
    return replace(speaker, value=value, confidence=confidence, disagreement=round(disagreement, 6))


def is_unsure(verdict: Verdict, min_confidence: float, unsure_scores: tuple[float, float]) -> bool:
    if isinstance(verdict.value, float) and unsure_scores[0] < verdict.value < unsure_scores[1]:
        return True
    if verdict.confidence is None:  # a score at either end speaks for itself
        return min_confidence > 0 and not isinstance(verdict.value, float)
    return verdict.confidence < min_confidence
