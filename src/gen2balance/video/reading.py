"""Reads the frames of a clip: a video file, a segment of one, or a folder of frames."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from gen2balance.errors import UserError, first_line
from gen2balance.files import frame_files
from gen2balance.names import parse_address
from gen2balance.video import packets
from gen2balance.video.opening import Unreadable, check_size, guarded, opened
from gen2balance.video.packets import FrameIndex
from gen2balance.video.picture import Display, Frames, fitted

SEEK_FRAMES = 120
FOLDER_FPS = 30
"""A folder of frames has no clock of its own."""


@dataclass(frozen=True)
class VideoFile:
    """A clip whose frames have been counted. For a segment, frames and times start at the segment's own start."""

    path: Path | str
    index: FrameIndex

    @property
    def times(self) -> NDArray[np.float64]:
        return self.index.times

    def __len__(self) -> int:
        return len(self.times)

    def evenly(self, count: int) -> NDArray[np.int64]:
        """The numbers of the middle frames of `count` equal parts."""
        return ((np.arange(count) + 0.5) * len(self) / count).astype(np.int64)

    def read(self, indices: Sequence[int] | NDArray[np.int64], reader: str = "pyav", side: int | None = None) -> Frames:
        """Those frames, each decoded once, with the short side reduced to at most `side`."""
        wanted, back = np.unique(indices, return_inverse=True)
        return np.stack(guarded(self.path, lambda: fitted(self._frames(wanted.tolist(), reader, side), side)))[back]

    def _frames(self, wanted: list[int], reader: str, side: int | None) -> Iterator[Frames]:
        if os.path.isdir(self.path):
            return _pictures(self.path, wanted)
        if reader == "decord" and _suits_decord(self):
            return _decord_frames(self, wanted)
        return self._pyav(wanted, side)

    def _pyav(self, wanted: list[int], side: int | None) -> Iterator[Frames]:
        stamps = self.index.stamps
        # An AVI file may end in a few packets that only say "the same picture again".
        allowed_missing = max(2, len(self) // 10)
        with opened(self.path, will_seek=self.index.seek is not None) as (container, stream):
            if self.index.seek is not None:
                container.seek(self.index.seek, stream=stream)
            frames = decoded(container, stream, allowed_missing, to_keyframe=self.index.to_keyframe)
            at = -1 - self.index.skip
            frame = None
            display = None
            for index in wanted:
                if stamps is not None and index - max(at, -1) > SEEK_FRAMES:
                    frames = _from_before(container, stream, self.index, index, allowed_missing)
                    at = -1
                while at < index and (following := next(frames, None)) is not None:
                    frame = following
                    at = at + 1 if stamps is None else int(np.searchsorted(stamps, frame.pts, "right")) - 1
                if frame is None or index - at > allowed_missing:
                    raise Unreadable(self.path, f"only {max(0, at + 1)} of its {len(self)} frames decode")
                display = display or Display.of(stream, frame)
                yield display.show(frame, side)


def decoded(container: Any, stream: Any, allowed_errors: int = 0, *, to_keyframe: bool = False) -> Iterator[Any]:
    """The frames from here on. As in a player, the last picture stays up over a few packets that do not decode."""
    waiting = container.demux(stream)
    first_pts = None
    if to_keyframe:
        waiting = dropwhile(lambda packet: not packet.is_keyframe, waiting)
    last: list[Any] = []
    for number, packet in enumerate(waiting):
        if to_keyframe and number == 0:
            first_pts = packet.pts
        try:
            frames = packet.decode()
        except av.FFmpegError:
            allowed_errors -= 1
            if allowed_errors < 0:
                raise
            frames = last
        for frame in frames:
            is_leading = not last and None not in (first_pts, frame.pts) and frame.pts < first_pts
            if not is_leading:
                last = [frame]
                yield frame


def _from_before(container: Any, stream: Any, clip: FrameIndex, index: int, allowed_errors: int) -> Iterator[Any]:
    """Frames from a key frame at or before `index`. With open groups of pictures, a seek can land after it."""
    assert clip.stamps is not None
    top = clip.stamps[0] if clip.seek is None else clip.seek
    for stamp in (clip.stamps[index], clip.stamps[max(0, index - SEEK_FRAMES)], top):
        container.seek(int(stamp), stream=stream)
        frames = decoded(container, stream, allowed_errors)
        if (first := next(frames, None)) is not None and first.pts <= clip.stamps[index]:
            return chain([first], frames)
    return iter(())


def _suits_decord(file: VideoFile) -> bool:
    """decord seeks to the wrong frames in other containers, and corrects nothing but rotation."""
    if file.index.stamps is None or not file.index.is_plain:
        return False
    with opened(file.path) as (container, stream):
        first = next(decoded(container, stream), None)
        return first is not None and Display.of(stream, first).is_plain


def _decord_frames(file: VideoFile, wanted: list[int]) -> Iterator[Frames]:
    try:
        import decord  # Only here: imported before torch, it can crash CUDA's start-up.
    except ImportError:
        raise UserError("decord is not installed on this machine. Set video.reader to pyav.") from None
    try:
        # A tolerance of 0 makes decord raise where it would repeat another frame.
        reader = decord.VideoReader(os.path.abspath(file.path), num_threads=1, fault_tol=0)
        hidden = len(reader) - len(file)
        if hidden:
            raise RuntimeError(f"it counts {len(reader)} frames where there are {len(file)}")
        for start in range(0, len(wanted), 16):
            yield from reader.get_batch(wanted[start : start + 16]).asnumpy()
    except (RuntimeError, decord.DECORDError) as error:
        cause = first_line(error)
        raise Unreadable(file.path, f"decord cannot read it ({cause}); set video.reader to pyav") from None


def _pictures(folder: Path | str, wanted: list[int]) -> Iterator[Frames]:
    from PIL import Image, ImageOps

    names = frame_files(folder)
    for index in wanted:
        try:
            with Image.open(Path(folder, names[index]), formats=["JPEG", "PNG", "BMP", "WEBP"]) as picture:
                check_size(folder, *picture.size)
                yield np.asarray(ImageOps.exif_transpose(picture).convert("RGB"))
        except (OSError, SyntaxError, Image.DecompressionBombError):  # Pillow's errors for a damaged file.
            raise Unreadable(folder, f"its frame {names[index]} is not a readable picture") from None


def scan(path: Path | str) -> VideoFile:
    """Counts a clip's frames without decoding them, and refuses a file that is cut off."""
    return guarded(path, lambda: _scan(path))


def _scan(path: Path | str) -> VideoFile:
    file, span = parse_address(str(path))
    if os.path.isdir(file):
        count = len(frame_files(file))
        if span or not count:
            reason = "a folder of frames has no clock to cut it by" if count else "it holds no numbered frames"
            raise Unreadable(path, reason)
        return VideoFile(path, FrameIndex(np.arange(count) / FOLDER_FPS))
    return VideoFile(file, packets.segment(file, span)) if span else VideoFile(path, packets.whole(path))


def spread(path: Path | str, count: int, side: int | None = None) -> Frames:
    """The middle frames of `count` equal parts of a video."""
    video = scan(path)
    return video.read(video.evenly(count), side=side)


def excerpt(path: Path | str, seconds: float, fps: int, side: int) -> Frames:
    """The middle seconds of a video, at their true speed."""
    video = scan(path)
    length = min(seconds, video.times[-1])
    moments = (video.times[-1] - length) / 2 + np.arange(max(1, round(length * fps))) / fps
    return video.read(video.times.searchsorted(moments).clip(max=len(video) - 1), side=side)
