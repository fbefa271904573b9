"""How the missing clips of a collection's classes are dealt out to jobs."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gen2balance.synthesis.speed import Speed

RESERVED_SECONDS = 900
"""The least that each job sets aside for loading and compiling a large model."""
SLIGHT_LOADING_SECONDS = 10
"""A model that loads faster than this is not worth sharing a cluster's job for."""
LOADING_SHARE = 0.1
"""A shared job takes no more classes once its loading is down to this share of its rendering."""
MAX_CLIPS = 5000
"""A job holds all its encoded prompts in memory, at about 1 MB each."""
Share = dict[int, slice]
"""One job's work: the number of each of its classes, and which of that class's missing clips it makes."""


class Dealing(NamedTuple):
    """All that decides the jobs for some clips, and so their price."""

    speed: Speed
    job_minutes: float
    local_gpus: int = 0
    """How many GPUs there are, if the jobs run on this machine."""

    def jobs(self, counts: Sequence[int]) -> list[Share]:
        """For so many clips of each class."""
        if self.local_gpus:
            return list(by_gpu(counts, self.local_gpus))
        return list(by_class(counts, self.speed, self.job_minutes))

    def loading_seconds(self, counts: Sequence[int]) -> float:
        return len(self.jobs(counts)) * self.speed.loading

    def seconds(self, counts: Sequence[int]) -> float:
        """With the loading."""
        return sum(counts) * self.speed.seconds + self.loading_seconds(counts)


def _parts(count: int, parts: int) -> list[slice]:
    """Equal, so that none is too small to repay loading the model."""
    return [slice(n * count // parts, (n + 1) * count // parts) for n in range(parts)]


def _most_clips(speed: Speed, job_minutes: float) -> int:
    room = 0.9 * 60 * job_minutes - max(RESERVED_SECONDS, speed.loading)
    if not speed.seconds or (speed.seconds < 1 and room < RESERVED_SECONDS):  # So quick a model needs no such reserve.
        return MAX_CLIPS
    return min(MAX_CLIPS, max(1, int(room / speed.seconds)))


def by_class(counts: Sequence[int], speed: Speed, job_minutes: float) -> Iterator[Share]:
    """A job for each class, or several if one would not end in time. Classes quicker than the loading share jobs."""
    most = _most_clips(speed, job_minutes)
    shared: Share = {}
    held = 0
    for number, count in enumerate(counts):
        is_quick = 0 < count * speed.seconds < speed.loading and speed.loading >= SLIGHT_LOADING_SECONDS
        if not is_quick or count > most:
            yield from ({number: part} for part in _parts(count, math.ceil(count / most)))
            continue
        if held + count > most or LOADING_SHARE * held * speed.seconds >= speed.loading:
            yield shared
            shared = {}
            held = 0
        shared[number] = slice(0, count)
        held += count
    if shared:
        yield shared


def by_gpu(counts: Sequence[int], gpus: int) -> Iterator[Share]:
    """For one machine, which has no time limit: the same work for each GPU, in as few jobs as can be."""
    total = sum(counts)
    jobs = min(total, gpus * math.ceil(total / (gpus * MAX_CLIPS)))
    for part in _parts(total, jobs):
        share = {}
        first = 0
        for number, count in enumerate(counts):
            start = max(0, part.start - first)
            stop = min(count, part.stop - first)
            if start < stop:
                share[number] = slice(start, stop)
            first += count
        yield share
