"""How far a judge agrees with people."""

from collections import Counter
from collections.abc import Sequence
from heapq import nlargest

from skyeval.model import Frozen

PASS_MARK = 0.5


class Pair(Frozen, frozen=True):
    """Two verdicts on one example: scores from 0 to 1, or the labels of a STRING task."""

    example: str
    person: float | str
    judge: float | str

    @property
    def distance(self) -> float:
        if isinstance(self.person, str) or isinstance(self.judge, str):
            return float(self.person != self.judge)
        return abs(self.person - self.judge)


class Agreement(Frozen, frozen=True):
    """A statistic is None where it is undefined, as when one side never varies."""

    count: int
    accuracy: float
    accuracy_low: float
    accuracy_high: float
    kappa: float | None
    pearson: float | None
    spearman: float | None
    bias: float | None  # how much higher the judge scores
    classes: tuple[str, ...]
    confusion: tuple[tuple[int, ...], ...]  # a row for each class that people gave, a column for the judge's
    worst: tuple[Pair, ...]


def agreement(pairs: Sequence[Pair], pass_mark: float = PASS_MARK, worst: int = 10) -> Agreement | None:
    """None without pairs. Accuracy, kappa and the confusion matrix read a score as a pass or a fail."""
    if not pairs:
        return None
    from scipy.stats import binomtest, pearsonr, spearmanr

    def classify(value: float | str) -> str:
        return value if isinstance(value, str) else "pass" if value >= pass_mark else "fail"

    cells = Counter((classify(pair.person), classify(pair.judge)) for pair in pairs)
    classes = tuple(sorted({name for cell in cells for name in cell}))
    confusion = tuple(tuple(cells[person, judge] for judge in classes) for person in classes)
    count, agreed = len(pairs), sum(cells[name, name] for name in classes)
    columns = zip(*confusion, strict=True)
    by_chance = sum(sum(row) * sum(column) for row, column in zip(confusion, columns, strict=True)) / count
    interval = binomtest(agreed, count).proportion_ci(method="wilson")

    people = [float(pair.person) for pair in pairs if not isinstance(pair.person, str)]
    judge = [float(pair.judge) for pair in pairs if not isinstance(pair.judge, str)]
    numeric = len(people) == len(judge) == count
    varied = numeric and len(set(people)) > 1 and len(set(judge)) > 1
    return Agreement(
        count=count,
        accuracy=agreed / count,
        accuracy_low=float(interval.low),
        accuracy_high=float(interval.high),
        kappa=(agreed - by_chance) / (count - by_chance) if by_chance < count else None,
        pearson=float(pearsonr(people, judge).statistic) if varied else None,
        spearman=float(spearmanr(people, judge).statistic) if varied else None,
        bias=(sum(judge) - sum(people)) / count if numeric else None,
        classes=classes,
        confusion=confusion,
        worst=tuple(nlargest(worst, (pair for pair in pairs if pair.distance), lambda pair: pair.distance)),
    )
