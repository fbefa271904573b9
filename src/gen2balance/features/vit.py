"""One vision transformer for every backbone, cut into a frozen trunk and a trained top.

transformers' own classes cannot do what training needs here: run the last block on a subset of the tokens, drop
paths in VideoMAE, and pool before the last matrix. Tests hold the two to the same output.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gen2balance.features.backbones import BackboneConfig

SCORES_AT_ONCE = 2**21
"""Attention scores that stay in a processor's cache."""
SCORES_KEPT = 2**27
"""The most that are held for the backward pass."""


def drop_path_mask(rng: np.random.Generator, views: int, config: BackboneConfig, rate: float) -> Tensor | None:
    """Drop path for (blocks, views, 2 branches): 0 where dropped, else 1/(1-p), with p rising from 0 to `rate`."""
    if not rate:
        return None
    chance = np.linspace(0, rate, config.layers)[:, None, None]
    return torch.from_numpy((rng.random((config.layers, views, 2)) >= chance) / (1 - chance)).float()


def _rotary_table(config: BackboneConfig) -> Tensor:
    """V-JEPA 2's (cosine, sine) for each token: a third of a head's channels each for time, row and column."""
    head = config.width // config.heads
    token = torch.arange(config.tokens)
    third = head // 3 // 2 * 2
    speeds = (10000 ** -(torch.arange(third // 2) / (third / 2))).repeat(2)
    coordinates = (token // config.side**2, token // config.side % config.side, token % config.side)
    angles = F.pad(torch.cat([axis[:, None] * speeds for axis in coordinates], dim=1), (0, head - 3 * third))
    return torch.stack([angles.cos(), angles.sin()])


def _rotate(x: Tensor, rope: Tensor) -> Tensor:
    first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
    return (x * rope[0] + torch.stack((-second, first), dim=-1).flatten(-2) * rope[1]).to(x.dtype)


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """In bf16 on a CPU, two plain products are faster than the fused kernel, if a few heads are taken at a time."""
    head_scores = q.shape[2] * k.shape[2]
    is_too_large = q.requires_grad and q.shape[0] * q.shape[1] * head_scores > SCORES_KEPT
    if not q.is_cpu or q.dtype != torch.bfloat16 or is_too_large:
        return F.scaled_dot_product_attention(q, k, v)
    heads = (x.flatten(0, 1).split(max(1, SCORES_AT_ONCE // head_scores)) for x in (q * q.shape[-1] ** -0.5, k, v))
    parts = [(queries @ keys.mT).softmax(-1) @ values for queries, keys, values in zip(*heads, strict=True)]
    return torch.cat(parts).view_as(q)


class Block(nn.Module):
    """A pre-norm transformer block. Checkpoints store its parameters under these names."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        width = config.width
        self.heads = config.heads
        self.norm1 = nn.LayerNorm(width, config.eps)
        self.norm2 = nn.LayerNorm(width, config.eps)
        self.query = nn.Linear(width, width, config.qkv_bias)
        self.value = nn.Linear(width, width, config.qkv_bias)
        self.key = nn.Linear(width, width, config.qkv_bias and config.architecture.key_bias)
        self.out = nn.Linear(width, width)
        self.fc1 = nn.Linear(width, config.hidden)
        self.fc2 = nn.Linear(config.hidden, width)
        self.gain1, self.gain2 = (
            nn.Parameter(torch.ones(width)) if config.architecture.layer_scale else None for _ in range(2)
        )

    @staticmethod
    def _add(x: Tensor, branch: Tensor, gain: Tensor | None, keep: Tensor | None) -> Tensor:
        if keep is not None:
            gain = keep[:, None, None] if gain is None else keep[:, None, None] * gain
        return x + branch if gain is None else torch.addcmul(x, branch, gain)

    def _projections(self, x: Tensor) -> Sequence[Tensor]:
        """In training the norm's gain and bias move into the weights, so that no gradient flows back to the tokens."""
        layers = (self.query, self.key, self.value)
        norm = self.norm1
        kind = x.device.type
        if not torch.is_grad_enabled():
            y = norm(x).to(torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype)
            return [layer(y) for layer in layers]
        with torch.autocast(kind, enabled=False):
            weight = torch.cat([layer.weight for layer in layers]) * norm.weight
            bias = torch.cat([layer(norm.bias) for layer in layers])
        return F.linear(F.layer_norm(x, norm.normalized_shape, eps=norm.eps), weight, bias).chunk(3, -1)

    def forward(self, x: Tensor, rope: Tensor | None, drop_path: Tensor | None, *, pooled: bool = False) -> Tensor:
        """(groups, tokens, width) to the same, or to their mean, which commutes with the MLP's second layer."""
        keep_attention, keep_mlp = (
            (None, None) if drop_path is None else drop_path.repeat_interleave(len(x) // len(drop_path), 0).T
        )
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self._projections(x))
        if rope is not None:
            q = _rotate(q, rope)
            k = _rotate(k, rope)
        x = self._add(x, self.out(_attend(q, k, v).transpose(1, 2).flatten(2)), self.gain1, keep_attention)
        y = F.gelu(self.fc1(self.norm2(x)))
        if pooled:  # A product, since the mean of bf16 values first copies them to float32.
            x = x.mean(1, keepdim=True)
            y = y.new_ones(len(y), 1, y.shape[1]) @ y / y.shape[1]
        return self._add(x, self.fc2(y), self.gain2, keep_mlp)


class Trunk(nn.Module):
    """Normalised pixels (views, frames, 3, size, size) to tokens (views, groups, tokens, width)."""

    rope: Tensor | None
    pos_embed: Tensor | None

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        self.config = config
        self.embed = nn.Linear(3 * config.tubelet * config.patch**2, config.width)
        if config.framewise:
            self.cls_token = nn.Parameter(torch.zeros(1, 1, config.width))
            self.learned_pos_embed = nn.Parameter(torch.zeros(1, config.trained_side**2 + 1, config.width))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.layers - 1))
        self.register_buffer("rope", None, persistent=False)
        self.register_buffer("pos_embed", None, persistent=False)

    def frozen(self) -> "Trunk":
        """Call once the weights are in."""
        config = self.requires_grad_(False).config
        if config.architecture.positions == "rope":
            self.rope = _rotary_table(config)
        elif config.architecture.positions == "sinusoid":
            channel = torch.arange(config.width, dtype=torch.float64)
            angles = torch.arange(config.tokens)[:, None] / 10000 ** (channel // 2 * 2 / config.width)
            self.pos_embed = torch.where(channel % 2 == 0, angles.sin(), angles.cos()).float()
        else:
            grid = self.learned_pos_embed[:, 1:].mT.unflatten(-1, (config.trained_side, -1))
            grid = F.interpolate(grid, config.side, mode="bicubic")
            self.pos_embed = torch.cat([self.learned_pos_embed[:, :1], grid.flatten(2).mT], dim=1)
        return self

    def forward(self, pixels: Tensor, drop_path: Tensor | None = None) -> Tensor:
        config = self.config
        views = len(pixels)
        cubes = pixels.reshape(views, -1, config.tubelet, 3, config.side, config.patch, config.side, config.patch)
        x = self.embed(cubes.permute(0, 1, 4, 6, 3, 2, 5, 7).flatten(4).flatten(1, 3)).float()
        if config.framewise:
            x = x.reshape(views * config.frames, -1, config.width)
            x = torch.cat([self.cls_token.expand(len(x), -1, -1), x], dim=1)
        if self.pos_embed is not None:
            x = x + self.pos_embed
        for number, block in enumerate(self.blocks):
            x = block(x, self.rope, None if drop_path is None else drop_path[number])
        return x.unflatten(0, (views, config.groups))


class Top(nn.Module):
    """The last block, its norm and the head: all that is trained."""

    rope: Tensor | None

    def __init__(self, config: BackboneConfig, classes: int) -> None:
        super().__init__()
        self.config = config
        self.block = Block(config)
        self.norm = nn.LayerNorm(config.width, 1e-5 if config.architecture.pools_before_norm else config.eps)
        self.head = nn.Linear(config.width, classes)
        self.register_buffer(
            "rope", _rotary_table(config) if config.architecture.positions == "rope" else None, persistent=False
        )

    def states(self, tokens: Tensor, positions: Tensor | None = None, drop_path: Tensor | None = None) -> Tensor:
        """Normalised outputs (views, groups, tokens, width). VideoMAE pools before its norm, so it gives one."""
        rope = self.rope
        if rope is not None and positions is not None:
            rope = rope[:, positions]  # (2, views, 1, tokens, head): the single group stands in for the heads.
        x = self.block(tokens.flatten(0, 1), rope, drop_path, pooled=self.config.architecture.pools_before_norm)
        return self.norm(x).unflatten(0, tokens.shape[:2])

    def features(self, tokens: Tensor, positions: Tensor | None = None, drop_path: Tensor | None = None) -> Tensor:
        return self.states(tokens, positions, drop_path).mean((1, 2)).float()

    def logits(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.logits(self.features(tokens))
