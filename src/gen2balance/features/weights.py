"""Loads published checkpoints into the trunk and the top. A key that is missing is an error."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from gen2balance.errors import UserError
from gen2balance.features.backbones import BackboneConfig
from gen2balance.features.vit import Top, Trunk

# The published VideoMAE files name two biases differently, and some transformers releases dropped them silently.
_OLD_NAMES = {"attention.q_bias": "attention.query.bias", "attention.v_bias": "attention.value.bias"}


def published_name(name: str, config: BackboneConfig) -> str:
    """A parameter's key in a transformers checkpoint, without the model's prefix."""
    architecture = config.architecture
    match name.split("."):
        case ["block", part, *rest]:
            return published_name(".".join(["blocks", str(config.layers - 1), part, *rest]), config)
        case ["blocks", number, part, *rest]:
            return ".".join(["encoder.layer", number, architecture.block_names[part], *rest])
        case ["embed", end]:
            return f"{architecture.embed_name}.{end}"
        case ["norm", end]:
            return f"{architecture.norm_name}.{end}"
        case ["head", end]:
            return f"classifier.{end}"
    return {"cls_token": "embeddings.cls_token", "learned_pos_embed": "embeddings.position_embeddings"}[name]


def read(folder: Path, config: BackboneConfig, wanted: Mapping[str, object]) -> dict[str, Tensor]:
    """Those of the wanted parameters that the checkpoint has, by our names."""
    ours = {published_name(name, config): name for name in wanted}
    found = {}
    if not (files := sorted(folder.glob("model*.safetensors"))):
        raise UserError(f"{folder} has no model.safetensors. Other formats can hold code, and are not read.")
    for file in files:
        try:
            with safe_open(file, "pt", backend="pread") as saved:
                for key in saved.keys():  # noqa: SIM118
                    plain = key.removeprefix(f"{config.kind}.")
                    for old, new in _OLD_NAMES.items():
                        plain = plain.replace(old, new)
                    if plain in ours:
                        found[ours[plain]] = saved.get_tensor(key)
        except SafetensorError as error:
            raise UserError(f"{file} is damaged ({error}). Download it again.") from None
    return found


def _load(
    module: nn.Module,
    folder: Path,
    config: BackboneConfig,
    *,
    fresh: tuple[str, ...] = (),
    optional: tuple[str, ...] = (),
) -> None:
    wanted = {name: value for name, value in module.state_dict().items() if not name.startswith(fresh)}
    found = read(folder, config, wanted)
    if "embed.weight" in found:
        found["embed.weight"] = found["embed.weight"].flatten(1)
    faults = [
        published_name(name, config)
        for name, value in wanted.items()
        if (found[name].shape != value.shape if name in found else not name.startswith(optional))
    ]
    if faults:
        raise UserError(f"{folder} has no weights of the right shape for {len(faults)} keys: {', '.join(faults[:5])}")
    module.load_state_dict(
        {name: value.to(torch.float32, copy=True) for name, value in found.items()}, strict=False, assign=True
    )


def load_trunk(folder: Path, config: BackboneConfig) -> Trunk:
    with torch.device("meta"):
        trunk = Trunk(config)
    _load(trunk, folder, config)
    return trunk.frozen()


def load_top(folder: Path, config: BackboneConfig, classes: int, *, with_head: bool = False) -> Top:
    """A pre-trained VideoMAE has no fc_norm, which then starts as the identity."""
    top = Top(config, classes)
    optional = ("norm.",) if config.architecture.pools_before_norm and not with_head else ()
    _load(top, folder, config, fresh=() if with_head else ("head.",), optional=optional)
    return top
