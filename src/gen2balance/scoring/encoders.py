"""Frozen networks that turn clips, and some of them text, into vectors."""

import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from gen2balance import device, video
from gen2balance.config import Backbone
from gen2balance.errors import UserError
from gen2balance.features import weights
from gen2balance.features.layout import Example
from gen2balance.features.shape import IMAGENET, shape_of
from gen2balance.features.viewer import autocast
from gen2balance.files import file_hash, read_json, replace
from gen2balance.scoring.measures import Vectors


class Encoder(ABC):
    frames, size = 8, 224
    mean: Sequence[float] = IMAGENET[0]
    std: Sequence[float] = IMAGENET[1]

    def __init__(self) -> None:
        self.where = device.best()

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
            torch.from_numpy(video.spread(path, self.frames, side=2 * self.size)).to(self.where).permute(0, 3, 1, 2)
        )
        top, left = (int(n * crop) for n in frames.shape[-2:])
        pixels = self._square(frames[..., top : frames.shape[-2] - top, left : frames.shape[-1] - left] / 255)
        mean, std = (pixels.new_tensor(v)[:, None, None] for v in (self.mean, self.std))
        return self._embed((pixels - mean) / std).float().cpu().numpy()

    @torch.no_grad()
    def texts(self, texts: Sequence[str]) -> Vectors:
        return np.stack([self._text(text).float().cpu().numpy() for text in texts])

    def clips(self, examples: Sequence[Example], cache: Path) -> Vectors:
        def one(example: Example) -> Vectors:
            path = cache / example.uid[:2] / f"{example.uid}.npy"
            with suppress(OSError, ValueError, EOFError):
                return np.load(path)
            vector, saved = self.clip(example.path), io.BytesIO()
            np.save(saved, vector)
            replace(path, saved.getvalue())
            return vector

        return np.stack(list(tqdm(device.ahead(one, examples), "Embedding", len(examples), delay=2, unit="clip")))


class ImageModel(Encoder):
    """Any backbone. An image ViT gives its class token, averaged over the frames."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        shape = shape_of(folder, Backbone(model=str(folder), frames=4))
        self.frames, self.size, self.mean, self.std = shape.frames, shape.size, shape.mean, shape.std
        self.trunk = weights.load_trunk(folder, shape).to(self.where)
        self.top = weights.load_top(folder, shape, 1).to(self.where)

    def _embed(self, pixels: Tensor) -> Tensor:
        with autocast("auto", self.where):
            states = self.top.states(self.trunk(pixels[None]))[0]
        return states[:, 0].mean(0) if self.top.shape.framewise else states.mean((0, 1))


class TextModel(Encoder):
    """X-CLIP, or SigLIP or CLIP averaged over the frames."""

    def __init__(self, folder: Path) -> None:
        from transformers import AutoModel, AutoTokenizer

        super().__init__()
        self.model = AutoModel.from_pretrained(folder).to(self.where).eval()
        if self.model.config.model_type not in ("siglip", "clip", "xclip"):
            raise UserError(
                f"scoring.text_model is a {self.model.config.model_type} model, not SigLIP, CLIP or X-CLIP."
            )
        self.tokenizer, vision = AutoTokenizer.from_pretrained(folder), self.model.config.vision_config
        colours = read_json(folder / "preprocessor_config.json")
        self.frames, self.size = getattr(vision, "num_frames", 4), vision.image_size
        self.mean, self.std = colours["image_mean"], colours["image_std"]

    def _embed(self, pixels: Tensor) -> Tensor:
        with autocast("auto", self.where):
            if self.model.config.model_type == "xclip":
                return self.model.get_video_features(pixel_values=pixels[None]).pooler_output[0]
            return F.normalize(self.model.get_image_features(pixel_values=pixels).pooler_output, dim=-1).mean(0)

    def _text(self, text: str) -> Tensor:
        config = self.model.config  # SigLIP reads its last position, and was trained with padding.
        padding, length = config.model_type == "siglip" and "max_length", config.text_config.max_position_embeddings
        words = self.tokenizer([text], padding=padding, truncation=True, max_length=length, return_tensors="pt").to(
            self.where
        )
        return self.model.get_text_features(**words).pooler_output[0]


class I3D(Encoder):
    """The TorchScript network that FVD is defined on: 16 frames, squashed to a square, in [-1, 1]."""

    frames, mean, std = 16, (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)

    def __init__(self, file: Path, sha256: str | None) -> None:
        super().__init__()
        if (found := file_hash(file)) != (sha256 or "").lower():
            raise UserError(
                f"{file} holds code, and its SHA-256 is {found}. If you trust it, set scoring.i3d_sha256 to that."
            )
        self.model: Any = torch.jit.load(file, map_location=self.where).eval()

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
        self.model = AutoModel.from_pretrained(folder, trust_remote_code=True).to(self.where).eval()

    def _embed(self, pixels: Tensor) -> Tensor:
        return self.model.get_vid_features(pixels[None])[0]

    def _text(self, text: str) -> Tensor:
        return self.model.get_text_features(text, self.model.tokenizer, {})[0]
