"""Which frames make a view."""

import numpy as np
from numpy.typing import NDArray

from gen2balance.config import CLOCK, Video

Indices = NDArray[np.int64]


def timeline(times: NDArray[np.float64], video: Video, view_frames: int = 0) -> Indices:
    """The file's frame at each tick of the clock. Without it, motion at 16 fps would look 1.9 times too fast.

    A clip that is shorter than a view of `view_frames` is slowed to fill one, except under the paper's fixed stride.
    """
    if video.sampling == "stride" or len(times) == 1:
        return np.arange(len(times))
    seconds = times[-1] * len(times) / (len(times) - 1)
    ticks = np.arange(max(1, round(seconds * CLOCK))) / CLOCK
    if video.is_short(seconds, view_frames):
        view_ticks = view_frames * video.stride
        ticks = np.arange(view_ticks) * (seconds / view_ticks)
    return np.searchsorted((times[1:] + times[:-1]) / 2, ticks)


def _padded(indices: Indices, frames: int) -> Indices:
    return np.pad(indices, (0, max(0, frames - len(indices))), mode="edge")


def training_frames(length: int, frames: int, stride: int, rng: np.random.Generator) -> Indices:
    """Frames spread over a random window. A clip too short for one is padded with its last frame."""
    span = frames * stride
    if length <= span:
        return _padded(np.linspace(0, length, max(1, length // stride)).clip(max=length - 1).astype(np.int64), frames)
    return rng.integers(length - span) + np.linspace(0, span, frames).clip(max=span - 1).astype(np.int64)


def scoring_frames(length: int, frames: int, stride: int, windows: int) -> list[Indices]:
    """Windows evenly spaced from one end to the other."""
    kept = _padded(np.arange(0, length, stride), frames)
    return [kept[start : start + frames] for start in starts(len(kept) - frames, windows)]


def starts(room: int, count: int) -> list[int]:
    return [room // 2] if count == 1 else [n * room // (count - 1) for n in range(count)]
