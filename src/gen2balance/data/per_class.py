"""Accuracy for each class, which training's curves and the tables both start from."""

from collections import Counter
from collections.abc import Sequence


def accuracy_by_class(labels: Sequence[str], right: Sequence[float]) -> dict[str, float]:
    """Percent right, for the classes that have test clips."""
    sizes = Counter(labels)
    hits = dict.fromkeys(labels, 0.0)
    for label, hit in zip(labels, right, strict=True):
        hits[label] += hit
    return {label: 100 * hits[label] / sizes[label] for label in sorted(sizes)}
