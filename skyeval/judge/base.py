"""What a single judge, a panel and a cascade have in common."""

import hashlib
import secrets
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from skyeval.judge.cache import VerdictCache
from skyeval.model import Attempt, Failure, Frozen, Mark, Outcome
from skyeval.ports import Grading


class Preview(Frozen, frozen=True):
    """A request as it would be sent. Tokens are estimated without a tokenizer."""

    judge: str
    model: str
    instructions: str
    prompt: str
    input_tokens: int
    output_tokens: int
    cost: float | None  # None without prices
    marks: frozenset[Mark]


class Completion(Frozen, frozen=True):
    """`text` is None if there is a failure."""

    text: str | None
    failure: Failure | None = None
    attempts: tuple[Attempt, ...] = ()
    finish_reason: str = ""


class Prepared(NamedTuple):
    key: str  # equal for requests that would get the same verdicts
    marks: frozenset[Mark]
    run: Callable[[str], Awaitable[Outcome]]  # takes the request key to put on what it returns


class Judge(ABC):
    """A Grader that asks models."""

    def __init__(self, cache: VerdictCache) -> None:
        self.cache = cache

    @property
    @abstractmethod
    def capacity(self) -> int: ...

    @property
    @abstractmethod
    def problem(self) -> str | None: ...

    @abstractmethod
    def prepare(self, grading: Grading, asks_confidence: bool) -> Prepared: ...

    @abstractmethod
    def preview(self, grading: Grading, asks_confidence: bool = False) -> list[Preview]:
        """The requests that grading may send, at no cost: one for each model."""

    @abstractmethod
    async def complete(self, messages: Sequence[Mapping[str, str]], *, tries: int = 0) -> Completion:
        """Have the model answer chat messages, within the same pace and cap as grading."""

    @abstractmethod
    async def aclose(self) -> None: ...

    async def grade(
        self, grading: Grading, *, asks_confidence: bool = False, as_member: bool = False
    ) -> Outcome:
        """A member's verdicts stay out of the store: no record would name them, so none could erase them."""
        key, marks, run = self.prepare(grading, asks_confidence)
        if grading.fresh or not self.cache.seconds:
            outcome = await run(secrets.token_hex(16))
        else:
            outcome = await self.cache.get(key, lambda: run(key), durable=not as_member)
        return replace(outcome, marks=outcome.marks | marks)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]
