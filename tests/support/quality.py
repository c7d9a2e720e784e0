"""Answers that state their own quality, and a judge that reads it and can be changed."""

import random
import re

from tests.support.judge import Response, ScriptedJudge, completion, verdicts

TASKS = [{"name": "Relevance", "valueType": "SCORE", "instruction": "Addresses the request."}]


def answer(mean, chance, deviation=0.1):
    """The text and its quality."""
    quality = round(min(1, max(0, chance.gauss(mean, deviation))), 2)
    return f"A private answer, number {chance.getrandbits(40):x}x, of quality {quality}.", quality


class QualityJudge(ScriptedJudge):
    def __init__(self, **switches):
        super().__init__(self._grade, **switches)
        self.bias = 0.0
        self.noise = 0.03
        self.fingerprint = "fp_1"

    def _grade(self, request):
        number, quality = re.search(r"number (.*?), of quality (\d(?:\.\d+)?)", request.transcript).groups()
        error = random.Random(number).gauss(0, self.noise)  # the same in any order of requests
        score = round(min(1.0, max(0.0, float(quality) + self.bias + error)), 2)
        reply = completion(verdicts(request, score=score)) | {"system_fingerprint": self.fingerprint}
        return Response(200, reply)
