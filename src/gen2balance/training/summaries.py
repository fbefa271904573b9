"""From each encoder's steps in time to one row of features for a clip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gen2balance.scoring.measures import Vectors, unit

TEXT_SCALE = 90.0
"""From cosines to logits, for all encoders and wordings together."""
DIRECTION_WEIGHT = {True: 0.5, False: 1.0}
"""By whether the encoder reads text. Those that do were trained mostly on what one frame shows."""
CHUNK = 4096


def pooling(steps: int) -> Vectors:
    """(2, steps): the mean over time, and the direction in which a clip changes. The reverse clip has the opposite."""
    direction = np.linspace(-1, 1, steps) if steps > 1 else np.zeros(1)
    return np.stack([np.ones(steps), direction]).astype(np.float32) / steps


def summarise(steps: Any, pool: Any) -> Any:
    """(clips, steps, width) to (clips, 2 * width), with the mean at unit length. It takes numpy or torch arrays."""
    both = pool @ steps
    length = (both[:, :1] ** 2).sum(-1)[..., None] ** 0.5
    return (both / (length + 1e-12)).reshape(len(both), -1)


@dataclass(frozen=True)
class Wording:
    """One way of putting the classes into words, as one encoder embeds it."""

    name: str
    columns: slice
    """Those of the encoder's mean, among a clip's features."""
    vectors: Vectors
    """(classes, width), at unit length."""
    weight: float
    """Of its cosines in the logits, until the folds say otherwise."""


@dataclass(frozen=True)
class Layout:
    """Where each encoder's summary lies among a clip's features."""

    widths: list[int]
    text_shares: list[float]

    @property
    def size(self) -> int:
        return 2 * sum(self.widths)

    def columns(self, encoder: int) -> tuple[slice, slice]:
        """Those of its mean, and those of its direction."""
        start = 2 * sum(self.widths[:encoder])
        width = self.widths[encoder]
        return slice(start, start + width), slice(start + width, start + 2 * width)

    def write(self, features: Vectors, encoder: int, steps: Vectors) -> None:
        mean, direction = self.columns(encoder)
        pool = pooling(steps.shape[1])
        for start in range(0, len(steps), CHUNK):
            part = slice(start, start + CHUNK)
            features[part, mean.start : direction.stop] = summarise(steps[part].astype(np.float32), pool)

    def scale(self, features: Vectors) -> Vectors:
        """A factor for each column. Columns then vary alike, and a clip lies at about 1 from the mean."""
        variance = features.var(0, dtype=np.float64)
        scale = np.zeros(self.size)
        for encoder, share in enumerate(self.text_shares):
            for columns, weight in zip(self.columns(encoder), (1, DIRECTION_WEIGHT[share > 0]), strict=True):
                own = variance[columns]
                if own.mean() > 1e-12:  # The floor is for columns that hardly vary among a few clips.
                    scale[columns] = weight / np.sqrt((own + 0.1 * own.mean()) * len(own))
        return (scale / max(1e-12, np.sqrt((variance * scale**2).sum()))).astype(np.float32)

    def wordings(self, texts: Sequence[Mapping[str, Vectors]], shares: Mapping[str, float]) -> list[Wording]:
        """`texts` has, for each encoder and wording, (classes, sentences, width)."""
        found = []
        for encoder, (own, text_share) in enumerate(zip(texts, self.text_shares, strict=True)):
            for name, vectors in own.items() if text_share else ():
                weight = TEXT_SCALE * shares[name] * text_share / sum(self.text_shares)
                found.append(Wording(name, self.columns(encoder)[0], unit(unit(vectors).mean(1)), weight))
        return found
