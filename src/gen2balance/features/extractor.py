"""From a video file to the trunk's tokens: random views for training, and the fixed ones for scoring."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gen2balance import hardware, video
from gen2balance.config import Evaluation, Settings
from gen2balance.features import frames
from gen2balance.features.augment import augment, plain_view
from gen2balance.features.vit import Trunk, drop_path_mask

LARGEST_SIDE = 480 / 224
"""Frames are first reduced to this many crop sizes, which leaves the paper's real and generated clips as they are."""
TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 65536}


def autocast(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=hardware.uses_bf16(precision, device))


class FeatureExtractor:
    """Decodes views of a video and runs the frozen trunk over them. Safe to call from several threads.

    A view is a few frames, cropped to the backbone's size. Its tokens are (groups, tokens, width).
    """

    def __init__(self, trunk: Trunk, settings: Settings, device: torch.device) -> None:
        self.trunk = trunk.to(device)
        self.config = trunk.config
        self.settings = settings
        self.device = device
        self.at_once = max(1, TOKENS_AT_ONCE[device.type] // (self.config.groups * self.config.tokens))
        if hardware.uses_bf16(settings.train.precision, device):
            for layer in trunk.modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()
        self._mean, self._std = (
            255 * torch.tensor(v, device=device)[:, None, None] for v in (self.config.mean, self.config.std)
        )

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self._mean) / self._std

    def _open(self, path: str) -> tuple[video.VideoFile, frames.Indices]:
        file = video.scan(path)
        return file, frames.timeline(file.times, self.settings.video, self.config.frames)

    def _windows(self, file: video.VideoFile, wanted: Sequence[frames.Indices]) -> Iterator[Tensor]:
        """Decodes the clip once for all its views."""
        distinct = np.unique(wanted)
        decoded = file.read(distinct, self.settings.video.reader, round(self.config.size * LARGEST_SIDE))
        pixels = torch.from_numpy(decoded).to(self.device).permute(0, 3, 1, 2)
        return (pixels[torch.from_numpy(distinct.searchsorted(indices))].contiguous() for indices in wanted)

    @torch.no_grad()
    def tokens(self, views: Sequence[Tensor], drop_path: Tensor | None = None) -> Tensor:
        step = self.at_once
        parts = []
        with autocast(self.settings.train.precision, self.device):
            for start in range(0, len(views), step):
                some = None if drop_path is None else drop_path[:, start : start + step].to(self.device)
                parts.append(self.trunk(torch.stack(list(views[start : start + step])), some))
        return torch.cat(parts)

    def training_views(
        self, path: str, rngs: Sequence[np.random.Generator], *, repeats: int = 1, plain: bool = False
    ) -> Tensor:
        """One view for each generator. Each run of `repeats` views shows the frames that its first generator chose.

        `plain` views are only cropped and flipped, and the trunk drops no path for them.
        """
        settings = self.settings
        config = self.config
        file, timeline = self._open(path)
        wanted = [
            timeline[frames.training_frames(len(timeline), config.frames, settings.video.stride, rng)] for rng in rngs
        ]
        windows = self._windows(file, [wanted[n - n % repeats] for n in range(len(rngs))])
        crop = plain_view if plain else augment
        views = [
            crop(w, config.size, settings.augment, rng, self.normalise) for w, rng in zip(windows, rngs, strict=True)
        ]
        drawn = [drop_path_mask(rng, 1, config, 0 if plain else settings.train.drop_path) for rng in rngs]
        masks = [mask for mask in drawn if mask is not None]
        return self.tokens(views, torch.cat(masks, dim=1) if masks else None)

    def scoring_views(self, path: str, counts: Evaluation | None = None) -> Tensor:
        """Windows in time, by crops along the longer side. By default there are as many as the settings say."""
        counts = counts or self.settings.evaluation
        size = self.config.size
        file, timeline = self._open(path)
        wanted = frames.scoring_frames(
            len(timeline), self.config.frames, self.settings.video.stride, counts.temporal_views
        )
        views = []
        for window in self._windows(file, [timeline[indices] for indices in wanted]):
            scaled = [max(size, round(n * size / min(window.shape[-2:]))) for n in window.shape[-2:]]
            whole = self.normalise(F.interpolate(window.float(), scaled, mode="bilinear"))
            longer = -1 if scaled[1] >= scaled[0] else -2
            views += [
                whole.narrow(longer, start, size) for start in frames.starts(max(scaled) - size, counts.spatial_views)
            ]
        return self.tokens(views)
