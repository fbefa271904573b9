"""Writes clips."""

from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from numpy.typing import NDArray

from gen2balance.video.picture import Frames


def write(
    target: Path | IO[bytes],
    frames: NDArray[Any],
    fps: int,
    crf: int = 18,
    preset: str = "medium",
) -> None:
    """Writes H.264 in MP4, from uint8 frames or from floats in [0, 1]."""
    if frames.dtype != np.uint8:
        frames = (frames.clip(0, 1) * 255).round().astype(np.uint8)
    height, width = (max(2, n - n % 2) for n in frames.shape[1:3])
    with av.open(str(target) if isinstance(target, Path) else target, "w", format="mp4") as container:
        # Without cpu-independent, x264's bytes vary from run to run with what was in memory.
        options = {"crf": str(crf), "preset": preset, "threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream(
            "libx264", rate=fps, options=options, width=width, height=height, pix_fmt="yuv420p"
        )
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
        container.mux(stream.encode())


def write_raw(target: Path, frames: Frames, fps: int = 30) -> None:
    """Writes frames that read back exactly."""
    with av.open(str(target), "w", format="nut") as container:
        height, width = frames.shape[1:3]
        stream = container.add_stream("rawvideo", rate=fps, width=width, height=height, pix_fmt="rgb24")
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
