"""Stores a share of the trunk's tokens for a few augmented views of each clip, as int8."""

import threading
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from gen2balance.config import Cache
from gen2balance.errors import note
from gen2balance.features.backbones import BackboneConfig
from gen2balance.features.layout import CHECKSUM_BYTES, Example, Layout, view_bytes
from gen2balance.features.token_sampler import TokenBatch, TokenSampler
from gen2balance.files import replace
from gen2balance.hardware import prefetch_map
from gen2balance.names import seed_of


def view_rng(uid: str, view: int) -> np.random.Generator:
    return np.random.default_rng(seed_of(uid, view))


def pack(tokens: Tensor, positions: Tensor, correction: Tensor) -> np.ndarray:
    """Subsampled views to (views, bytes).

    A few channels are 40 times the size of the rest, so each channel of a view has its own centre and scale.
    """
    tokens = tokens.flatten(1, 2)
    low, high = tokens.aminmax(dim=1, keepdim=True)
    centre = (high + low) / 2
    scale = ((high - low) / 254).clamp(min=1e-12)
    values = ((tokens - centre) / scale).round().clamp(-127, 127).to(torch.int8)
    parts = centre, scale, correction, positions.int(), values
    return torch.cat([part.flatten(1).view(torch.uint8) for part in parts], dim=1).cpu().numpy()


def unpack(rows: Tensor, config: BackboneConfig, kept: int) -> TokenBatch:
    width = config.width
    count = config.groups * kept
    grouped = (len(rows), config.groups, kept)
    floats, positions, values = rows.split([12 * width, 4 * count, count * width], dim=1)
    centre, scale, correction = floats.flatten().view(torch.float32).view(-1, 3, width).unbind(1)
    tokens = values.view(torch.int8).unflatten(1, (count, width)).float().mul_(scale[:, None]).add_(centre[:, None])
    return TokenBatch(
        tokens.view(*grouped, width), positions.flatten().view(torch.int32).view(grouped).long(), correction
    )


class TokenCache:
    """Subsampled views on disk. A view depends only on its clip and its number, and is made again if it is lost."""

    def __init__(
        self, folder: Path, config: BackboneConfig, settings: Cache, open_token_sampler: Callable[[], TokenSampler]
    ) -> None:
        """The backbone is loaded only if a view turns out to be missing."""
        self.layout = Layout(folder)
        self.config = config
        self.settings = settings
        self.kept = config.share(settings.tokens)
        self.size = view_bytes(config, settings)
        self._open_token_sampler = open_token_sampler
        self._token_sampler: list[TokenSampler] = []
        self._opening = threading.Lock()

    def _make(self, example: Example, views: Sequence[int]) -> np.ndarray:
        with self._opening:
            self._token_sampler = self._token_sampler or [self._open_token_sampler()]
        rows = pack(
            *self._token_sampler[0].views(example.path, [view_rng(example.uid, view) for view in views], self.kept)
        )
        for view, row in zip(views, rows, strict=True):
            data = row.tobytes()
            replace(Path(self.layout.path(example.uid, view)), data + zlib.crc32(data).to_bytes(CHECKSUM_BYTES))
        return rows

    def build(self, examples: Sequence[Example]) -> None:
        def complete(example: Example) -> None:
            if views := self.layout.missing(example):
                self._make(example, views)

        for _ in tqdm(prefetch_map(complete, examples), "Caching views", len(examples), delay=2, unit="clip"):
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
