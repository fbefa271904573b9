"""An encoder, with a cache on disk of the vectors that it has given."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from gen2balance.features.layout import Example
from gen2balance.files import replace
from gen2balance.hardware import prefetch_map
from gen2balance.names import phrase
from gen2balance.scoring.measures import Vectors

if TYPE_CHECKING:
    from gen2balance.scoring.encoders import Encoder


class Embeddings:
    """The folder must be named after the encoder's key, since a clip's file there is named after the clip alone."""

    def __init__(self, open_encoder: Callable[[], "Encoder"], folder: Path) -> None:
        self._open_encoder = open_encoder
        self.folder = folder

    @cached_property
    def encoder(self) -> "Encoder":
        return self._open_encoder()

    def clips(self, examples: Sequence[Example]) -> Vectors:
        encoder = self.encoder

        def embed(example: Example) -> Vectors:
            path = self.folder / example.uid[:2] / f"{example.uid}.npy"
            with suppress(OSError, ValueError, EOFError):
                return np.load(path)
            vector = encoder.clip(example.path)
            saved = io.BytesIO()
            np.save(saved, vector)
            replace(path, saved.getvalue())
            return vector

        return np.stack(list(tqdm(prefetch_map(embed, examples), "Embedding", len(examples), delay=2, unit="clip")))

    def class_names(self, classes: Sequence[str]) -> Vectors:
        return self.encoder.texts([phrase(name) for name in classes])
