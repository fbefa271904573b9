"""Class-average accuracy by group, and its uncertainty."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

GROUPS = ("few", "tail", "head")


def per_class(labels: Sequence[str], right: Sequence[float]) -> dict[str, float]:
    """Percent right, for the classes that have test clips."""
    sizes = Counter(labels)
    hits = dict.fromkeys(labels, 0.0)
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
    from scipy import stats

    gaps = np.asarray(differences, dtype=float)
    names = np.array(list(labels))
    samples = [np.arange(len(gaps)), *(np.flatnonzero(names == name) for name in np.unique(names))]
    varied = [sample for sample in samples if len(sample) > 1]  # scipy refuses a sample of one.

    def mean_gap(*drawn: np.ndarray, axis: int) -> np.ndarray:
        redrawn = iter(drawn)
        seeds, *classes = (next(redrawn) if len(sample) > 1 else sample for sample in samples)
        means = (gaps[seeds[..., :, None], clips[..., None, :]].mean((-2, -1)) for clips in classes)
        return np.broadcast_to(100 * sum(means) / len(classes), drawn[0].shape[:-1])

    if not varied:
        return 100 * float(gaps.mean()), 100 * float(gaps.mean())
    found = stats.bootstrap(varied, mean_gap, n_resamples=draws, batch=200, method="percentile", rng=0)
    return float(found.confidence_interval.low), float(found.confidence_interval.high)


def wilson(hits: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson interval of a proportion."""
    from scipy import stats

    interval = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)
