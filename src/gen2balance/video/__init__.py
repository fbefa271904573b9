"""Reading and writing video. Frames are uint8 RGB as a player shows them, shaped (frames, height, width, 3).

A clip's path names a video file, a folder of numbered frames, or a segment of a file (see `names.address`).
"""

from gen2balance.video.inspection import inspect
from gen2balance.video.opening import MAX_BYTES, Unreadable
from gen2balance.video.picture import Frames, middle_square
from gen2balance.video.reading import VideoFile, excerpt, scan, spread
from gen2balance.video.writing import write, write_raw

__all__ = [
    "MAX_BYTES",
    "Frames",
    "Unreadable",
    "VideoFile",
    "excerpt",
    "inspect",
    "middle_square",
    "scan",
    "spread",
    "write",
    "write_raw",
]
