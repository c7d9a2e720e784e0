"""Tokens and money: the most a call can cost, what it probably will, and what it did."""

from skyeval import metrics
from skyeval.judge.responses import Usage
from skyeval.ports import Charge
from skyeval.settings.judge import JudgeSettings

_TEMPLATE_TOKENS = 128  # what a server's chat template may add


def estimate_tokens(text: str) -> int:
    """About four ASCII characters to a token, and one for each Chinese character."""
    wide = (len(text.encode()) - len(text)) / 2
    return round((len(text) - wide) / 4 + wide)


def cost_of(usage: Usage, settings: JudgeSettings) -> float | None:
    if settings.input_price is None or settings.output_price is None:
        return None
    cached_price = (
        settings.input_price if settings.cached_input_price is None else settings.cached_input_price
    )
    sent = (usage.input - usage.cached) * settings.input_price + usage.cached * cached_price
    return (sent + usage.output * settings.output_price) / 1e6


def worst_usage(body: bytes, reply_limit: int) -> Usage:
    """No tokenizer makes more than a token of a byte."""
    return Usage(len(body) + _TEMPLATE_TOKENS, reply_limit)


def charge_for(name: str, worst: Usage, settings: JudgeSettings) -> Charge:
    all_cached = Usage(worst.input, worst.output, worst.input)
    cost = max(cost_of(worst, settings) or 0.0, cost_of(all_cached, settings) or 0.0)
    return Charge(
        name, worst.input + worst.output, cost, settings.requests_per_minute, settings.tokens_per_minute
    )


class Meters:
    """One judge's metrics, looked up once."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._seconds = metrics.JUDGE_SECONDS.labels(name)
        self._input = metrics.JUDGE_TOKENS.labels(name, "input")
        self._output = metrics.JUDGE_TOKENS.labels(name, "output")
        self._cost = metrics.JUDGE_COST.labels(name)

    def count(self, result: str, seconds: float, usage: Usage, cost: float | None) -> None:
        metrics.JUDGE_CALLS.labels(self._name, result).inc()
        self._seconds.observe(seconds)
        self._input.inc(usage.input)
        self._output.inc(usage.output)
        self._cost.inc(cost or 0)
