"""A small, approximate decoder of Wan 2.1's latents, and the test that it must pass before it is used.

It reads the weights of TAEHV's `taew2_1` (github.com/madebyollin/taehv, MIT).
"""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file

INPUT = 1
OUTPUT = 22
STAGES = {3: 1, 9: 2, 15: 2}
"""The number of each stage's first layer in the file, and the frames that the stage makes of each one."""
BLOCKS = 3
WIDTHS = (256, 128, 64, 64)
LEAD_IN = 3
"""The first latent stands for one frame and every other for four, so this many frames are dropped."""
FRAMES_AT_ONCE = 4
"""At full resolution, where a whole clip's activations would take 5 GB."""
MIN_PSNR = 24.0
MAX_RELATIVE_ERROR = 0.5
POOLING = 4


def shapes(widths: tuple[int, int, int, int] = WIDTHS) -> dict[str, tuple[int, ...]]:
    """Of the decoder's tensors, by key."""
    found: dict[str, tuple[int, ...]] = {
        f"{INPUT}.weight": (widths[0], 16, 3, 3),
        f"{INPUT}.bias": (widths[0],),
        f"{OUTPUT}.weight": (3, widths[-1], 3, 3),
        f"{OUTPUT}.bias": (3,),
    }
    for (first, growth), width, next_width in zip(STAGES.items(), widths, widths[1:], strict=False):
        for block in range(first, first + BLOCKS):
            for layer, inputs in ((0, 2 * width), (2, width), (4, width)):
                found[f"{block}.conv.{layer}.weight"] = (width, inputs, 3, 3)
                found[f"{block}.conv.{layer}.bias"] = (width,)
        found[f"{first + 4}.conv.weight"] = (growth * width, width, 1, 1)
        found[f"{first + 5}.weight"] = (next_width, width, 3, 3)
    return {f"decoder.{key}": shape for key, shape in found.items()}


class TinyDecoder:
    """2D convolutions in which each frame also sees the one before. Raises ValueError for a file of another layout."""

    def __init__(self, file: Path, device: torch.device) -> None:
        saved = {
            key: value for key, value in load_file(file, backend="pread").items() if not key.startswith("encoder.")
        }
        if odd := sorted(saved.keys() ^ shapes().keys()):
            raise ValueError(f"its keys are not taew2_1's, for example {odd[0]}")
        self.dtype = torch.float16 if device.type == "cuda" else torch.float32
        self.weights = {key.removeprefix("decoder."): value.to(device, self.dtype) for key, value in saved.items()}

    def _conv(self, layer: int | str, frames: torch.Tensor) -> torch.Tensor:
        frames = frames.contiguous(memory_format=torch.channels_last)
        return F.conv2d(frames, self.weights[f"{layer}.weight"], self.weights.get(f"{layer}.bias"), padding=1)

    def _blocks(self, first: int, frames: torch.Tensor) -> torch.Tensor:
        for block in range(first, first + BLOCKS):
            previous = torch.cat([torch.zeros_like(frames[:1]), frames[:-1]])
            hidden = self._conv(f"{block}.conv.0", torch.cat([frames, previous], dim=1)).relu_()
            hidden = self._conv(f"{block}.conv.2", hidden).relu_()
            frames = (frames + self._conv(f"{block}.conv.4", hidden)).relu_()
        return frames

    def _enlarge(self, first: int, frames: torch.Tensor) -> torch.Tensor:
        """In time, and then in space. TAEHV has these the other way round, which gives the same for more work."""
        _, channels, height, width = frames.shape
        growing = self.weights[f"{first + 4}.conv.weight"][-STAGES[first] * channels :]  # A file may hold more rows.
        frames = F.conv2d(frames, growing).reshape(-1, channels, height, width)
        frames = frames.contiguous(memory_format=torch.channels_last)
        return self._conv(first + 5, F.interpolate(frames, scale_factor=2))

    def __call__(self, latents: torch.Tensor) -> torch.Tensor:
        """From (16, T, H, W), scaled as the transformer has them, to (4T - 3, 3, 8H, 8W) in [0, 1]."""
        frames = self._conv(INPUT, 3 * torch.tanh(latents.transpose(0, 1).to(self.dtype) / 3)).relu_()
        *earlier, last = STAGES
        for first in earlier:
            frames = self._enlarge(first, self._blocks(first, frames))
        chunks = self._blocks(last, frames).split(FRAMES_AT_ONCE)
        pictures = [self._conv(OUTPUT, self._enlarge(last, chunk).relu_()) for chunk in chunks]
        return torch.cat(pictures)[LEAD_IN:].clamp_(0, 1)


def compare(frames: torch.Tensor, reference: torch.Tensor) -> float:
    """The worst frame's PSNR in dB, of clips shaped (T, 3, H, W) in [0, 1]. Raises ValueError if they disagree.

    Both are shrunk first, since a sound decoder may invent other fine texture. The error must also be small beside the
    clip's own contrast, or a flat picture would pass for a dim clip.
    """
    if frames.shape != reference.shape:
        raise ValueError(f"it gave frames shaped {tuple(frames.shape)}, not {tuple(reference.shape)}")
    frames = F.avg_pool2d(frames.float(), POOLING)
    reference = F.avg_pool2d(reference.float(), POOLING)
    errors = (frames - reference).square().mean(dim=(1, 2, 3))
    if not errors.isfinite().all():
        raise ValueError("the frames are not finite")
    psnr = -10 * math.log10(max(float(errors.max()), 1e-10))
    if psnr < MIN_PSNR:
        raise ValueError(f"a frame has a PSNR of {psnr:.1f} dB against the model's own decoder, under {MIN_PSNR:g}")
    if errors.mean() >= MAX_RELATIVE_ERROR**2 * reference.var(dim=(0, 2, 3)).mean():
        raise ValueError("its error is large beside the clip's contrast")
    return psnr
