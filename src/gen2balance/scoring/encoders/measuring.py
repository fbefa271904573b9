"""The encoders behind the paper's measures of generated clips."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gen2balance.config import Backbone, FrozenModel
from gen2balance.errors import UserError
from gen2balance.features import weights
from gen2balance.features.backbones import IMAGENET, read_config
from gen2balance.files import file_hash
from gen2balance.scoring.encoders.base import Encoder
from gen2balance.scoring.encoders.libraries import Pretrained, open_pretrained
from gen2balance.scoring.encoders.preprocess import MiddleSquare
from gen2balance.scoring.encoders.torch_adapter import load_torchscript

SIZE = 224


class Measuring(Encoder):
    """Gives one step for a whole clip."""

    side = 2 * SIZE
    stored = np.float32


class ImageModel(Measuring):
    """Any backbone of the paper's tables. An image ViT gives its class token, averaged over the frames."""

    def __init__(self, folder: Path, precision: str) -> None:
        super().__init__(precision)
        config = read_config(folder, Backbone(model=str(folder), frames=4))
        self.frames = config.frames
        self.side = 2 * config.size
        self.preprocess = MiddleSquare(config.size, config.mean, config.std)
        self.trunk = weights.load_trunk(folder, config).to(self.device)
        self.top = weights.load_top(folder, config, 1).to(self.device)

    def forward(self, frames: Tensor) -> Tensor:
        states = self.top.states(self.trunk(self.preprocess(frames)[None]))[0]
        return (states[:, 0].mean(0) if self.top.config.framewise else states.mean((0, 1)))[None]


def text_model(folder: Path, precision: str) -> Encoder:
    encoder = open_pretrained(folder, FrozenModel(model=str(folder)), precision)
    if not encoder.reads_text:
        raise UserError("scoring.text_model is not a model that reads text, such as SigLIP, CLIP or X-CLIP.")
    encoder.stored = np.float32
    if isinstance(encoder, Pretrained):
        size = int(np.max(encoder.model.config.vision_config.image_size))
        encoder.preprocess = MiddleSquare(size, encoder.preprocess.mean, encoder.preprocess.std)
        encoder.side = 2 * size
    return encoder


class I3D(Measuring):
    """The TorchScript network that FVD is defined on: 16 frames, squashed to a square, in [-1, 1]."""

    frames = 16

    def __init__(self, file: Path, sha256: str | None) -> None:
        super().__init__("fp32")
        if (found := file_hash(file)) != (sha256 or "").lower():
            raise UserError(
                f"{file} holds code, and its SHA-256 is {found}. If you trust it, set scoring.i3d_sha256 to that."
            )
        self.model = load_torchscript(file, self.device)

    def forward(self, frames: Tensor) -> Tensor:
        pixels = F.interpolate(frames.permute(0, 3, 1, 2) / 255, SIZE, mode="bilinear") * 2 - 1
        return self.model(pixels.transpose(0, 1)[None].contiguous(), rescale=False, resize=False, return_features=True)


class ViCLIP(Measuring):
    reads_text = True

    def __init__(self, folder: Path, *, agreed: bool) -> None:
        from transformers import AutoModel

        super().__init__("fp32")
        if not agreed:
            raise UserError(f"ViCLIP runs the Python files in {folder}. Read them, then set scoring.run_viclip_code.")
        self.model = AutoModel.from_pretrained(folder, trust_remote_code=True).to(self.device).eval()
        self.preprocess = MiddleSquare(SIZE, *IMAGENET)

    def forward(self, frames: Tensor) -> Tensor:
        return self.model.get_vid_features(self.preprocess(frames)[None])

    def encode_text(self, texts: list[str]) -> Tensor:
        return torch.cat([self.model.get_text_features(text, self.model.tokenizer, {}) for text in texts])
