"""From decoded frames to a network's input. These steps are in torch, so that an ONNX model holds them too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from PIL.Image import Resampling
from torch import Tensor

from gen2balance import video


@dataclass(frozen=True)
class Preprocess:
    """Takes uint8 (frames, height, width, 3), and gives normalised (frames, 3, size, size)."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]
    resize: int | None = None
    """The side that frames are resized to before their middle is cut out. By default it is `size`."""
    squash: bool = False
    """Whether both sides get that length, and not only the shorter."""
    interpolation: str = "bilinear"

    @classmethod
    def of(cls, processor: Any) -> "Preprocess":
        """What a transformers image or video processor does."""
        short_side = processor.size.get("shortest_edge")
        resize = short_side or processor.size["height"]
        mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else ([0] * 3, [1] * 3)
        return cls(
            size=processor.crop_size["height"] if getattr(processor, "do_center_crop", None) else resize,
            mean=mean,
            std=std,
            resize=resize,
            squash=not short_side,
            interpolation="bicubic" if processor.resample == Resampling.BICUBIC else "bilinear",
        )

    def scaled_to(self, size: int | None) -> "Preprocess":
        """The same part of each frame, at another size."""
        return replace(self, size=size, resize=(self.resize or self.size) * size // self.size) if size else self

    def __call__(self, frames: Tensor) -> Tensor:
        pixels = self._square(frames.permute(0, 3, 1, 2) / 255)
        mean, std = (pixels.new_tensor(values)[:, None, None] for values in (self.mean, self.std))
        return (pixels - mean) / std

    def _square(self, pixels: Tensor) -> Tensor:
        side = self.resize or self.size
        height, width = pixels.shape[-2:]
        shape: list[Any] = [side, side]
        if not self.squash:
            shape = [torch.sym_max(side, side * height // width), torch.sym_max(side, side * width // height)]
        pixels = F.interpolate(pixels, shape, mode=self.interpolation, antialias=True).clamp(0, 1)
        kept = torch.arange(self.size, device=pixels.device)
        for axis, length in zip((2, 3), shape, strict=True):
            pixels = pixels.index_select(axis, kept + (length - self.size) // 2)
        return pixels


class MiddleSquare(Preprocess):
    """The largest square of each frame. All the measures of generated clips see this, whatever their model."""

    def _square(self, pixels: Tensor) -> Tensor:
        middle = pixels[..., *video.middle_square(*pixels.shape[-2:])]
        return F.interpolate(middle, self.size, mode="bilinear", antialias=True)
