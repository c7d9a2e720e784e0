"""What rules and masking cost for each call, in CPU time."""

import json
import random
import tempfile
import time
from pathlib import Path

import yaml

from skyeval.model import Call, Content, SpanRef, Subject, TraceType
from skyeval.rules.masking import Masker
from skyeval.rules.rulebook import Rulebook
from skyeval.settings.file import load_config
from skyeval.settings.library import RUBRICS
from skyeval.settings.privacy import Privacy

TARGET_MS = 0.2
CALLS = 5000

FILTERS = {
    "service": 'service == "service-{n}"',
    "model": 'service == "service-{n}" && model.startsWith("gpt")',
    "attribute": 'attributes["app.tier"] == "tier-{n}" && operation == "chat"',
    "user": 'user in ["user-{n}", "user-{n}0"] || session == "session-{n}"',
    "pattern": 'endpoint.matches("^/api/v{n}/(ask|chat)$")',
    "number": 'int(attributes["app.turn"]) == {n}',
}
WORKLOADS = {
    "six kinds of filter, mixed": list(FILTERS.values()),
    "service and model": [FILTERS["model"]],
    "user and session, never repeating": [FILTERS["user"]],
    "a pattern on the user, never repeating": ['user.matches("^user-{n}[0-9]$")'],
    "no filter: all match every call": [""],
}


def microseconds(work, items):
    started = time.process_time()
    for item in items:
        work(item)
    return (time.process_time() - started) / len(items) * 1e6


def calls(chance):
    for number in range(CALLS):
        subject = Subject(
            SpanRef(TraceType.OTLP, chance.randbytes(16).hex(), span_id="1"),
            f"service-{chance.randrange(100)}",
            end_ms=0,
            model=chance.choice(["gpt-4o", "qwen-max", "deepseek-chat"]),
            endpoint=f"/api/v{chance.randrange(100)}/ask",
            operation="chat",
            user=f"user-{number}",
            session=f"session-{number}",
        )
        attributes = {f"app.tag{tag}": str(chance.random()) for tag in range(15)}
        attributes["app.tier"] = f"tier-{chance.randrange(100)}"
        if chance.random() < 0.5:
            attributes["app.turn"] = str(chance.randrange(100))
        yield Call(subject, Content.of("When do you open?", "At nine.", attributes=attributes))


def rulebook_of(filters, count):
    names = list(RUBRICS)
    rules = [
        {
            "name": f"rule-{n}",
            "filter": filters[n % len(filters)].format(n=n),
            "evaluators": [names[n % 12], names[n % 7]],
            "sample-rate": [1, 0.5, 0.1][n % 3],
        }
        for n in range(count)
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "ai-evaluation.yml")
        path.write_text(yaml.safe_dump({"tasks": ["relevance"], "rules": rules}))
        return Rulebook(load_config(path))


def measure_rules():
    traffic = list(calls(random.Random(1)))
    print(f"{'Milliseconds a call':42} {'100 rules':>10} {'1,000':>8}   target for 100: under {TARGET_MS}")
    for name, filters in WORKLOADS.items():
        usual = microseconds(rulebook_of(filters, 100).plan, traffic) / 1000
        large = microseconds(rulebook_of(filters, 1000).plan, traffic[:1000]) / 1000
        print(f"{name:42} {usual:10.3f} {large:8.3f}   {'met' if usual < TARGET_MS else 'MISSED'}")


TEXTS = {
    "English": "The library opens at nine and closes at five, except on public holidays. ",
    "Chinese": "图书馆早上九点开门，下午五点关门，节假日除外。",
    "dates and prices": "Your order of 2024-01-15 came to $1,299.99, and the rest of it ships next week. ",
    "personal data in every line": "Reach Ann on 138 1234 5678 or ann@example.com about her reservation. ",
    "JSON rows": json.dumps({"id": 7, "title": "Opening hours", "updated": "2024-01-15", "shelf": "B2"})
    + ",",
    "hostile: digits": "1 ",
    "hostile: addresses": "a@a.",
    "hostile: labels": "password=token:",
    "hostile: key prefixes": "ask-sk-eyJ",
    "hostile: key headers": "-----BEGIN PRIVATE KEY-----",
    "hostile: backslashes": "token" + "\\" * 50,
}


def measure_masking():
    masker = Masker(Privacy(), b"secret")
    print(f"\n{'Masking, microseconds a kB':42} {'2 kB':>10} {'200 kB':>8}")
    for name, piece in TEXTS.items():
        figures = []
        for size, repeats in ((2000, 50), (200_000, 1)):
            text = piece * (size // len(piece.encode()))
            text = f"[{text}0]" if name.startswith("JSON") else text
            figures.append(microseconds(masker.mask_text, [text] * repeats) / size * 1000)
        print(f"{name:42} {figures[0]:10.1f} {figures[1]:8.1f}")


if __name__ == "__main__":
    measure_rules()
    measure_masking()
