"""A backbone's dimensions, read from its configuration without torch."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gen2balance import hub
from gen2balance.config import Backbone
from gen2balance.errors import UserError
from gen2balance.features.architectures import ARCHITECTURES, Architecture
from gen2balance.files import read_json

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@dataclass(frozen=True)
class BackboneConfig:
    """A backbone's family and dimensions, for views of one size. The defaults are VideoMAE ViT-B."""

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
    def architecture(self) -> Architecture:
        return ARCHITECTURES[self.kind]

    @property
    def framewise(self) -> bool:
        return self.architecture.positions == "learned"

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


def check_view(backbone: Backbone, size: int, patch: int, tubelet: int) -> None:
    if size % patch or backbone.frames % tubelet:
        raise UserError(
            f"{backbone.model} needs backbone.size to be a multiple of {patch}, and backbone.frames of {tubelet}."
        )


def read_config(folder: Path, backbone: Backbone) -> BackboneConfig:
    if not (folder / "config.json").is_file():
        raise UserError(f"{folder} is not a transformers model, since it has no config.json.")
    config = read_json(folder / "config.json")
    kind = config.get("model_type")
    if kind not in ARCHITECTURES or config.get("hidden_act", "gelu") != "gelu" or config.get("use_swiglu_ffn"):
        raise UserError(
            f"{backbone.model} is a {kind} model. Backbones are {', '.join(ARCHITECTURES)}, with a GELU MLP."
        )
    width = config["hidden_size"]
    patch = config["patch_size"]
    layers = config["num_hidden_layers"]
    trained = config[ARCHITECTURES[kind].size_key]
    # Sinusoids are a fixed table over rows of the trained length.
    size = trained if ARCHITECTURES[kind].positions == "sinusoid" else backbone.size
    tubelet = config.get("tubelet_size", 1)
    check_view(backbone, size, patch, tubelet)
    if (backbone.layers or 0) > layers:
        raise UserError(f"backbone.layers is {backbone.layers}, but {backbone.model} has {layers}.")
    files = (folder / "preprocessor_config.json", folder / "video_preprocessor_config.json")
    colours: dict[str, Any] = next((read_json(file) for file in files if file.is_file()), {})
    return BackboneConfig(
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


KNOWN_MODELS = {
    "MCG-NJU/videomae-base": BackboneConfig(),
    "facebook/dinov2-small": BackboneConfig("dinov2", width=384, patch=14, tubelet=1),
    "facebook/vjepa2-vitl-fpc64-256": BackboneConfig("vjepa2", width=1024),
}


def likely_config(backbone: Backbone) -> BackboneConfig:
    """Enough to size a cache before the download: a hub model that is not known is taken for ViT-B."""
    if hub.is_local(backbone.model):
        return read_config(hub.locate(backbone.model), backbone)
    return replace(KNOWN_MODELS.get(backbone.model, BackboneConfig()), frames=backbone.frames, size=backbone.size)


def possible_architectures(model: str) -> list[str]:
    """The families that a model may belong to, as far as can be told without downloading it."""
    if model in KNOWN_MODELS:
        return [KNOWN_MODELS[model].kind]
    if hub.is_local(model) and Path(model, "config.json").is_file():
        return [read_json(Path(model, "config.json")).get("model_type")]
    return list(ARCHITECTURES)
