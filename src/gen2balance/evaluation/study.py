"""The blind study: real and generated clips, matched by class, some shown under a wrong label."""

import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gen2balance.evaluation.accuracy import wilson

DECOY_EVERY = 5


class Trial(NamedTuple):
    clip: str
    source: str
    label: str
    shown: str


def design(real: Mapping[str, Sequence[str]], generated: Mapping[str, Sequence[str]], count: int) -> list[Trial]:
    """Pairs of one real and one generated clip, dealt class by class. Every fifth pair is shown under a decoy."""
    rng = random.Random(0)
    pairs = []
    for name, made in generated.items():
        size = min(len(made), len(real[name]))
        drawn = zip(rng.sample(real[name], size), rng.sample(made, size), strict=True)
        pairs += [(turn, rng.random(), name, pair) for turn, pair in enumerate(drawn)]
    trials = []
    for number, (*_, name, pair) in enumerate(sorted(pairs)[: count // 2], 1):
        shown = name if number % DECOY_EVERY else rng.choice([other for other in real if other != name])
        trials += [Trial(clip, source, name, shown) for clip, source in zip(pair, ("real", "generated"), strict=True)]
    rng.shuffle(trials)
    return trials


def score(trials: Sequence[Trial], raters: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
    """One majority vote for each trial, in which a tie is a no. Answers are keyed by the trial's number."""
    lines = []
    for source in ("real", "generated"):
        for decoy in (False, True):
            numbers = [str(n) for n, t in enumerate(trials) if t.source == source and (t.shown != t.label) == decoy]
            ballots = [ballot for n in numbers if (ballot := [rater[n] for rater in raters if n in rater])]
            if ballots:
                hits = sum(2 * ballot.count("accept") > len(ballot) for ballot in ballots)
                low, high = (round(100 * end, 1) for end in wilson(hits, len(ballots)))
                share = {"accepted": round(100 * hits / len(ballots), 1), "low": low, "high": high}
                lines.append({"source": source, "label": "decoy" if decoy else "true", "clips": len(ballots)} | share)
                lines[-1]["ties"] = sum(2 * ballot.count("accept") == len(ballot) for ballot in ballots)
    return lines


def agreement(raters: Sequence[Mapping[str, str]]) -> tuple[float, float | None] | None:
    """The share of pairs of answers to one trial that agree, and Krippendorff's alpha, which allows for gaps.

    None if no trial was answered twice. Alpha is None if every answer is the same.
    """
    trials = sorted({trial for rater in raters for trial in rater})
    ballots = [ballot for trial in trials if len(ballot := [rater[trial] for rater in raters if trial in rater]) > 1]
    if not ballots:
        return None
    answers = sum(map(len, ballots))
    yes = sum(ballot.count("accept") for ballot in ballots)
    observed = sum(2 * ballot.count("accept") * ballot.count("reject") / (len(ballot) - 1) for ballot in ballots)
    expected = 2 * yes * (answers - yes) / (answers - 1)
    return 1 - observed / answers, 1 - observed / expected if expected else None


def explain(trials: int, raters: Mapping[str, Mapping[str, str]]) -> str:
    """Who answered, how well they agree, and what the columns of `score` mean."""
    named = [
        f"{name} ({len(said)} of {trials} clips{', unfinished' if len(said) < trials else ''})"
        for name, said in raters.items()
    ]
    agreed = "No clip was answered twice, so agreement is unknown."
    if found := agreement(list(raters.values())):
        alpha = "undefined, since all answers are the same" if found[1] is None else f"{found[1]:.2f}"
        agreed = f"Two raters agree on a clip {found[0]:.0%} of the time. Krippendorff's alpha is {alpha}."
    return (
        f"Raters: {', '.join(named)}. Every answer counts, even an unfinished rater's.\n{agreed}\n"
        "`accepted` is the percentage of the answered `clips` to which most of their raters said yes, and `low` to "
        "`high` is its 95% Wilson interval. `ties` is the number of clips with an even vote, which count as no. "
        "A `decoy` was shown under a wrong label."
    )
