"""Methods that mix pooled features, just before the head."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gen2balance.features.frames import Indices

LMR_FEW_SHOT = 20


def blend(features: Tensor, targets: Tensor, partners: Indices, own: np.ndarray) -> tuple[Tensor, Tensor]:
    """Each view keeps the share `own` of itself, and takes the rest from its partner."""
    other = torch.from_numpy(partners).to(features.device, non_blocking=True)
    share = torch.from_numpy(own).float()[:, None].to(features.device, non_blocking=True)
    return features[other].lerp(features, share), targets[other].lerp(targets, share)


def across(generated: np.ndarray, rng: np.random.Generator) -> Indices:
    """SYNAuG's partners: a real view for each generated one and the reverse. With one kind only, each view itself."""
    real = np.flatnonzero(~generated)
    made = np.flatnonzero(generated)
    if not len(real) or not len(made):
        return np.arange(len(generated))
    return np.where(generated, rng.choice(real, len(generated)), rng.choice(made, len(generated)))


def contributions(
    counts: Tensor, decay: float = 0.25, low: float = 0.6, high: float = 0.001, shift: float | None = None
) -> Tensor:
    """LMR (Perrett et al. 2023): how much of a class's feature is rebuilt from others; `low` for the rarest.

    Their demo shifts the counts by a constant, which can make the logarithm negative; their model, by the least count.
    """
    rarity = 1 / ((counts + (shift or counts.min().clamp(min=5))) * decay).log()
    return high + (low - high) * (rarity - rarity.min()) / (rarity.max() - rarity.min()).clamp(min=1e-12)


def reconstruct(features: Tensor, shares: Tensor, donors: Tensor, clips: Tensor, eps: float = 1e-5) -> Tensor:
    """Rebuilds each feature from the similar views of other clips among the `donors`."""
    plain = F.layer_norm(features, features.shape[1:], eps=eps)
    allowed = donors[None] & (clips[:, None] != clips[None])
    weights = (plain @ plain.detach().T / features.shape[1]).masked_fill(~allowed, -1e9).softmax(1)
    return features.lerp(weights @ features.detach(), (shares * allowed.any(1))[:, None])


def mixup(features: Tensor, targets: Tensor, alpha: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    size = len(features)
    return blend(features, targets, rng.permutation(size), rng.beta(alpha, alpha, size))


def synaug(features: Tensor, targets: Tensor, generated: np.ndarray, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    own = rng.uniform(0.5, 1, len(features))  # Mostly itself, or the scarcer kind would make up half of the batch.
    return blend(features, targets, across(generated, rng), own)


def lmr(
    features: Tensor, targets: Tensor, labels: Tensor, clips: Tensor, counts: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Reconstructs the rare classes' features, and then mixes half of the views with another."""
    size = len(features)
    features = reconstruct(features, contributions(counts)[labels], counts[labels] > LMR_FEW_SHOT, clips)
    own = np.where(rng.random(size) < 0.5, rng.random(size), 1.0)
    return blend(features, targets, rng.integers(size, size=size), own)
