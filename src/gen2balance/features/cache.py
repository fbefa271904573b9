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
from gen2balance.features.viewer import Viewer
from gen2balance.files import replace, seed_of


def pack(tokens: Tensor, kept: int, rng: np.random.Generator) -> bytes:
    """Keeps a random `kept` of each group's (groups, tokens, width), in random order.

    A few channels are 40 times the size of the rest, so each channel has its own centre and scale.
    """
    positions = np.stack([rng.permutation(tokens.shape[1])[:kept] for _ in tokens])
    chosen = tokens.take_along_dim(torch.from_numpy(positions)[..., None].to(tokens.device), dim=1).float()
    low, high = chosen.flatten(0, 1).aminmax(dim=0)
    centre, scale = (high + low) / 2, ((high - low) / 254).clamp(min=1e-12)
    values = ((chosen - centre) / scale).round().clamp(-127, 127).to(torch.int8)
    parts = [centre.cpu().numpy(), scale.cpu().numpy(), positions.astype(np.int32), values.cpu().numpy()]
    return b"".join(part.tobytes() for part in parts)


def unpack(rows: Tensor, shape: Shape, kept: int, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Packed views (views, bytes) to the tokens and positions at `chosen` (views, groups, n)."""
    views, width, count = len(rows), shape.width, shape.groups * kept
    centre, scale, positions, values = rows.split([4 * width, 4 * width, 4 * count, count * width], dim=1)
    centre, scale = (part.contiguous().view(torch.float32)[:, None, None] for part in (centre, scale))
    view, group = (torch.arange(n, device=rows.device) for n in (views, shape.groups))
    index = view[:, None, None], group[:, None], chosen
    values = values.view(torch.int8).unflatten(1, (shape.groups, kept, width))[index]
    positions = positions.contiguous().view(torch.int32).view(views, shape.groups, kept)[index]
    return torch.addcmul(centre, values.float(), scale), positions.long()


class TokenCache:
    def __init__(self, folder: Path, shape: Shape, settings: Cache, open_viewer: Callable[[], Viewer]) -> None:
        """The trunk is loaded only if a view turns out to be missing."""
        self.layout, self.shape, self.settings = Layout(folder), shape, settings
        self.kept, self.size = shape.share(settings.stored_tokens), view_bytes(shape, settings)
        self._open_viewer, self._viewer, self._opening = open_viewer, list[Viewer](), threading.Lock()

    def _make(self, example: Example, views: Sequence[int]) -> list[bytes]:
        with self._opening:
            self._viewer = self._viewer or [self._open_viewer()]
        rngs = [np.random.default_rng(seed_of(example.uid, view)) for view in views]
        tokens = self._viewer[0].training_views(example.path, rngs)
        packed = [pack(one, self.kept, rng) for one, rng in zip(tokens, rngs, strict=True)]
        for view, data in zip(views, packed, strict=True):
            replace(Path(self.layout.path(example.uid, view)), data + zlib.crc32(data).to_bytes(CHECKSUM_BYTES))
        return packed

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
        into[:] = np.frombuffer(self._make(example, [view])[0], np.uint8)
