"""Encodes and stores clips on other threads, while the next ones render."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Self

import numpy as np
from filelock import BaseFileLock

from gen2balance import hardware, video
from gen2balance.clipdir import ClipDir, Record

MAX_ENCODERS = 6


class ClipSaver:
    """Clips are encoded side by side, since a GPU may render one faster than a core encodes it, and stored in order.

    Leaving its block, even on a signal, waits for every clip that it was given.
    """

    def __init__(self, fps: int, hold: int) -> None:
        self.fps = fps
        self.hold = hold
        self.encoders = min(MAX_ENCODERS, max(1, hardware.cores() - 1))
        self._pool = ThreadPoolExecutor(self.encoders)
        self._pending: deque[Future[None]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, fault: type[BaseException] | None, *_: object) -> None:
        self._pool.shutdown()
        if not fault:
            for saving in self._pending:
                saving.result()

    def save(self, clip_dir: ClipDir, clip: str, frames: video.Frames, record: Record, lease: BaseFileLock) -> None:
        """Takes over the clip's lease, and releases it when the clip is stored or has failed to be."""
        earlier = list(self._pending)

        def work() -> None:
            try:
                with clip_dir.store.scratch() as file:
                    video.write(file, np.repeat(frames, self.hold, axis=0), self.fps)
                    wait(earlier)
                    clip_dir.add(clip, file, record)
            finally:
                lease.release()
                earlier.clear()

        self._pending.append(self._pool.submit(work))

    def catch_up(self, queued: int) -> None:
        """Waits until at most so many clips wait for an encoder. Raises the fault of any clip that it waited for."""
        while len(self._pending) > self.encoders + queued:
            self._pending.popleft().result()
