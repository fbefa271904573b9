"""The families of backbone. One transformer runs them all, so a family is a record of how it differs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Architecture:
    name: str
    """The `model_type` of its transformers configuration."""
    positions: Literal["sinusoid", "rope", "learned"]
    """Learned positions belong to an image model, which has a class token and sees each frame alone."""
    block_names: Mapping[str, str] = field(hash=False)
    """The published key of each part of a block."""
    embed_name: str = "embeddings.patch_embeddings.projection"
    norm_name: str = "layernorm"
    size_key: str = "image_size"
    """Where its configuration gives the side that it was trained at."""
    key_bias: bool = True
    layer_scale: bool = False
    pools_before_norm: bool = False
    """Whether the last norm follows the pooling. That norm is then new in fine-tuning, and starts as the identity."""


_PLAIN_NAMES = {"norm1": "norm1", "norm2": "norm2", "fc1": "mlp.fc1", "fc2": "mlp.fc2"}
_VIT_NAMES = {
    **{name: f"attention.attention.{name}" for name in ("query", "key", "value")},
    "out": "attention.output.dense",
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
    "fc1": "intermediate.dense",
    "fc2": "output.dense",
}

VIDEOMAE = Architecture("videomae", "sinusoid", _VIT_NAMES, norm_name="fc_norm", key_bias=False, pools_before_norm=True)
VJEPA2 = Architecture(
    "vjepa2",
    "rope",
    _PLAIN_NAMES | {name: f"attention.{name}" for name in ("query", "key", "value")} | {"out": "attention.proj"},
    embed_name="encoder.embeddings.patch_embeddings.proj",
    norm_name="encoder.layernorm",
    size_key="crop_size",
)
DINOV2 = Architecture(
    "dinov2",
    "learned",
    _VIT_NAMES | _PLAIN_NAMES | {"gain1": "layer_scale1.lambda1", "gain2": "layer_scale2.lambda1"},
    layer_scale=True,
)
VIT = Architecture("vit", "learned", _VIT_NAMES)

ARCHITECTURES = {architecture.name: architecture for architecture in (VIDEOMAE, VJEPA2, DINOV2, VIT)}
