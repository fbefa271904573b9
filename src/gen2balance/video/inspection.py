"""What can be learnt of a video at little cost, before any work depends on it."""

import os
from typing import NamedTuple

import av

from gen2balance.names import Span, address
from gen2balance.video.opening import Unreadable, guarded, opened
from gen2balance.video.picture import Display, Frames, fitted
from gen2balance.video.reading import VideoFile, scan

THUMBNAIL_SIDE = 64
CHECKED_BY_HEADERS = "h264"
"""In MP4 and Matroska, damage to it breaks the lengths inside a packet, which shows without decoding it.

HEVC is not trusted so: its decoder drops, with no error, all the frames that depend on a lost one.
"""


class Inspection(NamedTuple):
    seconds: float
    """0 for a single frame."""
    thumbnail: Frames
    """The first frame, shaped (height, width, 3)."""
    is_plain: bool
    """Whether its frames are its packets, shown as they are stored."""
    damaged: Span | None
    """From the first to the last packet that the decoder refuses."""


def inspect(path: str) -> Inspection:
    """Decodes the first frame, and the headers of all the others."""
    file = scan(path)
    count = len(file)
    seconds = float(file.times[-1]) * count / (count - 1) if count > 1 else 0.0
    if os.path.isdir(path):
        file.read(range(count), side=2)
        return Inspection(seconds, file.read([0], side=THUMBNAIL_SIDE)[0], True, None)
    found, trusted = guarded(path, lambda: _from_headers(file, seconds))
    if not (trusted or found.damaged):
        end = scan(address(path, Span(max(0, seconds - 1), seconds))) if seconds > 60 else file
        end.read([len(end) - 1], side=16)
    return found


def _from_headers(file: VideoFile, seconds: float) -> tuple[Inspection, bool]:
    """Also whether the headers can be trusted to show all damage."""
    with opened(file.path) as (container, stream):
        first = None
        refused = []
        has_started = not file.index.to_keyframe
        for number, packet in enumerate(container.demux(stream)):
            has_started = has_started or packet.is_keyframe
            if not has_started:
                continue
            try:
                frames = packet.decode()
            except av.FFmpegError:
                frames = []
                if packet.size:
                    refused.append(float(file.times[min(number, len(file) - 1)]))
            if first is None and frames:
                first = frames[0]
                stream.codec_context.skip_frame = "ALL"
        if first is None:
            raise Unreadable(file.path, f"none of its {len(file)} frames decodes")
        display = Display.of(stream, first)
        (thumbnail,) = fitted(iter([display.show(first, THUMBNAIL_SIDE)]), THUMBNAIL_SIDE)
        damaged = Span(refused[0], refused[-1]) if refused else None
        trusted = stream.codec_context.name == CHECKED_BY_HEADERS and file.index.stamps is not None
        return Inspection(seconds, thumbnail, file.index.is_plain and display.is_plain, damaged), trusted
