"""Catches the clips that a faulty kernel or checkpoint gives without any error."""

import numpy as np
from numpy.typing import NDArray

from gen2balance.video import Frames

BLOCK = 16


class BadClip(Exception):
    pass


def _correlation(a: NDArray[np.float32], b: NDArray[np.float32]) -> float:
    a = a - a.mean()
    b = b - b.mean()
    return float((a * b).mean() / (a.std() * b.std() + 1e-6))


def check(frames: Frames) -> None:
    some = frames[:: max(1, len(frames) // 8)]
    grey = some[..., 0].astype(np.float32)  # A channel at a time, since `mean` is slow over so short an axis.
    grey += some[..., 1]
    grey += some[..., 2]
    grey /= 3
    if np.median(grey.std(axis=(1, 2))) < 1:
        raise BadClip("blank")
    if len(frames) > 1 and (np.abs(grey - grey[0]) > 3).mean(axis=(1, 2)).max() < 2e-4:
        raise BadClip("frozen")
    rows = grey.shape[1] // BLOCK
    columns = grey.shape[2] // BLOCK
    if min(rows, columns) >= 8:  # Decoded latent noise is smooth from pixel to pixel, and shows only at this scale.
        grey = grey[:, : rows * BLOCK, : columns * BLOCK].reshape(-1, rows, BLOCK, columns, BLOCK).mean(axis=(2, 4))
        limit = 0.3
    else:
        limit = 0.03
    alike = [_correlation(grey[:, 1:], grey[:, :-1]), _correlation(grey[:, :, 1:], grey[:, :, :-1])]
    if len(grey) > 1:
        alike.append(_correlation(grey[1:], grey[:-1]))
    if max(map(abs, alike)) < limit:
        raise BadClip("noise")
