"""The order of the clips and the learning rate."""

import math

import numpy as np

from gen2balance.features.frames import Indices

REFERENCE_BATCH = 256
FINAL_LR = 1e-6


def balanced_weights(labels: Indices) -> np.ndarray:
    """1 / (C N_y): a class uniformly, then one of its clips (Kang et al. 2020)."""
    counts = np.bincount(labels)
    return 1 / (np.count_nonzero(counts) * counts[labels])


def steps_per_epoch(clips: int, batch_size: int) -> int:
    return max(1, clips // batch_size)


def epoch_batches(labels: Indices, sampler: str, batch_size: int, rng: np.random.Generator) -> list[Indices]:
    """Whole batches only, unless there are too few clips for one."""
    clips = len(labels)
    order = rng.choice(clips, clips, p=balanced_weights(labels)) if sampler == "balanced" else rng.permutation(clips)
    return [order[step * batch_size : (step + 1) * batch_size] for step in range(steps_per_epoch(clips, batch_size))]


def learning_rate(step: int, steps: int, warmup: int, base: float, batch_size: int) -> float:
    """A linear rise from 0, then a cosine, scaled by batch / 256. The rise takes at most half of a short stage."""
    warmup = min(warmup, steps // 2)
    if step < warmup:
        rate = base * step / max(1, warmup - 1)
    else:
        rate = FINAL_LR + (base - FINAL_LR) * (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
    return rate * batch_size / REFERENCE_BATCH
