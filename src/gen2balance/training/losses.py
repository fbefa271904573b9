"""A loss takes the class counts, and gives a function from (logits, soft targets) to each view's loss."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from gen2balance.errors import UserError

Loss = Callable[[Tensor, Tensor], Tensor]


def _prior(counts: Tensor) -> Tensor:
    if not (counts > 0).all():
        raise UserError("This loss needs a clip of every class in its prior, and a class has none. Use `prior: real`.")
    return counts.float() / counts.sum()


def ce(counts: Tensor) -> Loss:
    return lambda logits, targets: F.cross_entropy(logits, targets, reduction="none")


def balanced_softmax(counts: Tensor) -> Loss:
    """Ren et al. 2020: CE(z + log N, y). Prediction uses the raw z."""
    offset = _prior(counts).log()
    return lambda logits, targets: F.cross_entropy(logits + offset, targets, reduction="none")


def livt(counts: Tensor) -> Loss:
    """Xu et al. 2023: binary cross-entropy on z + logit(prior), summed over the classes."""
    offset = _prior(counts).logit()
    return lambda logits, targets: F.binary_cross_entropy_with_logits(logits + offset, targets, reduction="none").sum(1)


def smoothed(labels: Tensor, classes: int, smoothing: Tensor) -> Tensor:
    """(1 - e) one-hot + e / C, with an e for each label."""
    return (smoothing[:, None] / classes).repeat(1, classes).scatter_add_(1, labels[:, None], 1 - smoothing[:, None])


def feature_penalty(features: Tensor, weight: float) -> Tensor:
    """Hasegawa and Sato 2024: weight / 2 times the mean squared norm."""
    return weight / 2 * features.square().sum(1).mean()
