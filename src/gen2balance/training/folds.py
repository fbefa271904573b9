"""Folds that keep each source together, and the weights of a head's terms that those folds favour."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize, special

from gen2balance.scoring.measures import Vectors
from gen2balance.training.ridge import Indices, balanced

FOLDS = 5
SURE = 0.9
"""The share of its answers that should be right, where a model does answer."""


def grouped_folds(labels: Indices, sources: Indices, seed: int) -> Indices:
    """Each clip's fold. A source goes to the fold that has least of its classes, so a rare class is spread out."""
    order = np.argsort(sources, kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(sources[order])) + 1)
    load = np.zeros((FOLDS, labels.max(initial=0) + 1))
    sizes = np.zeros(FOLDS)
    folds = np.zeros(len(labels), np.int64)
    for source in np.random.default_rng(seed).permutation(len(members)):
        own = members[source]
        fold = np.lexsort([sizes, load[:, labels[own]].sum(1)])[0]
        np.add.at(load[fold], labels[own], 1)
        sizes[fold] += len(own)
        folds[own] = fold
    return folds


def fit_blend(
    terms: Vectors, labels: Indices, start: Vectors, spread: Vectors, free: Sequence[bool]
) -> tuple[Vectors, float]:
    """The most probable weights of (terms, clips, classes) as logits, and their loss, with all classes counting alike.

    Each weight has a normal prior, so a few clips move it little. Those that are not `free` stay at 0 or above. Since
    the loss is that of clips which were held out, the blend's probabilities are calibrated.
    """
    weights = balanced(labels, np.ones(len(labels)))
    clips = np.arange(len(labels))
    flat = terms.reshape(len(terms), -1).astype(np.float64)

    def loss(steps: Vectors) -> tuple[float, Vectors]:
        logs = special.log_softmax(((start + spread * steps) @ flat).reshape(terms.shape[1:]), 1)
        errors = np.exp(logs)
        errors[clips, labels] -= 1
        errors *= weights[:, None]
        return float(steps @ steps / 2 - weights @ logs[clips, labels]), steps + spread * (flat @ errors.ravel())

    bounds = [(None if is_free else -s / d, None) for s, d, is_free in zip(start, spread, free, strict=True)]
    found = optimize.minimize(loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-6)
    return start + spread * found.x, float(found.fun)


def threshold(probabilities: Vectors, labels: Indices) -> float:
    """The probability below which a model says that it does not know: from 0.5 to `SURE`.

    It is the lowest at which the held-out clips that it answers are right as often as `SURE`.
    """
    confidence = probabilities.max(1)
    order = np.argsort(-confidence)
    weights = balanced(labels, np.ones(len(labels)))[order]
    right = probabilities.argmax(1)[order] == labels[order]
    enough = np.flatnonzero(np.cumsum(weights * right) >= SURE * np.cumsum(weights))
    return float(np.clip(confidence[order][enough[-1]], 0.5, SURE)) if len(enough) else SURE
