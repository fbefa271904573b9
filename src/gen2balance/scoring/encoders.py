"""Frozen networks that turn clips, and some of them text, into vectors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gen2balance import hardware, video
from gen2balance.config import Backbone
from gen2balance.errors import UserError
from gen2balance.features import weights
from gen2balance.features.backbones import IMAGENET, read_config
from gen2balance.features.extractor import autocast
from gen2balance.files import file_hash, read_json
from gen2balance.scoring.measures import Vectors


class Encoder(ABC):
    """Turns a clip into one vector. A subclass sets the frames and colours that it takes, and gives `_embed`."""

    frames = 8
    size = 224
    mean: Sequence[float] = IMAGENET[0]
    std: Sequence[float] = IMAGENET[1]

    def __init__(self, precision: str = "auto") -> None:
        self.precision = precision
        self.device = hardware.best_device()

    @abstractmethod
    def _embed(self, pixels: Tensor) -> Tensor:
        """Normalised (frames, 3, size, size) to a vector."""

    def _text(self, text: str) -> Tensor:
        raise NotImplementedError

    def _square(self, pixels: Tensor) -> Tensor:
        middle = pixels[..., *video.middle_square(*pixels.shape[-2:])]
        return F.interpolate(middle, self.size, mode="bilinear", antialias=True)

    @torch.no_grad()
    def clip(self, path: str, crop: float = 0.0) -> Vectors:
        """`crop` is cut from each edge first, to make a known copy."""
        frames = (
            torch.from_numpy(video.spread(path, self.frames, side=2 * self.size)).to(self.device).permute(0, 3, 1, 2)
        )
        top, left = (int(n * crop) for n in frames.shape[-2:])
        pixels = self._square(frames[..., top : frames.shape[-2] - top, left : frames.shape[-1] - left] / 255)
        mean, std = (pixels.new_tensor(v)[:, None, None] for v in (self.mean, self.std))
        return self._embed((pixels - mean) / std).float().cpu().numpy()

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> Vectors:
        return np.stack([self._text(text).float().cpu().numpy() for text in texts])


class ImageModel(Encoder):
    """Any backbone. An image ViT gives its class token, averaged over the frames."""

    def __init__(self, folder: Path, precision: str) -> None:
        super().__init__(precision)
        config = read_config(folder, Backbone(model=str(folder), frames=4))
        self.frames = config.frames
        self.size = config.size
        self.mean = config.mean
        self.std = config.std
        self.trunk = weights.load_trunk(folder, config).to(self.device)
        self.top = weights.load_top(folder, config, 1).to(self.device)

    def _embed(self, pixels: Tensor) -> Tensor:
        with autocast(self.precision, self.device):
            states = self.top.states(self.trunk(pixels[None]))[0]
        return states[:, 0].mean(0) if self.top.config.framewise else states.mean((0, 1))


class TextModel(Encoder):
    """X-CLIP, or SigLIP or CLIP averaged over the frames."""

    def __init__(self, folder: Path, precision: str) -> None:
        from transformers import AutoModel, AutoTokenizer

        super().__init__(precision)
        self.model = AutoModel.from_pretrained(folder).to(self.device).eval()
        if self.model.config.model_type not in ("siglip", "clip", "xclip"):
            raise UserError(
                f"scoring.text_model is a {self.model.config.model_type} model, not SigLIP, CLIP or X-CLIP."
            )
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        vision = self.model.config.vision_config
        colours = read_json(folder / "preprocessor_config.json")
        self.frames = getattr(vision, "num_frames", 4)
        self.size = vision.image_size
        self.mean = colours["image_mean"]
        self.std = colours["image_std"]

    def _embed(self, pixels: Tensor) -> Tensor:
        with autocast(self.precision, self.device):
            if self.model.config.model_type == "xclip":
                return self.model.get_video_features(pixel_values=pixels[None]).pooler_output[0]
            return F.normalize(self.model.get_image_features(pixel_values=pixels).pooler_output, dim=-1).mean(0)

    def _text(self, text: str) -> Tensor:
        config = self.model.config  # SigLIP reads its last position, and was trained with padding.
        padding = "max_length" if config.model_type == "siglip" else False
        length = config.text_config.max_position_embeddings
        words = self.tokenizer([text], padding=padding, truncation=True, max_length=length, return_tensors="pt").to(
            self.device
        )
        return self.model.get_text_features(**words).pooler_output[0]


class I3D(Encoder):
    """The TorchScript network that FVD is defined on: 16 frames, squashed to a square, in [-1, 1]."""

    frames = 16
    mean = (0.5, 0.5, 0.5)
    std = (0.5, 0.5, 0.5)

    def __init__(self, file: Path, sha256: str | None) -> None:
        super().__init__()
        if (found := file_hash(file)) != (sha256 or "").lower():
            raise UserError(
                f"{file} holds code, and its SHA-256 is {found}. If you trust it, set scoring.i3d_sha256 to that."
            )
        self.model: Any = torch.jit.load(file, map_location=self.device).eval()

    def _square(self, pixels: Tensor) -> Tensor:
        return F.interpolate(pixels, self.size, mode="bilinear")

    def _embed(self, pixels: Tensor) -> Tensor:
        clips = pixels.transpose(0, 1)[None].contiguous()
        return self.model(clips, rescale=False, resize=False, return_features=True)[0]


class ViCLIP(Encoder):
    def __init__(self, folder: Path, *, agreed: bool) -> None:
        from transformers import AutoModel

        super().__init__()
        if not agreed:
            raise UserError(f"ViCLIP runs the Python files in {folder}. Read them, then set scoring.run_viclip_code.")
        self.model = AutoModel.from_pretrained(folder, trust_remote_code=True).to(self.device).eval()

    def _embed(self, pixels: Tensor) -> Tensor:
        return self.model.get_vid_features(pixels[None])[0]

    def _text(self, text: str) -> Tensor:
        return self.model.get_text_features(text, self.model.tokenizer, {})[0]
