"""Stands a few of a view's tokens in for all of them, so that a training step costs a fraction and learns the same."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gen2balance.features.viewer import Viewer, autocast
from gen2balance.features.vit import Top


class Views(NamedTuple):
    tokens: Tensor
    """(views, groups, n, width)"""
    positions: Tensor | None = None
    """(views, groups, n), if the tokens are a subset."""
    correction: Tensor | None = None
    """(views, width), to add to the features of a subset."""

    def features(self, top: Top, scales: Tensor | None = None) -> Tensor:
        features = top.features(self.tokens, self.positions, scales)
        return features if self.correction is None else features + self.correction


@torch.no_grad()
def thin(tokens: Tensor, positions: Tensor, pretrained: Top) -> tuple[Tensor, Tensor]:
    """The tokens at `positions`, shifted to the mean of all their group's, and their correction.

    The shift gives the block nearly the gradient that all tokens would. The correction is a control variate: what
    the subset still misses of the whole view's features under the pre-trained block.
    """
    chosen = tokens.take_along_dim(positions[..., None], dim=2)
    chosen += tokens.mean(2, keepdim=True) - chosen.mean(2, keepdim=True)
    return chosen, pretrained.features(tokens) - pretrained.features(chosen, positions)


class Thinner:
    """Safe to call from several threads."""

    def __init__(self, viewer: Viewer, pretrained: Top) -> None:
        self.viewer, self.pretrained = viewer, pretrained.to(viewer.where)

    def views(self, path: str, rngs: Sequence[np.random.Generator], kept: int) -> tuple[Tensor, Tensor, Tensor]:
        """As `Views`: one for each generator, which alone decides it, with a random `kept` of each group's tokens."""
        viewer, shape = self.viewer, self.viewer.shape
        whole = viewer.training_views(path, rngs)
        drawn = np.array([[rng.permutation(shape.tokens)[:kept] for _ in range(shape.groups)] for rng in rngs])
        positions = torch.from_numpy(drawn).to(viewer.where)
        parts = zip(whole.split(viewer.at_once), positions.split(viewer.at_once), strict=True)
        with autocast(viewer.settings.train.precision, viewer.where):
            tokens, corrections = zip(*(thin(*part, self.pretrained) for part in parts), strict=True)
        return torch.cat(tokens), positions, torch.cat(corrections)
