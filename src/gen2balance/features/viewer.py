"""From a video file to the trunk's tokens: random views for training, and the fixed ones for scoring."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gen2balance import device, video
from gen2balance.config import Settings
from gen2balance.features import frames
from gen2balance.features.augment import augment
from gen2balance.features.vit import Trunk, path_scales

LARGEST_SIDE = 480 / 224
"""Frames are first reduced to this many crop sizes, which leaves the paper's real and generated clips as they are."""
TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 65536}


def autocast(precision: str, where: torch.device) -> AbstractContextManager[Any]:
    return torch.autocast(where.type, torch.bfloat16, enabled=device.uses_bf16(precision, where))


class Viewer:
    """Safe to call from several threads."""

    def __init__(self, trunk: Trunk, settings: Settings, where: torch.device) -> None:
        self.trunk, self.shape, self.settings, self.where = trunk.to(where), trunk.shape, settings, where
        self.at_once = max(1, TOKENS_AT_ONCE[where.type] // (self.shape.groups * self.shape.tokens))
        if device.uses_bf16(settings.train.precision, where):
            for layer in trunk.modules():
                if isinstance(layer, nn.Linear):
                    layer.bfloat16()
        self._mean, self._std = (
            255 * torch.tensor(v, device=where)[:, None, None] for v in (self.shape.mean, self.shape.std)
        )

    def normalise(self, pixels: Tensor) -> Tensor:
        return (pixels - self._mean) / self._std

    def _open(self, path: str) -> tuple[video.VideoFile, frames.Indices]:
        file = video.scan(path)
        return file, frames.timeline(file.times, self.settings.video)

    def _windows(self, file: video.VideoFile, wanted: Sequence[frames.Indices]) -> Iterator[Tensor]:
        """Decodes the clip once for all its views."""
        distinct = np.unique(wanted)
        decoded = file.read(distinct, self.settings.video.reader, round(self.shape.size * LARGEST_SIDE))
        pixels = torch.from_numpy(decoded).to(self.where).permute(0, 3, 1, 2)
        return (pixels[torch.from_numpy(distinct.searchsorted(indices))].contiguous() for indices in wanted)

    @torch.no_grad()
    def tokens(self, views: Sequence[Tensor], scales: Tensor | None = None) -> Tensor:
        step, parts = self.at_once, []
        with autocast(self.settings.train.precision, self.where):
            for start in range(0, len(views), step):
                some = None if scales is None else scales[:, start : start + step].to(self.where)
                parts.append(self.trunk(torch.stack(list(views[start : start + step])), some))
        return torch.cat(parts)

    def training_views(self, path: str, rngs: Sequence[np.random.Generator], *, same_frames: bool = False) -> Tensor:
        """One view for each generator, which alone decides it."""
        settings, shape, (file, line) = self.settings, self.shape, self._open(path)
        wanted = [line[frames.training_frames(len(line), shape.frames, settings.video.stride, rng)] for rng in rngs]
        windows = self._windows(file, wanted[:1] * len(rngs) if same_frames else wanted)
        views = [
            augment(w, shape.size, settings.augment, rng, self.normalise) for w, rng in zip(windows, rngs, strict=True)
        ]
        scales = [scale for rng in rngs if (scale := path_scales(rng, 1, shape, settings.train.drop_path)) is not None]
        return self.tokens(views, torch.cat(scales, dim=1) if scales else None)

    def scoring_views(self, path: str) -> Tensor:
        """Windows in time, by crops along the longer side."""
        counts, size, (file, line) = self.settings.evaluation, self.shape.size, self._open(path)
        wanted = frames.scoring_frames(len(line), self.shape.frames, self.settings.video.stride, counts.temporal_views)
        views = []
        for window in self._windows(file, [line[indices] for indices in wanted]):
            scaled = [max(size, round(n * size / min(window.shape[-2:]))) for n in window.shape[-2:]]
            whole = self.normalise(F.interpolate(window.float(), scaled, mode="bilinear"))
            longer = -1 if scaled[1] >= scaled[0] else -2
            views += [
                whole.narrow(longer, start, size) for start in frames.starts(max(scaled) - size, counts.spatial_views)
            ]
        return self.tokens(views)
