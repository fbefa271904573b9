"""Keeps a random share of each view's tokens, corrected so that training on them is nearly training on all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gen2balance.features.extractor import FeatureExtractor, autocast
from gen2balance.features.vit import Top


class TokenBatch(NamedTuple):
    """The trunk's output for some views: the input of the trained top."""

    tokens: Tensor
    """(views, groups, n, width)"""
    positions: Tensor | None = None
    """(views, groups, n), if the tokens are a subset."""
    correction: Tensor | None = None
    """(views, width), to add to the features of a subset."""

    def features(self, top: Top, drop_path: Tensor | None = None) -> Tensor:
        features = top.features(self.tokens, self.positions, drop_path)
        return features if self.correction is None else features + self.correction


@torch.no_grad()
def subsample(tokens: Tensor, positions: Tensor, pretrained: Top) -> tuple[Tensor, Tensor]:
    """The tokens at `positions`, shifted to the mean of all their group's, and their correction.

    The shift gives the block nearly the gradient that all tokens would. The correction is a control variate: what
    the subset still misses of the whole view's features under the pre-trained block.
    """
    chosen = tokens.take_along_dim(positions[..., None], dim=2)
    chosen += tokens.mean(2, keepdim=True) - chosen.mean(2, keepdim=True)
    return chosen, pretrained.features(tokens) - pretrained.features(chosen, positions)


class TokenSampler:
    """Makes the subsampled views that the token cache stores. Safe to call from several threads."""

    def __init__(self, extractor: FeatureExtractor, pretrained: Top) -> None:
        self.extractor = extractor
        self.pretrained = pretrained.to(extractor.device)

    def views(
        self, path: str, rngs: Sequence[np.random.Generator], kept: int, *, plain: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A view for each generator, which alone decides it, with a random `kept` of each group's tokens."""
        extractor = self.extractor
        config = self.extractor.config
        whole = extractor.training_views(path, rngs, plain=plain)
        drawn = np.array([[rng.permutation(config.tokens)[:kept] for _ in range(config.groups)] for rng in rngs])
        positions = torch.from_numpy(drawn).to(extractor.device)
        parts = zip(whole.split(extractor.at_once), positions.split(extractor.at_once), strict=True)
        with autocast(extractor.settings.train.precision, extractor.device):
            tokens, corrections = zip(*(subsample(*part, self.pretrained) for part in parts), strict=True)
        return torch.cat(tokens), positions, torch.cat(corrections)
