"""Stores a share of the trunk's tokens for a few augmented views of each clip, as int8."""

import os
import threading
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from gen2balance.config import Cache
from gen2balance.device import ahead
from gen2balance.errors import note
from gen2balance.features.layout import CHECKSUM_BYTES, Example, Layout, view_bytes
from gen2balance.features.shape import Shape
from gen2balance.features.thinning import Thinner, Views
from gen2balance.files import replace, seed_of


def view_rng(uid: str, view: int) -> np.random.Generator:
    return np.random.default_rng(seed_of(uid, view))


def pack(tokens: Tensor, positions: Tensor, correction: Tensor) -> np.ndarray:
    """Thinned views to (views, bytes).

    A few channels are 40 times the size of the rest, so each channel of a view has its own centre and scale.
    """
    low, high = (tokens := tokens.flatten(1, 2)).aminmax(dim=1, keepdim=True)
    centre, scale = (high + low) / 2, ((high - low) / 254).clamp(min=1e-12)
    values = ((tokens - centre) / scale).round().clamp(-127, 127).to(torch.int8)
    parts = centre, scale, correction, positions.int(), values
    return torch.cat([part.flatten(1).view(torch.uint8) for part in parts], dim=1).cpu().numpy()


def unpack(rows: Tensor, shape: Shape, kept: int) -> Views:
    width, count, grouped = shape.width, shape.groups * kept, (len(rows), shape.groups, kept)
    floats, positions, values = rows.split([12 * width, 4 * count, count * width], dim=1)
    centre, scale, correction = floats.flatten().view(torch.float32).view(-1, 3, width).unbind(1)
    tokens = values.view(torch.int8).unflatten(1, (count, width)).float().mul_(scale[:, None]).add_(centre[:, None])
    return Views(tokens.view(*grouped, width), positions.flatten().view(torch.int32).view(grouped).long(), correction)


class TokenCache:
    def __init__(self, folder: Path, shape: Shape, settings: Cache, open_thinner: Callable[[], Thinner]) -> None:
        """The backbone is loaded only if a view turns out to be missing."""
        self.layout, self.shape, self.settings = Layout(folder), shape, settings
        self.kept, self.size = shape.share(settings.tokens), view_bytes(shape, settings)
        self._open_thinner, self._thinner, self._opening = open_thinner, list[Thinner](), threading.Lock()

    def _make(self, example: Example, views: Sequence[int]) -> np.ndarray:
        with self._opening:
            self._thinner = self._thinner or [self._open_thinner()]
        rows = pack(*self._thinner[0].views(example.path, [view_rng(example.uid, view) for view in views], self.kept))
        for view, row in zip(views, rows, strict=True):
            data = row.tobytes()
            replace(Path(self.layout.path(example.uid, view)), data + zlib.crc32(data).to_bytes(CHECKSUM_BYTES))
        return rows

    def build(self, examples: Sequence[Example]) -> None:
        def complete(example: Example) -> None:
            if views := [v for v in range(example.views) if not os.path.exists(self.layout.path(example.uid, v))]:
                self._make(example, views)

        for _ in tqdm(ahead(complete, examples), "Caching views", len(examples), delay=2, unit="clip"):
            pass

    def read(self, example: Example, view: int, into: np.ndarray) -> None:
        """A view that was deleted or damaged is made again."""
        path = self.layout.path(example.uid, view)
        try:
            with open(path, "rb", buffering=0) as file:
                if file.readinto(into.data) == self.size and file.read() == zlib.crc32(into.data).to_bytes(
                    CHECKSUM_BYTES
                ):
                    return
            note(f"The cached view {path} is damaged, and is being made again.")
        except FileNotFoundError:
            pass
        into[:] = self._make(example, [view])[0]
