"""The one interface of all encoders."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from gen2balance import hardware, video
from gen2balance.features.extractor import autocast
from gen2balance.scoring.measures import Vectors


class Encoder(nn.Module):
    """Turns a clip into a vector for each of a few steps in time. Safe to call from several threads.

    A subclass sets `frames`, and gives `forward` from uint8 (frames, height, width, 3) to (steps, width). One that also
    reads text gives `encode_text`.
    """

    frames = 8
    side = 512
    """Frames are reduced to at most this short side as they are decoded."""
    stored: type[np.floating] = np.float16
    reads_text = False

    def __init__(self, precision: str) -> None:
        super().__init__()
        self.precision = precision
        self.device = hardware.best_device()

    def encode_text(self, texts: list[str]) -> Tensor:
        raise NotImplementedError

    def ready(self) -> "Encoder":
        """Moves it to its device. In bf16, matrices are cast once and not in every call; sums stay in float32."""
        if hardware.uses_bf16(self.precision, self.device):
            for layer in self.modules():
                if isinstance(layer, nn.Linear | nn.MultiheadAttention):
                    layer.bfloat16()
                elif isinstance(layer, nn.Conv2d | nn.Conv3d):
                    layer.register_forward_hook(lambda _, __, patches: _as_tokens(patches))
        return self.to(self.device).eval()

    @torch.no_grad()
    def embed(self, frames: video.Frames) -> Vectors:
        with autocast(self.precision, self.device):
            steps = self(torch.from_numpy(frames).to(self.device))
        return steps.float().cpu().numpy().astype(self.stored)

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Vectors:
        """(texts, width), where the width is 0 if it does not read text."""
        if not self.reads_text:
            return np.zeros((len(texts), 0), np.float32)
        with autocast(self.precision, self.device):
            return self.encode_text(list(texts)).float().cpu().numpy()


def _as_tokens(patches: Tensor) -> Tensor:
    """In float32, and with channels last in memory. Otherwise every later block pays to transpose them."""
    return patches.float().movedim(1, -1).contiguous().movedim(-1, 1)


def embed_video(encoders: Sequence[Encoder], path: str) -> list[Vectors]:
    """Decodes only the frames that the encoders take, and each of those once."""
    file = video.scan(path)
    embedded: dict[Encoder, Vectors] = {}
    for side in {encoder.side for encoder in encoders}:
        alike = [encoder for encoder in encoders if encoder.side == side]
        counts = [encoder.frames for encoder in alike]
        frames = file.read(np.concatenate([file.evenly(count) for count in counts]), side=side)
        parts = np.split(frames, np.cumsum(counts)[:-1])
        embedded |= {encoder: encoder.embed(part) for encoder, part in zip(alike, parts, strict=True)}
    return [embedded[encoder] for encoder in encoders]
