"""The paper's augmentation, on whichever device holds the frames. Every frame of a view is changed alike."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gen2balance.config import Augment
from gen2balance.video import middle_square

Operation = Callable[[Tensor, float, float], Tensor]
SMALLEST_PLAIN_SIDE = 0.85
"""As a share of the frame's short side."""


def _operations() -> list[Operation]:
    """RandAugment's fifteen, each taking uint8 frames, a strength in [0, 1], and that strength with a random sign."""
    from torchvision.transforms.v2 import functional as T

    def warp(
        x: Tensor, angle: float = 0, shift: tuple[float, float] = (0, 0), shear: tuple[float, float] = (0, 0)
    ) -> Tensor:
        pixels = [shift[0] * x.shape[-1], shift[1] * x.shape[-2]]
        degrees = [math.degrees(math.atan(slope)) for slope in shear]
        # As one picture with many channels, so that all frames share one sampling grid.
        moved = T.affine(x.flatten(0, 1).float() - 128, angle, pixels, 1.0, degrees, T.InterpolationMode.BILINEAR)
        return moved.add_(128.5).byte().view_as(x)

    return [
        lambda x, m, s: T.autocontrast(x),
        lambda x, m, s: T.equalize(x),
        lambda x, m, s: T.invert(x),
        lambda x, m, s: T.posterize(x, max(1, 4 - int(4 * m))),
        lambda x, m, s: T.solarize(x, min(255, 256 - int(256 * m))),
        lambda x, m, s: torch.where(x < 128, x + int(110 * m), x),
        lambda x, m, s: T.adjust_saturation(x, 1 + 0.9 * s),
        lambda x, m, s: T.adjust_contrast(x, 1 + 0.9 * s),
        lambda x, m, s: T.adjust_brightness(x, 1 + 0.9 * s),
        lambda x, m, s: T.adjust_sharpness(x, 1 + 0.9 * s),
        lambda x, m, s: warp(x, angle=30 * s),
        lambda x, m, s: warp(x, shear=(0.3 * s, 0)),
        lambda x, m, s: warp(x, shear=(0, 0.3 * s)),
        lambda x, m, s: warp(x, shift=(0.45 * s, 0)),
        lambda x, m, s: warp(x, shift=(0, 0.45 * s)),
    ]


def _box(
    rng: np.random.Generator, height: int, width: int, area: tuple[float, float], aspect: float
) -> tuple[slice, slice] | None:
    for _ in range(10):
        pixels = rng.uniform(*area) * height * width
        ratio = aspect ** rng.uniform(-1, 1)
        h = round(math.sqrt(pixels / ratio))
        w = round(math.sqrt(pixels * ratio))
        if 0 < h <= height and 0 < w <= width:
            top = rng.integers(height - h + 1)
            left = rng.integers(width - w + 1)
            return slice(top, top + h), slice(left, left + w)
    return None


def _finished(crop: Tensor, size: int, is_flipped: bool, normalise: Callable[[Tensor], Tensor]) -> Tensor:
    view = normalise(F.interpolate(crop.float(), (size, size), mode="bilinear"))
    return view.flip(-1) if is_flipped else view


def plain_view(
    frames: Tensor, size: int, settings: Augment, rng: np.random.Generator, normalise: Callable[[Tensor], Tensor]
) -> Tensor:
    """Like `augment`, but only a square that is nearly as large as a test view's, perhaps flipped.

    A few strongly augmented views are a poor sample of a clip, and training on them again and again learns their luck.
    """
    height, width = frames.shape[-2:]
    side = round(min(height, width) * rng.uniform(SMALLEST_PLAIN_SIDE, 1))
    top = rng.integers(height - side + 1)
    left = rng.integers(width - side + 1)
    return _finished(frames[..., top : top + side, left : left + side], size, rng.random() < settings.flip, normalise)


def augment(
    frames: Tensor, size: int, settings: Augment, rng: np.random.Generator, normalise: Callable[[Tensor], Tensor]
) -> Tensor:
    """uint8 (frames, 3, height, width) to a normalised (frames, 3, size, size)."""
    for _ in range(settings.operations):
        number = rng.integers(15)
        strength = float(np.clip(rng.normal(settings.magnitude, 0.5), 0, 10)) / 10
        if rng.random() < 0.5:
            frames = _operations()[number](frames, strength, strength * float(rng.choice((-1, 1))))
    height, width = frames.shape[-2:]
    rows, columns = _box(rng, height, width, (settings.min_area, 1), 4 / 3) or middle_square(height, width)
    view = _finished(frames[..., rows, columns], size, rng.random() < settings.flip, normalise)
    if rng.random() < settings.erase and (box := _box(rng, size, size, (0.02, 1 / 3), 1 / 0.3)):
        patch = view[..., box[0], box[1]]
        patch.copy_(torch.from_numpy(rng.standard_normal(patch.shape, dtype=np.float32)))
    return view
