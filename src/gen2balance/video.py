"""Reading and writing video. Frames are upright uint8 RGB, shaped (frames, height, width, 3)."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any, TypeVar

import av
import numpy as np
from numpy.typing import NDArray

from gen2balance.errors import UserError

Frames = NDArray[np.uint8]
T = TypeVar("T")

MAX_BYTES = 50 * 10**9
MAX_PIXELS = 8192 * 4320
MAX_FRAMES = 2_000_000
READ_SECONDS = 300.0
SEEK_FRAMES = 120
# Playlists and concat scripts would make FFmpeg open other files or the network.
FORMATS = "mov,matroska,avi,gif,mpeg,mpegts,mpegvideo,flv,asf,ogg,mxf,m4v,h264,hevc,yuv4mpegpipe,dv"


class Unreadable(UserError):
    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def _guarded(path: Path | str, work: Callable[[], T]) -> T:
    """Runs a decoder in a thread that can be abandoned, since a hung decoder cannot be interrupted."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        return future.result(READ_SECONDS)
    except TimeoutError:
        raise Unreadable(path, f"the reader gave no answer in {READ_SECONDS:.0f} s") from None
    except FileNotFoundError:
        raise Unreadable(path, "the file is missing") from None
    except (av.FFmpegError, OSError) as error:
        raise Unreadable(path, f"not a readable video ({error.strerror})") from None


@contextmanager
def _opened(path: Path | str) -> Iterator[tuple[Any, Any]]:
    if os.stat(path).st_size > MAX_BYTES:
        raise Unreadable(path, f"over the limit of {MAX_BYTES // 10**9} GB a file")
    options = {"format_whitelist": FORMATS}
    with av.open(f"file:{os.path.abspath(path)}", container_options=options, metadata_errors="ignore") as container:
        stream: Any = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise Unreadable(path, "it has no video that FFmpeg can decode")
        if stream.width * stream.height > MAX_PIXELS:
            raise Unreadable(path, f"{stream.width} x {stream.height} is over the limit of 8192 x 4320 pixels")
        stream.codec_context.thread_count = 1
        yield container, stream


@dataclass(frozen=True)
class VideoFile:
    """A video whose packets have been counted, since headers misstate the number of frames."""

    path: Path | str
    times: NDArray[np.float64]
    stamps: NDArray[np.int64] | None
    """Each frame's time stamp, if seeking to it can be trusted."""

    def __len__(self) -> int:
        return len(self.times)

    def read(self, indices: Sequence[int] | NDArray[np.int64], reader: str = "pyav", side: int | None = None) -> Frames:
        """Those frames, each decoded once, with the short side reduced to at most `side`."""
        wanted, back = np.unique(indices, return_inverse=True)
        frames = _decord_frames(self, wanted.tolist()) if reader == "decord" else self._pyav(wanted.tolist())
        return np.stack(_guarded(self.path, lambda: _fitted(frames, side)))[back]

    def _pyav(self, wanted: list[int]) -> Iterator[Frames]:
        with _opened(self.path) as (container, stream):
            frames = container.decode(stream)
            at = -1
            frame = None
            for index in wanted:
                if self.stamps is not None and index - at > SEEK_FRAMES:
                    frames = _from_before(container, stream, self.stamps, index)
                    at = -1
                while at < index and (following := next(frames, None)) is not None:
                    frame = following
                    at = at + 1 if self.stamps is None else int(np.searchsorted(self.stamps, frame.pts))
                # An AVI file may end in a few packets that only say "the same picture again".
                if frame is None or index - at > max(2, len(self) // 10):
                    raise Unreadable(self.path, f"only {at + 1} of its {len(self)} frames decode")
                yield np.rot90(frame.to_ndarray(format="rgb24", threads=1), round(frame.rotation / 90))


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
        cause = str(error).strip().splitlines()[0]
        raise Unreadable(file.path, f"decord cannot read it ({cause}); set video.reader to pyav") from None


def _from_before(container: Any, stream: Any, stamps: NDArray[np.int64], index: int) -> Iterator[Any]:
    """Frames from a key frame at or before `index`. With open groups of pictures, a seek can land after it."""
    for back in (0, SEEK_FRAMES, index):
        container.seek(int(stamps[max(0, index - back)]), stream=stream)
        frames = container.decode(stream)
        if (first := next(frames, None)) is not None and first.pts <= stamps[index]:
            return chain([first], frames)
    return iter(())


def _fitted(frames: Iterator[Frames], side: int | None) -> list[Frames]:
    fitted: list[Frames] = []
    for frame in frames:
        height, width = (fitted[0] if fitted else frame).shape[:2]
        if side and min(height, width) > side:
            height, width = (round(n * side / min(height, width)) for n in (height, width))
        if frame.shape[:2] != (height, width):
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
            frame = picture.reformat(width, height, interpolation="AREA", threads=1).to_ndarray().astype(np.uint8)
        fitted.append(frame)
    return fitted


def scan(path: Path | str) -> VideoFile:
    """Counts a video's frames without decoding them, and refuses a file that is cut off."""
    return _guarded(path, lambda: _scan(path))


def _scan(path: Path | str) -> VideoFile:
    with _opened(path) as (container, stream):
        stamps = []
        end = 0.0
        broken = False
        for packet in container.demux():
            if not packet.size:
                continue
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index == stream.index and not packet.is_discard:
                stamps.append(packet.pts)
                broken = packet.is_corrupt
                if len(stamps) > MAX_FRAMES:
                    raise Unreadable(path, f"over the limit of {MAX_FRAMES:,} frames")
        if not stamps:
            raise Unreadable(path, "it has no frames")
        kind = container.format.name.split(",")[0]
        rate = float(stream.average_rate or stream.guessed_rate or 30)
        if broken or _ends_early(container, stream, kind, end, rate):
            raise Unreadable(path, f"it is cut off after {len(stamps)} frames")
        if kind == "avi" or None in stamps or len(set(stamps)) < len(stamps):
            return VideoFile(path, np.arange(len(stamps)) / rate, None)
        ordered = np.sort(np.array(stamps, dtype=np.int64))
        times = (ordered - ordered[0]) * float(stream.time_base)
        return VideoFile(path, times, ordered if kind in ("mov", "matroska") else None)


def _ends_early(container: Any, stream: Any, kind: str, end: float, rate: float) -> bool:
    if kind == "mov":
        last = stream.index_entries[len(stream.index_entries) - 1]
        return last.pos + last.size > container.size
    promised = {"matroska": (container.duration or 0) / av.time_base, "avi": stream.frames / rate}.get(kind, 0)
    return promised - end > max(0.05 * promised, 3 / rate)


def write(
    target: Path | IO[bytes],
    frames: NDArray[Any],
    fps: int,
    crf: int = 18,
    side: int | None = None,
    preset: str = "medium",
) -> None:
    """Writes H.264 in MP4, from uint8 frames or from floats in [0, 1]. `side` scales them to a square."""
    if frames.dtype != np.uint8:
        frames = (frames.clip(0, 1) * 255).round().astype(np.uint8)
    height, width = (side or max(2, n - n % 2) for n in frames.shape[1:3])
    with av.open(str(target) if isinstance(target, Path) else target, "w", format="mp4") as container:
        # Without cpu-independent, x264's bytes vary from run to run with what was in memory.
        options = {"crf": str(crf), "preset": preset, "threads": "1", "x264-params": "cpu-independent=1"}
        stream = container.add_stream("libx264", rate=fps, options=options)
        stream.width = width
        stream.height = height
        stream.pix_fmt = "yuv420p"
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")))
        container.mux(stream.encode())


def middle_square(height: int, width: int) -> tuple[slice, slice]:
    side = min(height, width)
    return slice((height - side) // 2, (height + side) // 2), slice((width - side) // 2, (width + side) // 2)


def spread(path: Path | str, count: int, side: int | None = None) -> Frames:
    """The middle frames of `count` equal parts of a video."""
    video = scan(path)
    return video.read(((np.arange(count) + 0.5) * len(video) / count).astype(np.int64), side=side)


def excerpt(path: Path | str, seconds: float, fps: int, side: int) -> Frames:
    """The middle seconds of a video, at their true speed."""
    video = scan(path)
    length = min(seconds, video.times[-1])
    moments = (video.times[-1] - length) / 2 + np.arange(max(1, round(length * fps))) / fps
    return video.read(video.times.searchsorted(moments).clip(max=len(video) - 1), side=side)
