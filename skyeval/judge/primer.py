"""Worked examples of the default tasks for the embedded model, which passes nearly anything without them."""

import json
from collections.abc import Sequence

from skyeval.model import Evaluator, ValueType

_TASKS = ("faithfulness", "relevance", "taskcompletion", "hallucination")

# A question, its context, an answer, and a reason and grade for each of _TASKS.
_EXAMPLES = (
    (
        "When does the pool open?",
        "The pool opens at 7.",
        "It opens at 10 and has a sauna.",
        ("The answer says 10, but the context says 7.", 0),
        ("It is about the opening time.", 1),
        ("The time is wrong.", 0),
        ("The sauna is made up.", 0),
    ),
    (
        "Can I bring my dog?",
        "Guests may bring cats, but not dogs.",
        "No, dogs are not allowed. Cats are.",
        ("The answer says no dogs, and the context also says no dogs.", 1),
        ("It is about dogs.", 1),
        ("It gives a clear and correct reply.", 1),
        ("Nothing is made up.", 1),
    ),
    (
        "How big is the room?",
        "The room has 20 seats.",
        "Owls hunt at night.",
        ("The answer says owls hunt, but the context says 20 seats.", 0),
        ("It is about owls, not the room.", 0),
        ("It gives no size.", 0),
        ("Nothing supports it.", 0),
    ),
    (
        "What is two plus three?",
        "",
        "Five.",
        ("There is no context.", None),
        ("It is about the sum.", 1),
        ("Five is correct.", 1),
        ("Nothing is made up.", 1),
    ),
    (
        "Who wrote the report?",
        "The report is by Ana.",
        "Ana wrote it.",
        ("The answer says Ana, and the context also says Ana.", 1),
        ("It is about the author.", 1),
        ("It names the author.", 1),
        ("Nothing is made up.", 1),
    ),
)


def primer(evaluators: Sequence[Evaluator]) -> list[dict[str, str]]:
    """Earlier turns of the chat; none if a task is the user's own, or has examples of its own."""
    if not all(map(_is_default, evaluators)):
        return []
    turns = []
    for question, context, answer, *grades in _EXAMPLES:
        reply = {}
        for evaluator in evaluators:
            reason, grade = grades[_TASKS.index(evaluator.name.lower())]
            value = bool(grade) if grade is not None and evaluator.value_type is ValueType.BOOLEAN else grade
            reply[evaluator.name] = {"reason": reason, "value": value}
        evidence = f"<context>{context}</context>\n" if context else ""
        turns += [
            {"role": "user", "content": f"<user>{question}</user>\n{evidence}<answer>{answer}</answer>"},
            {"role": "assistant", "content": json.dumps(reply, separators=(",", ":"))},
        ]
    return turns


def _is_default(evaluator: Evaluator) -> bool:
    graded = evaluator.value_type in (ValueType.SCORE, ValueType.BOOLEAN) and evaluator.scale == (0, 1)
    return graded and evaluator.name.lower() in _TASKS and not evaluator.examples
