"""Class probabilities for a video. Tables and `gen2balance predict` share this code, so they agree."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gen2balance.features.extractor import FeatureExtractor, autocast
from gen2balance.features.vit import Top


@dataclass(frozen=True)
class AdjustedClassifier:
    """A trained top, and any correction for the training set's prior."""

    top: Top
    counts: Sequence[int]
    adjust: str = "none"
    tau: float = 1.0


def adjusted(logits: Tensor, counts: Sequence[int], adjust: str, tau: float) -> Tensor:
    """Additive is Menon et al. 2021, z - tau log(prior); multiplicative is z / prior^tau."""
    if adjust == "none":
        return logits
    prior = logits.new_tensor(counts) / sum(counts)
    return logits - tau * prior.log() if adjust == "additive" else logits * prior**-tau


@torch.no_grad()
def probabilities(extractor: FeatureExtractor, classifiers: Sequence[AdjustedClassifier], path: str) -> Tensor:
    """(classifiers, classes): the mean softmax over the views. The trunk runs once, and each distinct top once."""
    tokens = extractor.scoring_views(path)
    with autocast(extractor.settings.train.precision, extractor.device):
        tops = {classifier.top for classifier in classifiers}
        logits = {top: torch.cat([top(views) for views in tokens.split(extractor.at_once)]) for top in tops}
    return torch.stack(
        [adjusted(logits[j.top], j.counts, j.adjust, j.tau).softmax(1).mean(0) for j in classifiers]
    ).cpu()
