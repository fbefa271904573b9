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
    return lines
