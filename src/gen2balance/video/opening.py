"""Opens a video file within limits, and turns any failure of a decoder into one error."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import av

from gen2balance.errors import UserError

FileState = tuple[str, int, int]

MAX_BYTES = 50 * 10**9
MAX_PIXELS = 8192 * 4320
MAX_FRAMES = 2_000_000
READ_SECONDS = 300.0
# Playlists and concat scripts would make FFmpeg open other files or the network.
FORMATS = (
    "mov,matroska,avi,gif,mpeg,mpegts,mpegvideo,flv,asf,ogg,mxf,m4v,h264,hevc,yuv4mpegpipe,dv,dhav,rm,ivf,nut,wtv,mjpeg"
)
_IDLE: deque[tuple[FileState, Any]] = deque(maxlen=16)
"""Recordings that were left open for their next segment, since opening a long MP4 reads the index of all its frames."""
_IDLE_LOCK = threading.Lock()


class Unreadable(UserError):
    def __init__(self, path: Path | str, reason: str) -> None:
        super().__init__(f"{path}: {reason}")
        self.reason = reason


def guarded[T](path: Path | str, work: Callable[[], T]) -> T:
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
        raise Unreadable(path, f"not a readable video ({error.strerror or error})") from None


def check_size(path: Path | str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(path, f"{width} x {height} is over the limit of 8192 x 4320 pixels")


def _open(path: Path | str) -> Any:
    options = {"format_whitelist": FORMATS}
    return av.open(f"file:{os.path.abspath(path)}", container_options=options)


def _take_idle(file: FileState) -> Any:
    with _IDLE_LOCK:
        for idle in _IDLE:
            if idle[0] == file:
                _IDLE.remove(idle)
                return idle[1]
    return None


@contextmanager
def opened(path: Path | str, *, will_seek: bool = False) -> Iterator[tuple[Any, Any]]:
    """The container and its video stream. A caller that `will_seek` first may get one that has been read before."""
    status = os.stat(path)
    if status.st_size > MAX_BYTES:
        raise Unreadable(path, f"over the limit of {MAX_BYTES // 10**9} GB a file")
    file = (os.path.abspath(path), status.st_size, status.st_ctime_ns)
    container = (_take_idle(file) if will_seek else None) or _open(path)
    with ExitStack() as closing:
        closing.enter_context(container)
        stream: Any = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise Unreadable(path, "it has no video that FFmpeg can decode")
        if stream.disposition & av.stream.Disposition.attached_pic:
            raise Unreadable(path, "it has a cover picture, and no video")
        check_size(path, stream.codec_context.width, stream.codec_context.height)
        if not stream.codec_context.is_open:
            stream.codec_context.thread_count = 1
        yield container, stream
        if will_seek and container.format.name.startswith("mov"):
            closing.pop_all()
            with _IDLE_LOCK:
                _IDLE.append((file, container))
