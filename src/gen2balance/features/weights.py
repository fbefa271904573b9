"""Loads published checkpoints into the trunk and the top. A key that is missing is an error."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from gen2balance.errors import UserError
from gen2balance.features.shape import Shape
from gen2balance.features.vit import Top, Trunk

_PLAIN = {"norm1": "norm1", "norm2": "norm2", "fc1": "mlp.fc1", "fc2": "mlp.fc2"}
_VIT = {
    **{name: f"attention.attention.{name}" for name in ("query", "key", "value")},
    "out": "attention.output.dense",
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
}
BLOCK_NAMES = {
    "videomae": _VIT,
    "vit": _VIT,
    "dinov2": _VIT | _PLAIN | {"gain1": "layer_scale1.lambda1", "gain2": "layer_scale2.lambda1"},
    "vjepa2": _PLAIN | {name: f"attention.{name}" for name in ("query", "key", "value")} | {"out": "attention.proj"},
}
# The published VideoMAE files name two biases differently, and some transformers releases dropped them silently.
_OLD_NAMES = {"attention.q_bias": "attention.query.bias", "attention.v_bias": "attention.value.bias"}


def published_name(name: str, shape: Shape) -> str:
    """A parameter's key in a transformers checkpoint, without the model's prefix."""
    jepa = shape.kind == "vjepa2"
    match name.split("."):
        case ["block", part, *rest]:
            return published_name(".".join(["blocks", str(shape.layers - 1), part, *rest]), shape)
        case ["blocks", number, part, *rest]:
            return ".".join(["encoder.layer", number, BLOCK_NAMES[shape.kind][part], *rest])
        case ["embed", end]:
            return (
                f"encoder.embeddings.patch_embeddings.proj.{end}"
                if jepa
                else f"embeddings.patch_embeddings.projection.{end}"
            )
        case ["norm", end]:
            return f"{'fc_norm' if shape.kind == 'videomae' else 'encoder.layernorm' if jepa else 'layernorm'}.{end}"
        case ["head", end]:
            return f"classifier.{end}"
    return {"first": "embeddings.cls_token", "learned": "embeddings.position_embeddings"}[name]


def read(folder: Path, shape: Shape, wanted: Mapping[str, object]) -> dict[str, Tensor]:
    """Those of the wanted parameters that the checkpoint has, by our names."""
    ours, found = {published_name(name, shape): name for name in wanted}, {}
    if not (files := sorted(folder.glob("model*.safetensors"))):
        raise UserError(f"{folder} has no model.safetensors. Other formats can hold code, and are not read.")
    for file in files:
        try:
            with safe_open(file, "pt") as saved:
                for key in saved.keys():  # noqa: SIM118
                    plain = key.removeprefix(f"{shape.kind}.")
                    for old, new in _OLD_NAMES.items():
                        plain = plain.replace(old, new)
                    if plain in ours:
                        found[ours[plain]] = saved.get_tensor(key)
        except SafetensorError as error:
            raise UserError(f"{file} is damaged ({error}). Download it again.") from None
    return found


def _load(
    module: nn.Module, folder: Path, shape: Shape, *, fresh: tuple[str, ...] = (), optional: tuple[str, ...] = ()
) -> None:
    wanted = {name: value for name, value in module.state_dict().items() if not name.startswith(fresh)}
    found = read(folder, shape, wanted)
    if "embed.weight" in found:
        found["embed.weight"] = found["embed.weight"].flatten(1)
    faults = [
        published_name(name, shape)
        for name, value in wanted.items()
        if (found[name].shape != value.shape if name in found else not name.startswith(optional))
    ]
    if faults:
        raise UserError(f"{folder} has no weights of the right shape for {len(faults)} keys: {', '.join(faults[:5])}")
    module.load_state_dict(
        {name: value.to(torch.float32, copy=True) for name, value in found.items()}, strict=False, assign=True
    )


def load_trunk(folder: Path, shape: Shape) -> Trunk:
    with torch.device("meta"):
        trunk = Trunk(shape)
    _load(trunk, folder, shape)
    return trunk.frozen()


def load_top(folder: Path, shape: Shape, classes: int, *, with_head: bool = False) -> Top:
    """A pre-trained VideoMAE has no fc_norm, which then starts as the identity."""
    top = Top(shape, classes)
    optional = ("norm.",) if shape.kind == "videomae" and not with_head else ()
    _load(top, folder, shape, fresh=() if with_head else ("head.",), optional=optional)
    return top
