"""Class-average accuracy by group, and its uncertainty."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean

GROUPS = ("few", "tail", "head")
SKEW_SHIFT = (2 * 1.96**2 + 1) / 6
"""How far a 95% interval moves for a skewed sum, by its Edgeworth expansion, in third over second moments."""


def mean_of(accuracy: Mapping[str, float], classes: Iterable[str]) -> float | None:
    values = [accuracy[name] for name in classes if name in accuracy]
    return fmean(values) if values else None


def by_group(accuracy: Mapping[str, float], groups: Mapping[str, str]) -> dict[str, float | None]:
    """`avg` is the mean over classes, not over groups. A group with no tested class is None."""
    names = [*GROUPS, *sorted(set(groups.values()) - set(GROUPS))]
    found = {group: mean_of(accuracy, (name for name in groups if groups[name] == group)) for group in names}
    return found | {"avg": mean_of(accuracy, accuracy)}


def paired_interval(
    labels: Sequence[str], differences: Sequence[Sequence[float]], sources: Sequence[str] | None = None
) -> tuple[float, float]:
    """A 95% interval on a difference in class-average accuracy, from (seeds, clips) of right minus right.

    The units that vary are whole sources, and seeds. The variance is that of resampling them, in closed form: the
    cluster-robust estimate with the small-sample correction of Bell and McCaffrey (2002), and Student's t with
    Satterthwaite's degrees of freedom. A bootstrap within classes would find no variance in a class of one clip.
    """
    import numpy as np
    from scipy import stats

    gaps = np.asarray(differences, dtype=float)
    classes = np.unique(list(labels), return_inverse=True)[1]
    units = np.unique(list(sources or range(len(labels))), return_inverse=True)[1]
    class_sizes = np.bincount(classes)
    weights = 1 / (len(class_sizes) * class_sizes[classes])
    clip_gaps = gaps.mean(0)
    estimate = weights @ clip_gaps

    # A class with one source has no spread of its own, so its distance from the other classes stands in.
    _, cells, cell_sizes = np.unique(classes * len(labels) + units, return_inverse=True, return_counts=True)
    share_of_class = cell_sizes[cells] / class_sizes[classes]
    is_alone = share_of_class == 1
    centres = np.where(is_alone, estimate, (np.bincount(classes, clip_gaps) / class_sizes)[classes])
    leverages = np.where(is_alone, 1 / max(2, len(class_sizes)), share_of_class)
    residuals = np.bincount(units, weights * (clip_gaps - centres) / np.sqrt(1 - leverages))

    # Two rows may by chance agree on nearly every clip. As in Agresti and Min (2005), one disagreement is added.
    unit_weights = np.bincount(units, weights)
    one_disagreement = unit_weights @ unit_weights
    by_source = residuals @ residuals + one_disagreement**2
    source_freedom = max(1, (unit_weights**2).sum() ** 2 / (unit_weights**4).sum() - 1)

    seed_freedom = max(1, len(gaps) - 1)
    by_seed = ((gaps @ weights - estimate) ** 2).sum() / seed_freedom / len(gaps)
    variance = by_source + by_seed
    freedom = variance**2 / (by_source**2 / source_freedom + by_seed**2 / seed_freedom)
    margin = max(stats.t.ppf(0.975, freedom) * np.sqrt(variance), 3 * one_disagreement)  # The rule of three.
    centre = estimate + SKEW_SHIFT * (residuals**3).sum() / variance
    return 100 * max(-1.0, float(centre - margin)), 100 * min(1.0, float(centre + margin))


def wilson(hits: int, trials: int) -> tuple[float, float]:
    """The 95% Wilson interval of a proportion."""
    from scipy import stats

    interval = stats.binomtest(hits, trials).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)


def calibration_error(confidence: Sequence[float], right: Sequence[float], bins: int = 10) -> float:
    """The expected calibration error: how far a model's confidence is from its accuracy, in bins of equal width."""
    gaps = [0.0] * bins
    for stated, hit in zip(confidence, right, strict=True):
        gaps[min(bins - 1, int(stated * bins))] += stated - hit
    return sum(map(abs, gaps)) / len(confidence)
