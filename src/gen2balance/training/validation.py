"""A model's accuracy on the validation clips while it trains. It changes no weight."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from statistics import fmean

import torch

from gen2balance.config import Evaluation
from gen2balance.data.per_class import accuracy_by_class
from gen2balance.features.extractor import FeatureExtractor, autocast
from gen2balance.features.layout import Example
from gen2balance.features.vit import Top
from gen2balance.hardware import prefetch_map

MAX_BYTES = 2 * 10**9
MIDDLE_VIEW = Evaluation(temporal_views=1, spatial_views=1)


def evenly_by_class(examples: Sequence[Example], count: int) -> list[Example]:
    """At most `count` clips, taken from each class in turn."""
    classes: dict[int, list[Example]] = {}
    for example in examples:
        classes.setdefault(example.label, []).append(example)
    return [example for example in chain(*zip_longest(*classes.values())) if example][:count]


class Validation:
    """Holds all the tokens of each clip's middle view, for as many clips as fit in `MAX_BYTES`."""

    def __init__(self, extractor: FeatureExtractor, examples: Sequence[Example]) -> None:
        config = extractor.config
        clips = evenly_by_class(examples, max(1, MAX_BYTES // (4 * config.groups * config.tokens * config.width)))
        self.device = extractor.device
        self.precision = extractor.settings.train.precision
        self.at_once = extractor.at_once
        self.labels = [str(clip.label) for clip in clips]
        self.tokens = torch.empty(len(clips), config.groups, config.tokens, config.width)
        for number, view in enumerate(
            prefetch_map(lambda clip: extractor.scoring_views(clip.path, MIDDLE_VIEW), clips)
        ):
            self.tokens[number] = view[0]

    @torch.no_grad()
    def __call__(self, top: Top) -> float:
        """In percent, averaged over the classes."""
        with autocast(self.precision, self.device):
            answers = torch.cat([top(part.to(self.device)).argmax(1) for part in self.tokens.split(self.at_once)])
        right = [str(answer) == label for answer, label in zip(answers.tolist(), self.labels, strict=True)]
        return fmean(accuracy_by_class(self.labels, right).values())
