"""Whole clips as small H.264 files, which every browser plays whatever the original's codec."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from gen2balance import video
from gen2balance.video.opening import guarded, opened

LONGEST = 15
"""In seconds. A longer clip is sped up to fit, so that none of it is cut."""
STUDY_SIZE = (384, 256)
STRETCHED = (1.25, 1.85)
"""The study stretches a clip with an aspect ratio in this range to one size, and gives any other black bars."""


def _frames(path: str, fps: int, side: int) -> video.Frames:
    clip = video.scan(path)
    seconds = float(clip.times[-1])
    moments = np.linspace(0, seconds, round(min(seconds, LONGEST) * fps) + 1)
    return clip.read(clip.times.searchsorted(moments).clip(max=len(clip) - 1), side=side)


def _encode(frames: video.Frames, fps: int, crf: int) -> bytes:
    data = io.BytesIO()
    video.write(data, frames, fps, crf=crf, preset="veryfast")
    return data.getvalue()


def small_copy(path: str, side: int = 256, fps: int = 16, crf: int = 25) -> bytes:
    return _encode(_frames(path, fps, side), fps, crf)


def disguised(path: str, fps: int = 16) -> bytes:
    """At one size and rate, and with no sound, so that those do not tell a rater which clips are generated."""
    frames = _frames(path, fps, STUDY_SIZE[1])
    height, width = frames.shape[1:3]
    fit = Image.Image.resize if STRETCHED[0] <= width / height <= STRETCHED[1] else ImageOps.pad
    return _encode(np.stack([np.asarray(fit(Image.fromarray(frame), STUDY_SIZE)) for frame in frames]), fps, 23)


def _plays_as_it_is(path: str) -> bool:
    with opened(path) as (_, stream):
        return (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")


def stored_clip(path: str) -> bytes:
    """A clip of the store. Those are short, and nearly always need no conversion."""
    return Path(path).read_bytes() if guarded(path, lambda: _plays_as_it_is(path)) else small_copy(path)
