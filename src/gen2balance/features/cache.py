"""Stores a share of the trunk's tokens for a few views of each clip, as int8."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from gen2balance.config import Cache
from gen2balance.errors import PassingError
from gen2balance.features.backbones import BackboneConfig
from gen2balance.features.layout import Example, view_bytes
from gen2balance.features.packs import VIEWS_PER_PACK, Packs, view_name
from gen2balance.features.token_sampler import TokenBatch, TokenSampler
from gen2balance.hardware import prefetch_map
from gen2balance.names import seed_of

MENDINGS = 4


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
        self.packs = Packs(folder)
        self.config = config
        self.settings = settings
        self.kept = config.share(settings.tokens)
        self.size = view_bytes(config, settings)
        self._open_token_sampler = open_token_sampler
        self._token_sampler: list[TokenSampler] = []
        self._opening = threading.Lock()
        self._mending = threading.Lock()
        self._wanted: dict[Example, None] = {}

    def _make(self, example: Example, views: Sequence[int]) -> dict[str, bytes]:
        with self._opening:
            self._token_sampler = self._token_sampler or [self._open_token_sampler()]
        rngs = [view_rng(example.uid, view) for view in views]
        rows = pack(*self._token_sampler[0].views(example.path, rngs, self.kept, plain=self.settings.plain_views))
        return {view_name(example.uid, view): row.tobytes() for view, row in zip(views, rows, strict=True)}

    def build(self, examples: Sequence[Example]) -> None:
        """Makes the views that are missing. A kill loses at most one pack's worth, and any other fault none."""
        self._wanted |= dict.fromkeys(examples)
        self.packs.refresh()
        lacking = {clip: views for clip in examples if (views := self.packs.missing(clip.uid, clip.views))}
        made = prefetch_map(lambda clip: self._make(clip, lacking[clip]), lacking)
        unsaved: dict[str, bytes] = {}
        try:
            for rows in tqdm(made, "Caching views", len(lacking), delay=2, unit="clip"):
                unsaved |= rows
                if len(unsaved) >= VIEWS_PER_PACK:
                    self.packs.add(unsaved)
                    unsaved = {}
        finally:
            if unsaved:
                self.packs.add(unsaved)

    def read(self, example: Example, view: int, into: np.ndarray) -> None:
        """If the view's pack was deleted or damaged, all that was built and is now missing is made again."""
        name = view_name(example.uid, view)
        if self.packs.read(name, into.data):
            return
        with self._mending:
            for _ in range(MENDINGS):
                if self.packs.read(name, into.data):
                    return
                self.packs.discard(name)
                self.build([*self._wanted, example])
        raise PassingError(f"Views that are written to {self.packs.folder} do not read back. Check that disk.")
