"""Formulas on clip embeddings, shaped (clips, width)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

Vectors = NDArray[np.floating]

DUPLICATE = 0.99
SHARPNESS = 2.0


def unit(x: Vectors) -> Vectors:
    return x / np.linalg.norm(x, axis=-1, keepdims=True).clip(min=1e-12)


def frechet(a: Vectors, b: Vectors) -> float:
    """The root of the covariances' product comes from singular values, which stay real with fewer clips than width."""
    a = a.astype(np.float64)
    b = b.astype(np.float64)
    x, y = (np.linalg.qr((v - v.mean(0)) / np.sqrt(len(v) - 1)).R for v in (a, b))
    root = np.linalg.svd(x @ y.T, compute_uv=False).sum()
    return max(0.0, float(np.square(a.mean(0) - b.mean(0)).sum() + np.square(x).sum() + np.square(y).sum() - 2 * root))


def alignment(clips: Vectors, texts: Vectors) -> float:
    """The mean cosine between each clip and its own text."""
    return float((unit(clips) * unit(texts)).sum(-1).mean())


def entropy(probabilities: Vectors) -> Vectors:
    """Entropy over the classes, as a share of its largest value (after Li et al. 2025)."""
    return special.entr(probabilities).sum(-1) / np.log(probabilities.shape[-1])


def text_probabilities(clips: Vectors, texts: Vectors) -> Vectors:
    return special.softmax(100 * unit(clips) @ unit(texts).T, axis=-1)


def _sums(vectors: Vectors, labels: Sequence[int], classes: int) -> Vectors:
    sums = np.zeros((classes, vectors.shape[1]), vectors.dtype)
    np.add.at(sums, np.asarray(labels), vectors)
    return sums


def likeness(made: Vectors, labels: Sequence[int], real: Vectors, real_labels: Sequence[int], classes: int) -> Vectors:
    """(clips, classes): each generated clip's cosine to the centre of each class's real clips.

    Each kind loses its own mean first, which takes out what only says that a clip is generated.
    """
    centres = unit(_sums(unit(real), real_labels, classes))
    origin = centres.mean(0)
    made = unit(made)
    if len(set(labels)) >= max(5, classes / 2):  # With few classes, their mean would be their content.
        origin_made = unit(_sums(made, labels, classes))[sorted(set(labels))].mean(0)
        made = made - origin_made
    else:
        made = made - origin
    return unit(made) @ unit(centres - origin).T


def quality(likenesses: Sequence[tuple[float, Vectors]], labels: Sequence[int]) -> Vectors:
    """From weighted (clips, classes) likenesses to a score in [0, 1] for each clip's own class.

    0.5 means that the clip fits its class no better than it would fit a class drawn at random.
    """
    blend = sum(
        weight * (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True).clip(min=1e-9) for weight, x in likenesses
    )
    probabilities = special.softmax(SHARPNESS * np.asarray(blend), axis=-1)
    odds = probabilities.shape[1] * probabilities[np.arange(len(labels)), np.asarray(labels)]
    return odds / (1 + odds)


def nearest(queries: Vectors, pool: Vectors) -> tuple[NDArray[np.int64], Vectors]:
    """For each query, the closest of the pool and their cosine."""
    pool = unit(pool)
    index = []
    cosine = []
    for start in range(0, len(queries), 256):
        cosines = unit(queries[start : start + 256]) @ pool.T
        index.append(cosines.argmax(1))
        cosine.append(cosines.max(1))
    return np.concatenate(index), np.concatenate(cosine)


def duplicates(vectors: Vectors, labels: Sequence[int]) -> dict[int, int]:
    """Each clip that nearly repeats an earlier one of its class, and that earlier one."""
    found = {}
    classes = np.asarray(labels)
    for label in np.unique(classes):
        members = np.flatnonzero(classes == label)
        own = unit(vectors[members])
        for place in range(1, len(members)):
            cosines = own[:place] @ own[place]
            if cosines.max() >= DUPLICATE:
                found[int(members[place])] = int(members[cosines.argmax()])
    return found
