"""One vision transformer for every backbone, cut into a frozen trunk and a trained top.

transformers' own classes cannot do what training needs here: run the last block on a subset of the tokens, drop
paths in VideoMAE, and pool before the last matrix. Tests hold the two to the same output.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gen2balance.features.shape import Shape

PLAIN_SCORES = 2**27


def path_scales(rng: np.random.Generator, views: int, shape: Shape, rate: float) -> Tensor | None:
    """Drop path for (blocks, views, 2 branches): 0 where dropped, else 1/(1-p), with p rising from 0 to `rate`."""
    if not rate:
        return None
    chance = np.linspace(0, rate, shape.layers)[:, None, None]
    return torch.from_numpy((rng.random((shape.layers, views, 2)) >= chance) / (1 - chance)).float()


def _rotary_table(shape: Shape) -> Tensor:
    """V-JEPA 2's (cosine, sine) for each token: a third of a head's channels each for time, row and column."""
    head, token = shape.width // shape.heads, torch.arange(shape.tokens)
    third = head // 3 // 2 * 2
    speeds = (10000 ** -(torch.arange(third // 2) / (third / 2))).repeat(2)
    places = (token // shape.side**2, token // shape.side % shape.side, token % shape.side)
    angles = F.pad(torch.cat([place[:, None] * speeds for place in places], dim=1), (0, head - 3 * third))
    return torch.stack([angles.cos(), angles.sin()])


def _rotate(x: Tensor, turn: Tensor) -> Tensor:
    first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
    return (x * turn[0] + torch.stack((-second, first), dim=-1).flatten(-2) * turn[1]).to(x.dtype)


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """In bf16 on a CPU, two plain products are several times faster than the fused kernel, while they fit in memory."""
    if q.is_cpu and q.dtype == torch.bfloat16 and q[..., 0].numel() * k.shape[2] <= PLAIN_SCORES:
        return ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v
    return F.scaled_dot_product_attention(q, k, v)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads = shape.width, shape.heads
        self.norm1, self.norm2 = nn.LayerNorm(width, shape.eps), nn.LayerNorm(width, shape.eps)
        self.query, self.value = nn.Linear(width, width, shape.qkv_bias), nn.Linear(width, width, shape.qkv_bias)
        self.key = nn.Linear(width, width, shape.qkv_bias and shape.kind != "videomae")
        self.out, self.fc1, self.fc2 = (
            nn.Linear(width, width),
            nn.Linear(width, shape.hidden),
            nn.Linear(shape.hidden, width),
        )
        self.gain1, self.gain2 = (nn.Parameter(torch.ones(width)) if shape.kind == "dinov2" else None for _ in range(2))

    @staticmethod
    def _add(x: Tensor, branch: Tensor, gain: Tensor | None, scale: Tensor | None) -> Tensor:
        if scale is not None:
            gain = scale[:, None, None] if gain is None else scale[:, None, None] * gain
        return x + branch if gain is None else torch.addcmul(x, branch, gain)

    def _projections(self, x: Tensor) -> Sequence[Tensor]:
        """In training the norm's gain and bias move into the weights, so that no gradient flows back to the tokens."""
        layers, norm, kind = (self.query, self.key, self.value), self.norm1, x.device.type
        if not torch.is_grad_enabled():
            y = norm(x).to(torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype)
            return [layer(y) for layer in layers]
        with torch.autocast(kind, enabled=False):
            weight = torch.cat([layer.weight for layer in layers]) * norm.weight
            bias = torch.cat([layer(norm.bias) for layer in layers])
        return F.linear(F.layer_norm(x, norm.normalized_shape, eps=norm.eps), weight, bias).chunk(3, -1)

    def forward(self, x: Tensor, turn: Tensor | None, scales: Tensor | None, *, pooled: bool = False) -> Tensor:
        """(groups, tokens, width) to the same, or to their mean, which commutes with the MLP's second layer."""
        first, second = (None, None) if scales is None else scales.repeat_interleave(len(x) // len(scales), 0).T
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in self._projections(x))
        if turn is not None:
            q, k = _rotate(q, turn), _rotate(k, turn)
        x = self._add(x, self.out(_attend(q, k, v).transpose(1, 2).flatten(2)), self.gain1, first)
        y = F.gelu(self.fc1(self.norm2(x)))
        if pooled:  # A product, since the mean of bf16 values first copies them to float32.
            x, y = x.mean(1, keepdim=True), y.new_ones(len(y), 1, y.shape[1]) @ y / y.shape[1]
        return self._add(x, self.fc2(y), self.gain2, second)


class Trunk(nn.Module):
    """Normalised pixels (views, frames, 3, size, size) to tokens (views, groups, tokens, width)."""

    turn: Tensor | None
    places: Tensor | None

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.embed = nn.Linear(3 * shape.tubelet * shape.patch**2, shape.width)
        if shape.framewise:
            self.first = nn.Parameter(torch.zeros(1, 1, shape.width))
            self.learned = nn.Parameter(torch.zeros(1, shape.trained_side**2 + 1, shape.width))
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers - 1))
        self.register_buffer("turn", None, persistent=False)
        self.register_buffer("places", None, persistent=False)

    def frozen(self) -> "Trunk":
        """Call once the weights are in."""
        shape = self.requires_grad_(False).shape
        if shape.kind == "vjepa2":
            self.turn = _rotary_table(shape)
        elif shape.kind == "videomae":
            channel = torch.arange(shape.width, dtype=torch.float64)
            angles = torch.arange(shape.tokens)[:, None] / 10000 ** (channel // 2 * 2 / shape.width)
            self.places = torch.where(channel % 2 == 0, angles.sin(), angles.cos()).float()
        else:
            grid = self.learned[:, 1:].mT.unflatten(-1, (shape.trained_side, -1))
            grid = F.interpolate(grid, shape.side, mode="bicubic")
            self.places = torch.cat([self.learned[:, :1], grid.flatten(2).mT], dim=1)
        return self

    def forward(self, pixels: Tensor, scales: Tensor | None = None) -> Tensor:
        shape, views = self.shape, len(pixels)
        cubes = pixels.reshape(views, -1, shape.tubelet, 3, shape.side, shape.patch, shape.side, shape.patch)
        x = self.embed(cubes.permute(0, 1, 4, 6, 3, 2, 5, 7).flatten(4).flatten(1, 3)).float()
        if shape.framewise:
            x = x.reshape(views * shape.frames, -1, shape.width)
            x = torch.cat([self.first.expand(len(x), -1, -1), x], dim=1)
        if self.places is not None:
            x = x + self.places
        for number, block in enumerate(self.blocks):
            x = block(x, self.turn, None if scales is None else scales[number])
        return x.unflatten(0, (views, shape.groups))


class Top(nn.Module):
    """The last block, its norm and the head: all that is trained."""

    turn: Tensor | None

    def __init__(self, shape: Shape, classes: int) -> None:
        super().__init__()
        self.shape = shape
        self.block = Block(shape)
        self.norm = nn.LayerNorm(shape.width, 1e-5 if shape.kind == "videomae" else shape.eps)
        self.head = nn.Linear(shape.width, classes)
        self.register_buffer("turn", _rotary_table(shape) if shape.kind == "vjepa2" else None, persistent=False)

    def states(self, tokens: Tensor, positions: Tensor | None = None, scales: Tensor | None = None) -> Tensor:
        """Normalised outputs (views, groups, tokens, width). VideoMAE pools before its norm, so it gives one."""
        turn = self.turn
        if turn is not None and positions is not None:
            turn = turn[:, positions]  # (2, views, 1, tokens, head): the single group stands in for the heads.
        x = self.block(tokens.flatten(0, 1), turn, scales, pooled=self.shape.kind == "videomae")
        return self.norm(x).unflatten(0, tokens.shape[:2])

    def features(self, tokens: Tensor, positions: Tensor | None = None, scales: Tensor | None = None) -> Tensor:
        return self.states(tokens, positions, scales).mean((1, 2)).float()

    def logits(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.head(features)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.logits(self.features(tokens))
