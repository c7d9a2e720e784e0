"""Prediction-powered estimates, panels and cascades on recorded verdicts and human labels.

The data is LLMBar (Zeng and others, arXiv:2310.07641, github.com/princeton-nlp/LLMBar, MIT licence),
labelled by its authors. Give the path of a JSON Lines file with a pair of answers on each line: `subset`,
`human_preferred` (1 or 2), `judge_scores` (two ratings from 0 to 9 for each model/prompt) and
`judge_pairwise` (each model's winner in both orders).
"""

import argparse
import json
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Any

from skyeval.judge.voting import combine, is_unsure
from skyeval.model import Verdict
from skyeval.settings.judge import NamedJudge
from skyeval.stats.agreement import Pair, agreement
from skyeval.stats.intervals import mean_interval
from skyeval.stats.prediction_powered import Label, corrected_mean
from skyeval.stats.sample import Observation

Row = dict[str, Any]
Ask = Callable[[str], float | None]  # a judge's recorded score, or None where its reply was unusable
Method = Callable[[Ask], float | None]

STRONG = "GPT-4"
UNSURE_SCORES = NamedJudge.model_fields["unsure_scores"].default


def panel(*judges: str) -> Method:
    def decide(ask: Ask) -> float | None:
        votes = [(1.0, Verdict("", score)) for judge in judges if (score := ask(judge)) is not None]
        return combine(votes).value if votes else None

    return decide


def cascade(cheap: str, strong: str) -> Method:
    def decide(ask: Ask) -> float | None:
        score = ask(cheap)
        return ask(strong) if score is None or is_unsure(Verdict("", score), 0, UNSURE_SCORES) else score

    return decide


RATING = {
    "GPT-4": panel("GPT-4/Rating"),
    "ChatGPT": panel("ChatGPT/Rating"),
    "panel of GPT-4 and ChatGPT": panel("GPT-4/Rating", "ChatGPT/Rating"),
    "panel of 3 GPT-4 prompts": panel("GPT-4/Rating", "GPT-4/Rating_Metrics", "GPT-4/Rating_Reference"),
    "cascade ChatGPT, GPT-4": cascade("ChatGPT/Rating", "GPT-4/Rating"),
}
PAIRWISE = {
    "GPT-4": panel("GPT-4"),
    "PaLM2": panel("PaLM2"),
    "panel of GPT-4, PaLM2, ChatGPT": panel("GPT-4", "PaLM2", "ChatGPT"),
    "panel of PaLM2, ChatGPT, LLaMA2": panel("PaLM2", "ChatGPT", "LLaMA2"),
    "cascade PaLM2, GPT-4": cascade("PaLM2", "GPT-4"),
    "cascade ChatGPT, GPT-4": cascade("ChatGPT", "GPT-4"),
}


def first_wins(row: Row, judge: str) -> float | None:
    """The share of the two orders in which the judge chose the first answer."""
    winners = [winner for winner in row["judge_pairwise"][judge] if winner]
    return winners.count(1) / len(winners) if winners else None


def by_rating(row: Row, method: Method, asked: list[str]) -> float:
    def ask(answer: int, judge: str) -> float | None:
        asked.append(judge)
        rating = row["judge_scores"][judge][answer]
        return None if rating is None else rating / 9

    first, second = (method(partial(ask, answer)) for answer in (0, 1))
    return 0.0 if first is None or second is None else first - second


def by_pairwise(row: Row, method: Method, asked: list[str]) -> float:
    def ask(judge: str) -> float | None:
        asked.extend([judge] * 2)
        return first_wins(row, judge)

    share = method(ask)
    return 0.0 if share is None else share - 0.5


def measure(rows: list[Row], lead_of_first: Callable[[Row, Method, list[str]], float], method: Method) -> str:
    """Agreement with a tie counting half, kappa with a tie as a class, and calls for each pair."""
    pairs, asked = [], []
    for row in rows:
        lead = round(lead_of_first(row, method, asked), 9)
        pairs.append(Pair("", str(row["human_preferred"]), "1" if lead > 0 else "2" if lead < 0 else "tie"))
    right = mean_interval([Observation(0.5 if pair.judge == "tie" else 1 - pair.distance) for pair in pairs])
    calls = Counter(judge.startswith(STRONG) for judge in asked)
    return (
        f"{right.mean:6.1%} ({right.low:.0%} to {right.high:.0%})  kappa {agreement(pairs).kappa:5.2f}"
        f"  calls: {calls[True] / len(rows):.2f} {STRONG}, {calls[False] / len(rows):.2f} other"
    )


def gain(rows: list[Row], judge: str, labels: int = 50, judged: int = 1000, runs: int = 400) -> str:
    """How often people prefer the first answer, with traffic drawn from the rows with replacement."""
    random = Random(1)
    known = [
        Label(float(row["human_preferred"] == 1), Observation(share))
        for row in rows
        if (share := first_wins(row, judge)) is not None
    ]
    truth = fmean(label.person for label in known)
    ours, alone = [], []
    for _ in range(runs):
        drawn = random.choices(known, k=labels)
        traffic = mean_interval([label.judge for label in random.choices(known, k=judged)])
        ours.append(corrected_mean(drawn, traffic))
        alone.append(ours[-1].labels_alone)
    width, plain_width = (fmean(each.high - each.low for each in side) for side in (ours, alone))
    error, plain_error = (fmean((each.mean - truth) ** 2 for each in side) for side in (ours, alone))
    covered = fmean(each.low <= truth <= each.high for each in ours)
    worth = plain_error / error
    return f"width {width:.3f} against {plain_width:.3f}, worth {worth:.1f}x the labels, covers {covered:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    subsets = defaultdict(list)
    for row in map(json.loads, parser.parse_args().path.read_text(encoding="utf-8").splitlines()):
        subsets[row["subset"]].append(row)
        if row["subset"].startswith("Adversarial"):
            subsets["Adversarial"].append(row)
    for subset, rows in subsets.items():
        print(f"\n{subset}, {len(rows)} pairs")
        for judge in (STRONG, "ChatGPT"):
            print(f"  50 labels and {judge:28}{gain(rows, judge)}")
        for style, lead, methods in (("rating", by_rating, RATING), ("pairwise", by_pairwise, PAIRWISE)):
            for name, method in methods.items():
                print(f"  {style:10}{name:32}{measure(rows, lead, method)}")


if __name__ == "__main__":
    main()
