"""Pretrained encoders, each run by its own library."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gen2balance.config import FrozenModel
from gen2balance.errors import UserError
from gen2balance.files import read_json
from gen2balance.plugins import Plugin
from gen2balance.scoring.encoders.base import Encoder
from gen2balance.scoring.encoders.preprocess import Preprocess
from gen2balance.scoring.families import OPEN_CLIP, family_of, model_type

IMAGE_FRAMES = 4
VIDEO_FRAMES = 8


class Pretrained(Encoder):
    """A transformers model."""

    processor = "AutoImageProcessor"
    padding: str | bool = True

    def __init__(self, folder: Path, settings: FrozenModel, precision: str, **config: Any) -> None:
        import transformers

        super().__init__(precision)
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        attention = "eager" if self.device.type == "cpu" else None  # On a CPU, it is the faster in bf16.
        self.model, report = transformers.AutoModel.from_pretrained(
            folder,
            dtype=torch.float32,
            attn_implementation=attention,
            use_safetensors=True,
            output_loading_info=True,
            **config,
        )
        if missing := sorted(report["missing_keys"]):
            raise UserError(f"The encoder {settings.model} lacks {len(missing)} weights, such as {missing[0]}.")
        self.reads_text = family_of(folder, settings).text_share > 0
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder) if self.reads_text else None
        self.preprocess = self._preprocess(getattr(transformers, self.processor), folder).scaled_to(settings.size)
        self.resized = settings.size is not None
        self.frames = settings.frames or (IMAGE_FRAMES if self.processor == "AutoImageProcessor" else VIDEO_FRAMES)

    def _preprocess(self, loader: Any, folder: Path) -> Preprocess:
        return Preprocess.of(loader.from_pretrained(folder))

    def encode_text(self, texts: list[str]) -> Tensor:
        length = self.model.config.text_config.max_position_embeddings
        words = self.tokenizer(texts, padding=self.padding, truncation=True, max_length=length, return_tensors="pt")
        return self.model.get_text_features(**words.to(self.device)).pooler_output.flatten(1)


class Clip(Pretrained):
    def forward(self, frames: Tensor) -> Tensor:
        found = self.model.get_image_features(self.preprocess(frames), interpolate_pos_encoding=self.resized)
        return F.normalize(found.pooler_output.float(), dim=-1)


class Siglip(Clip):
    """SigLIP and SigLIP 2. They read a text's last position, and were trained on padded text in lower case."""

    padding = "max_length"

    def encode_text(self, texts: list[str]) -> Tensor:
        return super().encode_text([text.lower() for text in texts])


class XClip(Pretrained):
    """Its texts are used as they are, without the prompt that it can work out for each video."""

    def __init__(self, folder: Path, settings: FrozenModel, precision: str) -> None:
        super().__init__(folder, settings, precision)
        self.frames = self.model.config.vision_config.num_frames

    def forward(self, frames: Tensor) -> Tensor:
        each = self.model.vision_model(self.preprocess(frames)).pooler_output
        return self.model.mit(self.model.visual_projection(each)[None]).last_hidden_state[0]


class Dino(Pretrained):
    def forward(self, frames: Tensor) -> Tensor:
        return self.model(self.preprocess(frames)).pooler_output


class VJepa2(Pretrained):
    """By default it sees frames of 128 pixels, and stops short of its last blocks, which scored lower."""

    processor = "AutoVideoProcessor"

    def __init__(self, folder: Path, settings: FrozenModel, precision: str) -> None:
        published = read_json(folder / "config.json")
        size = settings.size or min(128, published["crop_size"])
        blocks = published["num_hidden_layers"]
        layers = min(blocks, settings.layers or max(1, blocks * 5 // 6))
        sized = settings.model_copy(update={"size": size})
        super().__init__(folder, sized, precision, crop_size=size, num_hidden_layers=layers)
        del self.model.predictor
        if self.frames % self.model.config.tubelet_size:
            raise UserError(f"The encoder {settings.model} takes frames in pairs, so give it an even number.")

    def forward(self, frames: Tensor) -> Tensor:
        tokens = self.model.get_vision_features(self.preprocess(frames)[None])[0]
        return tokens.unflatten(0, (self.frames // self.model.config.tubelet_size, -1)).mean(1)


class VideoPrism(Pretrained):
    """The models without a text tower."""

    processor = "AutoVideoProcessor"

    def _preprocess(self, loader: Any, folder: Path) -> Preprocess:
        """As VideoPrismProcessor has it: squashed to the model's size, and not normalised."""
        config = getattr(self.model.config, "vision_config", self.model.config)
        size = config.image_size if isinstance(config.image_size, int) else config.image_size[0]
        shape = {"height": size, "width": size}
        return Preprocess.of(loader.from_pretrained(folder, size=shape, do_normalize=False))

    def forward(self, frames: Tensor) -> Tensor:
        tokens = self.model(self.preprocess(frames)[None], interpolate_pos_encoding=True).last_hidden_state[0]
        return tokens.unflatten(0, (self.frames, -1)).mean(1)


class VideoPrismWithText(VideoPrism):
    """It pools a whole clip into one step."""

    padding = "max_length"

    def forward(self, frames: Tensor) -> Tensor:
        found = self.model.get_video_features(self.preprocess(frames)[None], interpolate_pos_encoding=True)
        return found.pooler_output.flatten(1)


class OpenClip(Encoder):
    """PE-Core, or any other model in open_clip's layout."""

    reads_text = True

    def __init__(self, folder: Path, settings: FrozenModel, precision: str) -> None:
        import open_clip

        super().__init__(precision)
        if not any(folder.glob("*.safetensors")):  # open_clip would go on with random weights.
            raise UserError(f"The encoder {settings.model} has no safetensors file.")
        self.model = open_clip.create_model(f"local-dir:{folder}")
        self.tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")
        steps = open_clip.get_model_preprocess_cfg(self.model)
        self.preprocess = Preprocess(
            size=steps["size"] if isinstance(steps["size"], int) else steps["size"][0],
            mean=steps["mean"],
            std=steps["std"],
            squash=steps["resize_mode"] == "squash",
            interpolation=steps["interpolation"],
        )
        self.frames = settings.frames or IMAGE_FRAMES

    def ready(self) -> Encoder:
        """Its towers take the type of their inputs from their weights, so those stay as they are."""
        return self.to(self.device).eval()

    def forward(self, frames: Tensor) -> Tensor:
        return self.model.encode_image(self.preprocess(frames), normalize=True)

    def encode_text(self, texts: list[str]) -> Tensor:
        return self.model.encode_text(self.tokenizer(texts).to(self.device))


class Own(Encoder):
    """A user's class: see docs/extending.md. It runs in float32."""

    stored = np.float32

    def __init__(self, plugin: Plugin, settings: FrozenModel) -> None:
        super().__init__("fp32")
        self.own = plugin.call(options=settings.options)
        self.frames = settings.frames or getattr(self.own, "frames", IMAGE_FRAMES)
        self.reads_text = plugin.has("embed_texts")

    def forward(self, frames: Tensor) -> Tensor:
        return torch.atleast_2d(torch.as_tensor(self.own.embed(frames)))

    def encode_text(self, texts: list[str]) -> Tensor:
        return torch.as_tensor(self.own.embed_texts(texts))


_CLASSES: dict[str, type[Pretrained] | type[OpenClip]] = {
    "siglip": Siglip,
    "clip": Clip,
    "xclip": XClip,
    "videoprism": VideoPrismWithText,
    "videoprism_vision_model": VideoPrism,
    "vjepa2": VJepa2,
    "dinov2": Dino,
    "dinov2_with_registers": Dino,
    "dinov3_vit": Dino,
    "dinov3_convnext": Dino,
    OPEN_CLIP: OpenClip,
}


def open_pretrained(folder: Path, settings: FrozenModel, precision: str) -> Encoder:
    family_of(folder, settings)
    return _CLASSES[model_type(folder)](folder, settings, precision).ready()
