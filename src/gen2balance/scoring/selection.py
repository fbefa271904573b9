"""Which generated clips a stage trains on, and with what weight."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from gen2balance.config import Filter
from gen2balance.features.layout import Example


def select(
    examples: Sequence[Example],
    needed: Mapping[int, int],
    scores: Mapping[str, Mapping[str, Any]],
    accepted: Collection[str],
    settings: Filter,
) -> tuple[list[Example], list[float]]:
    """Keeps every real clip, and the first `needed` generated clips of each class that pass."""
    kept = []
    weights = []
    taken = Counter[int]()
    for example in examples:
        weight = 1.0
        if example.generated:
            if settings.action != "none" and example.uid not in accepted:
                score = scores[example.uid]
                if settings.action == "drop" and (score["quality"] < settings.threshold or score["duplicate_of"]):
                    continue
                if score["quality"] < settings.threshold:
                    weight = score["quality"] / settings.threshold
                weight *= 0.5 if score["duplicate_of"] else 1
            if taken[example.label] == needed[example.label]:
                continue
            taken[example.label] += 1
        kept.append(example)
        weights.append(weight)
    return kept, weights
