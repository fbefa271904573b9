"""Weighted ridge regression from clips' features to their classes, in closed form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse

from gen2balance.scoring.measures import Vectors

Indices = NDArray[np.int64]
CHUNK = 8192


@dataclass(frozen=True)
class Linear:
    weight: Vectors
    """(features, classes)."""
    bias: Vectors

    def __call__(self, features: Vectors) -> Vectors:
        return features @ self.weight + self.bias


def balanced(labels: Indices, worth: Vectors) -> Vectors:
    """Weights under which all classes count alike. Within its class a clip counts by its worth, and their sum stays."""
    totals = np.bincount(labels, worth)
    return worth / totals[labels] * totals[totals > 0].mean()


def class_sums(features: Vectors, rows: Indices, labels: Indices, weights: Vectors, classes: int) -> Vectors:
    """(classes, features), without copying the rows."""
    members = sparse.csr_array((weights.astype(features.dtype), (labels, rows)), shape=(classes, len(features)))
    return members @ features


def fit_ridge(
    features: Vectors,
    rows: Indices,
    labels: Indices,
    weights: Vectors,
    classes: int,
    penalties: Sequence[float],
    offset: tuple[NDArray[np.bool_], Vectors] | None = None,
) -> list[Linear]:
    """For each penalty, minimises `sum(weight * |x W + b - one_hot|^2) + penalty * |W|^2` over some rows.

    `labels` and `weights` go with `rows`. `offset` marks some of them, and gives a vector to take from those first.
    The targets are centred, so a class with no row scores 0, as the others do on average. The system that is solved
    has the size of the rows or of the features, whichever is smaller.
    """
    width = features.shape[1]
    shifted, shift = offset or (np.zeros(len(rows), bool), np.zeros(width, features.dtype))
    mass = np.bincount(labels, weights, classes)
    shifted_mass = np.bincount(labels, weights * shifted, classes)
    sums = class_sums(features, rows, labels, weights, classes) - np.outer(shifted_mass, shift)
    centre = (sums.sum(0) / mass.sum()).astype(features.dtype)
    roots = np.sqrt(weights).astype(features.dtype)[:, None]

    def centred(part: slice) -> Vectors:
        block = features[rows[part]]
        block -= centre
        block[shifted[part]] -= shift
        block *= roots[part]
        return block

    solutions: list[Vectors]
    if len(rows) < width:
        block = centred(slice(None))
        targets = roots * ((labels[:, None] == np.arange(classes)) - mass / mass.sum())
        solutions = [block.T @ found for found in _solve(block @ block.T, targets, penalties)]
    else:
        gram = np.zeros((width, width))
        for start in range(0, len(rows), CHUNK):
            block = centred(slice(start, start + CHUNK))
            gram += block.T @ block
        solutions = _solve(gram, (sums - np.outer(mass, centre)).T, penalties)
    return [Linear(weight, -centre @ weight) for weight in solutions]


def _solve(gram: Vectors, targets: Vectors, penalties: Sequence[float]) -> list[Vectors]:
    solutions = []
    for penalty in penalties:
        system = gram.astype(np.float64)
        system[np.diag_indices_from(system)] += penalty
        factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        solutions.append(linalg.cho_solve(factor, targets, check_finite=False).astype(np.float32))
    return solutions
