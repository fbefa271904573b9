"""The two sources of tokens for the training loop."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gen2balance.device import ahead
from gen2balance.features.cache import TokenCache, unpack
from gen2balance.features.frames import Indices
from gen2balance.features.layout import Example
from gen2balance.features.thinning import Views
from gen2balance.features.viewer import Viewer


class Source(Protocol):
    repeats: int
    """Views of each clip in a step."""

    def batches(self, batches: Sequence[Indices], epoch: int, rng: np.random.Generator) -> Iterator[Views]:
        """For each batch, its clips' views, with those of one clip together."""


class Exact:
    """The paper's recipe: fresh pixels through the trunk at every step."""

    def __init__(self, viewer: Viewer, examples: Sequence[Example]) -> None:
        self.viewer, self.examples, self.repeats = viewer, examples, viewer.settings.train.repeats

    def batches(self, batches: Sequence[Indices], epoch: int, rng: np.random.Generator) -> Iterator[Views]:
        def view(job: tuple[int, np.random.Generator]) -> Tensor:
            return self.viewer.training_views(self.examples[job[0]].path, job[1].spawn(self.repeats), same_frames=True)

        clips = ahead(view, ((index, rng.spawn(1)[0]) for batch in batches for index in batch))
        for batch in batches:
            yield Views(torch.cat(list(islice(clips, len(batch)))))


def turns(clips: Indices, counts: Indices, repeats: int, epoch: int, rng: np.random.Generator) -> Indices:
    """The views (visits, repeats) for an epoch's visits to `clips`, which have `counts` views.

    A clip's views come in turn, so that a short stage sees as many as it can. Its further visits draw at random.
    """
    starts = rng.integers(counts)
    starts[np.unique(clips, return_index=True)[1]] = epoch * repeats
    return (starts[:, None] + np.arange(repeats)) % counts[:, None]


class Cached:
    """Stored views, held on the device if they fit."""

    def __init__(self, cache: TokenCache, examples: Sequence[Example], repeats: int, where: torch.device) -> None:
        self.cache, self.repeats, self.where = cache, repeats, where
        numbers = {example: number for number, example in enumerate(dict.fromkeys(examples))}
        self.clips, self.clip_of = list(numbers), np.array([numbers[example] for example in examples])
        self.counts = np.array([clip.views for clip in self.clips])
        self.first = np.cumsum(self.counts) - self.counts
        self.table: Tensor | None = None
        cache.build(self.clips)
        room = torch.cuda.mem_get_info(where)[0] / 2 if where.type == "cuda" else cache.settings.memory_gb * 1e9
        if self.counts.sum() * cache.size <= room:
            table = torch.empty(int(self.counts.sum()), cache.size, dtype=torch.uint8, device=where)
            whole = ((np.full(count, clip), np.arange(count)) for clip, count in enumerate(self.counts))
            for first, rows in zip(self.first, ahead(self._read, whole), strict=True):
                table[first : first + len(rows)] = rows
            self.table = table

    def _read(self, job: tuple[Indices, Indices]) -> Tensor:
        rows = torch.empty(len(job[0]), self.cache.size, dtype=torch.uint8, pin_memory=self.where.type == "cuda")
        for row, clip, view in zip(rows.numpy(), *job, strict=True):
            self.cache.read(self.clips[clip], int(view), row)
        return rows

    def batches(self, batches: Sequence[Indices], epoch: int, rng: np.random.Generator) -> Iterator[Views]:
        visits = self.clip_of[np.concatenate(batches)]
        views = turns(visits, self.counts[visits], self.repeats, epoch, rng).reshape(len(batches), -1)
        clips = visits.repeat(self.repeats).reshape(views.shape)
        if self.table is None:
            rows = (
                part.to(self.where, non_blocking=True) for part in ahead(self._read, zip(clips, views, strict=True))
            )
        else:
            rows = (
                self.table.index_select(0, part) for part in torch.from_numpy(self.first[clips] + views).to(self.where)
            )
        return (unpack(part, self.cache.shape, self.cache.kept) for part in rows)
