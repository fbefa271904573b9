"""How a head starts."""

import torch
from torch import Tensor, nn

from gen2balance.errors import UserError


def etf(classes: int, width: int, generator: torch.Generator) -> Tensor:
    """A simplex equiangular tight frame: unit rows whose products are all -1 / (C - 1)."""
    if classes > width:
        raise UserError(f"An ETF head needs at most as many classes ({classes}) as the backbone is wide ({width}).")
    basis = torch.linalg.qr(torch.randn(width, classes, generator=generator)).Q
    return (basis @ (torch.eye(classes) - 1 / classes) * (classes / (classes - 1)) ** 0.5).T


@torch.no_grad()
def reset(head: nn.Linear, seed: int, *, fixed: bool) -> None:
    generator = torch.Generator().manual_seed(seed)
    if fixed:
        head.weight.copy_(etf(head.out_features, head.in_features, generator))
    else:
        head.weight.copy_(nn.init.trunc_normal_(torch.empty(head.weight.shape), std=0.02, generator=generator) * 0.001)
    head.bias.zero_()
