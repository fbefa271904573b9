"""Fresh noise on stored tokens. Without it, the trained block can learn to know each view by its few tokens."""

import math

import numpy as np
import torch
from torch import Tensor

VECTORS = 4096
"""Each token takes one of so many Gaussian vectors, which is quicker than drawing anew, and alike on every device."""


class TokenNoise:
    def __init__(self, sample: Tensor, share: float) -> None:
        """In each channel it is `share` of the spread within a group of `sample`: (views, groups, tokens, width).

        The spread is from the mean absolute deviation, since a few tokens lie very far out.
        """
        spread = (sample - sample.mean(2, keepdim=True)).abs().mean((0, 1, 2)) * math.sqrt(math.pi / 2)
        normal = np.random.default_rng(0).standard_normal((VECTORS, len(spread)), dtype=np.float32)
        self.vectors = share * spread * torch.from_numpy(normal).to(sample.device)

    def add_to(self, tokens: Tensor, rng: np.random.Generator) -> None:
        drawn = torch.from_numpy(rng.integers(VECTORS, size=tokens.shape[:-1])).to(tokens.device, non_blocking=True)
        tokens += torch.nn.functional.embedding(drawn, self.vectors)
