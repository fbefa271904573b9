"""Class-average accuracy by group, and its uncertainty."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

GROUPS = ("few", "tail", "head")


def per_class(labels: Sequence[str], right: Sequence[float]) -> dict[str, float]:
    """Percent right, for the classes that have test clips."""
    sizes, hits = Counter(labels), dict.fromkeys(labels, 0.0)
    for label, hit in zip(labels, right, strict=True):
        hits[label] += hit
    return {label: 100 * hits[label] / sizes[label] for label in sorted(sizes)}


def mean_of(accuracy: Mapping[str, float], classes: Iterable[str]) -> float | None:
    values = [accuracy[name] for name in classes if name in accuracy]
    return fmean(values) if values else None


def by_group(accuracy: Mapping[str, float], groups: Mapping[str, str]) -> dict[str, float | None]:
    """`avg` is the mean over classes, not over groups. A group with no tested class is None."""
    names = [*GROUPS, *sorted(set(groups.values()) - set(GROUPS))]
    found = {group: mean_of(accuracy, (name for name in groups if groups[name] == group)) for group in names}
    return found | {"avg": mean_of(accuracy, accuracy)}


def paired_interval(
    labels: Sequence[str], differences: Sequence[Sequence[float]], draws: int = 2000
) -> tuple[float, float]:
    """A 95% bootstrap interval on a difference in class-average accuracy, from (seeds, clips) of right minus right.

    It resamples the seeds, and the clips within each class, and keeps each pair together.
    """
    import numpy as np

    rng, gaps, names = np.random.default_rng(0), np.asarray(differences, dtype=float), np.array(list(labels))
    seeds = rng.multinomial(len(gaps), np.full(len(gaps), 1 / len(gaps)), draws) / len(gaps)
    means = []
    for name in np.unique(names):
        patterns, counts = np.unique(gaps[:, names == name], axis=1, return_counts=True)
        clips = rng.multinomial(counts.sum(), counts / counts.sum(), draws) / counts.sum()
        means.append(((seeds @ patterns) * clips).sum(1))
    low, high = np.percentile(100 * np.mean(means, axis=0), [2.5, 97.5])
    return float(low), float(high)


def wilson(hits: int, trials: int, z: float = 1.959964) -> tuple[float, float]:
    share, pull = hits / trials, z * z / trials
    reach = z * math.sqrt(share * (1 - share) / trials + pull / trials / 4)
    return (share + pull / 2 - reach) / (1 + pull), (share + pull / 2 + reach) / (1 + pull)
