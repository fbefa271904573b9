"""A loss takes the class counts, and gives a function from (logits, soft targets) to each view's loss.

Planning reads `LOSSES`, so torch is imported only where it is used.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from gen2balance.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

Loss = Callable[["Tensor", "Tensor"], "Tensor"]


def _prior(counts: Tensor) -> Tensor:
    if not (counts > 0).all():
        raise UserError("This loss needs a clip of every class in its prior, and a class has none. Use `prior: real`.")
    return counts.float() / counts.sum()


def ce(counts: Tensor) -> Loss:
    from torch.nn.functional import cross_entropy

    return lambda logits, targets: cross_entropy(logits, targets, reduction="none")


def balanced_softmax(counts: Tensor) -> Loss:
    """Ren et al. 2020: CE(z + log N, y). Prediction uses the raw z."""
    from torch.nn.functional import cross_entropy

    offset = _prior(counts).log()
    return lambda logits, targets: cross_entropy(logits + offset, targets, reduction="none")


def livt(counts: Tensor) -> Loss:
    """Xu et al. 2023: binary cross-entropy on z + logit(prior), summed over the classes."""
    from torch.nn.functional import binary_cross_entropy_with_logits

    offset = _prior(counts).logit()
    return lambda logits, targets: binary_cross_entropy_with_logits(logits + offset, targets, reduction="none").sum(1)


LOSSES: dict[str, Callable[[Tensor], Loss]] = {loss.__name__: loss for loss in (ce, balanced_softmax, livt)}


def smoothed(labels: Tensor, classes: int, smoothing: Tensor) -> Tensor:
    """(1 - e) one-hot + e / C, with an e for each label."""
    return (smoothing[:, None] / classes).repeat(1, classes).scatter_add_(1, labels[:, None], 1 - smoothing[:, None])


def feature_penalty(features: Tensor, weight: float) -> Tensor:
    """Hasegawa and Sato 2024: weight / 2 times the mean squared norm."""
    return weight / 2 * features.square().sum(1).mean()
