"""Reads what a head is fitted on from the store of embeddings."""

from collections.abc import Sequence

import numpy as np

from gen2balance.features.layout import Example
from gen2balance.scoring.embeddings import Embeddings
from gen2balance.scoring.measures import Vectors
from gen2balance.training.probe import TrainingClips
from gen2balance.training.summaries import Layout, Wording
from gen2balance.training.wordings import Wordings


class StoredFeatures:
    """Several encoders' embeddings, side by side. Every clip and text that is asked for must have been embedded."""

    def __init__(self, stores: Sequence[Embeddings], text_shares: Sequence[float], any_clip: str) -> None:
        self.stores = stores
        self.shapes = [store.read([any_clip]).shape[1:] for store in stores]
        """The steps and the width of each encoder."""
        self.layout = Layout([width for _, width in self.shapes], list(text_shares))

    def steps(self, examples: Sequence[Example]) -> list[Vectors]:
        return [store.read([example.uid for example in examples]) for store in self.stores]

    def features(self, examples: Sequence[Example]) -> Vectors:
        features = np.empty((len(examples), self.layout.size), np.float32)
        for number, store in enumerate(self.stores if examples else ()):
            self.layout.write(features, number, store.read([example.uid for example in examples]))
        return features

    def wordings(self, wordings: Wordings) -> list[Wording]:
        texts = [
            {
                name: np.stack(np.split(store.texts(wordings.flat(name)), len(classes)))
                for name, classes in wordings.sentences.items()
            }
            for store in self.stores
        ]
        return self.layout.wordings(texts, wordings.shares)

    def training_clips(
        self, examples: Sequence[Example], sources: Sequence[str], weights: Sequence[float], classes: int
    ) -> TrainingClips:
        return TrainingClips(
            features=self.features(examples),
            labels=np.array([example.label for example in examples], np.int64),
            sources=np.unique(sources, return_inverse=True)[1],
            generated=np.array([example.generated for example in examples], bool),
            weights=np.array(weights, float),
            classes=classes,
        )
