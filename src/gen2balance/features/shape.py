"""A backbone's dimensions, read from its configuration without torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gen2balance.config import Backbone
from gen2balance.errors import UserError
from gen2balance.files import read_json

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
KINDS = ("videomae", "vjepa2", "dinov2", "vit")


@dataclass(frozen=True)
class Shape:
    """The defaults are VideoMAE ViT-B."""

    kind: str = "videomae"
    width: int = 768
    hidden: int = 3072
    heads: int = 12
    layers: int = 12
    patch: int = 16
    tubelet: int = 2
    frames: int = 16
    size: int = 224
    eps: float = 1e-6
    qkv_bias: bool = True
    trained_side: int = 14
    """Patches along one side in pre-training."""
    mean: tuple[float, ...] = IMAGENET[0]
    std: tuple[float, ...] = IMAGENET[1]

    @property
    def framewise(self) -> bool:
        return self.kind in ("dinov2", "vit")

    @property
    def side(self) -> int:
        return self.size // self.patch

    @property
    def groups(self) -> int:
        """Sets of tokens that attend only among themselves: each frame of an image model, or the whole view."""
        return self.frames if self.framewise else 1

    @property
    def tokens(self) -> int:
        """In one group."""
        return self.side**2 + 1 if self.framewise else self.side**2 * self.frames // self.tubelet

    def share(self, share: float) -> int:
        return max(1, round(self.tokens * share))


def shape_of(folder: Path, backbone: Backbone) -> Shape:
    if not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a transformers model, since it has no config.json.")
    config = read_json(folder / "config.json")
    kind = config.get("model_type")
    if kind not in KINDS or config.get("hidden_act", "gelu") != "gelu" or config.get("use_swiglu_ffn"):
        raise UserError(f"{backbone.model} is a {kind} model. Backbones are {', '.join(KINDS)}, with a GELU MLP.")
    width, patch, layers = config["hidden_size"], config["patch_size"], config["num_hidden_layers"]
    trained = config["crop_size" if kind == "vjepa2" else "image_size"]
    size = trained if kind == "videomae" else backbone.size  # Its positions are a fixed table over rows of this length.
    tubelet = config.get("tubelet_size", 1)
    if size % patch or backbone.frames % tubelet:
        raise UserError(
            f"{backbone.model} needs backbone.size to be a multiple of {patch}, and backbone.frames of {tubelet}."
        )
    if (backbone.layers or 0) > layers:
        raise UserError(f"backbone.layers is {backbone.layers}, but {backbone.model} has {layers}.")
    files = (folder / "preprocessor_config.json", folder / "video_preprocessor_config.json")
    colours: dict[str, Any] = next((read_json(file) for file in files if file.is_file()), {})
    return Shape(
        kind=kind,
        width=width,
        hidden=config.get("intermediate_size") or int(width * config["mlp_ratio"]),
        heads=config["num_attention_heads"],
        layers=backbone.layers or layers,
        patch=patch,
        tubelet=tubelet,
        frames=backbone.frames,
        size=size,
        eps=config["layer_norm_eps"],
        qkv_bias=config.get("qv_bias", config.get("qkv_bias", True)),
        trained_side=trained // patch,
        mean=tuple(colours.get("image_mean", IMAGENET[0])),
        std=tuple(colours.get("image_std", IMAGENET[1])),
    )
