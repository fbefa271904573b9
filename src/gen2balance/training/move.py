"""MOVE (Moon, Seong and Heo, AAAI 2023): a long-tail head for stored frame features.

It pools frames by self-attention and by a codebook, and widens the rare classes by extrapolation and mixup.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gen2balance import hardware
from gen2balance.scoring.measures import Vectors

WIDTH = 256
CODEWORDS = 8
FEWEST_FRAMES = 3
BATCH = 64
STEPS = 400
MIN_EPOCHS = 10
LEARNING_RATE = 1e-3


def joined(steps: Sequence[Tensor]) -> Tensor:
    """Each encoder's (clips, steps, width) side by side, with the steps of the coarser ones repeated."""
    length = max(own.shape[1] for own in steps)
    return torch.cat([own[:, [n * own.shape[1] // length for n in range(length)]] for own in steps], -1)


class Move(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.project = nn.Linear(features, WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 4, batch_first=True)
        self.assign = nn.Linear(WIDTH, CODEWORDS)
        self.codebook = nn.Parameter(0.1 * torch.randn(CODEWORDS, WIDTH))
        self.classify = nn.Linear(WIDTH * (1 + CODEWORDS), classes)

    @classmethod
    def of(cls, weights: Mapping[str, Vectors]) -> "Move":
        model = cls(len(weights["centre"]), len(weights["classify.bias"]))
        model.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        return model.eval()

    def pooled(self, frames: Tensor, kept: Tensor) -> Tensor:
        """(clips, frames, features) to one vector a clip, from the frames that are `kept`."""
        states = self.project((frames.float() - self.centre) / self.spread)
        share = (kept / kept.sum(1, keepdim=True))[..., None]
        attended = states + self.attention(states, states, states, key_padding_mask=~kept)[0]
        assigned = self.assign(states).softmax(-1) * share
        residuals = assigned.transpose(1, 2) @ states - assigned.sum(1)[..., None] * self.codebook
        return torch.cat([(attended * share).sum(1), residuals.flatten(1)], 1)

    def forward(self, steps: Sequence[Tensor]) -> Tensor:
        frames = joined(steps)
        return self.classify(self.pooled(frames, torch.ones_like(frames[..., 0], dtype=torch.bool)))


def sampled_frames(size: Tensor, length: int) -> Tensor:
    """(clips, length): which frames a view keeps. `size` runs from 0 for the rarest class, which keeps fewest, to 1."""
    fewest = min(FEWEST_FRAMES, length)
    count = (fewest + size * (length - fewest)).round()
    return torch.rand(len(size), length, device=size.device).argsort(1) < count[:, None]


def mixed_targets(labels: Tensor, partners: Tensor, share: Tensor, sizes: Tensor) -> Tensor:
    """Mixup's targets, raised by up to half for rare classes and lowered as much for common ones."""
    one_hot = F.one_hot(labels, len(sizes)).float()
    return ((share * one_hot + (1 - share) * one_hot[partners]) * (1.5 - sizes)).clamp(0, 1)


def train(
    steps: Sequence[Vectors], labels: Sequence[int], classes: int, seed: int
) -> tuple[dict[str, Vectors], list[float]]:
    """The weights, and each epoch's loss."""
    hardware.one_thread_each()
    torch.manual_seed(seed)
    device = hardware.best_device()
    frames = joined([torch.from_numpy(own) for own in steps])
    targets = torch.tensor(labels)
    counts = targets.bincount(minlength=classes).float().to(device)
    sizes = (counts - counts.min()) / (counts.max() - counts.min()).clamp(min=1)
    model = Move(frames.shape[-1], classes)
    sample = frames[:: max(1, len(frames) // 4000)].float().flatten(0, 1)
    model.centre.copy_(sample.mean(0))
    model.spread.copy_(sample.std(0, correction=0).clamp(min=1e-6))
    model.to(device)
    batches = -(-len(frames) // BATCH)
    epochs = max(MIN_EPOCHS, STEPS // batches)
    optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, epochs * batches)
    beta = torch.distributions.Beta(2.0, 2.0)
    curve = []
    for _ in range(epochs):
        total = torch.zeros((), device=device)
        for batch in torch.randperm(len(frames)).split(BATCH):
            own, truth = frames[batch].to(device), targets[batch].to(device)
            first, second = (model.pooled(own, sampled_frames(sizes[truth], own.shape[1])) for _ in range(2))
            reach = 1 + beta.sample(torch.Size([len(batch), 1])).to(device)
            extrapolated = reach * first + (1 - reach) * second
            partners = torch.randperm(len(batch), device=device)
            share = torch.rand(len(batch), 1, device=device)
            logits = model.classify(share * extrapolated + (1 - share) * extrapolated[partners])
            loss = F.binary_cross_entropy_with_logits(logits, mixed_targets(truth, partners, share, sizes))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            total += loss.detach()
        curve.append(float(total) / batches)
    return {name: value.cpu().contiguous().numpy() for name, value in model.state_dict().items()}, curve


@torch.no_grad()
def probabilities(weights: Mapping[str, Vectors], steps: Sequence[Vectors]) -> Vectors:
    model = Move.of(weights)
    parts = zip(*(torch.from_numpy(own).split(1024) for own in steps), strict=True)
    return np.concatenate([model(part).softmax(1).numpy() for part in parts])
