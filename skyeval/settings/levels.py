"""The `level` section: names for ranges of scores."""

from typing import Self

from pydantic import model_validator

from skyeval.model import PPM, ValueType
from skyeval.settings.section import Section


class ScoreRange(Section):
    min: float = 0.0
    max: float
    level: str = ""

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if self.min > self.max or self.min > 1:
            raise ValueError("no score falls here: scores run from 0 to 1, and min comes below max")
        return self

    def holds(self, score: float) -> bool:
        return self.min <= score < self.max or score == self.max == 1.0


class BooleanLevels(Section):
    true: str = "excellent"
    false: str = "fail"


class Levels(Section):
    undefined: str = "undefined"
    score: tuple[ScoreRange, ...] = ()
    boolean: BooleanLevels = BooleanLevels()

    def name(self, value_type: ValueType, ppm: int | None) -> str:
        name = ""
        if ppm is not None and value_type is ValueType.BOOLEAN:
            name = self.boolean.true if ppm else self.boolean.false
        elif ppm is not None and value_type is ValueType.SCORE:
            name = next((band.level for band in self.score if band.level and band.holds(ppm / PPM)), "")
        return name or self.undefined or "undefined"
