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
from gen2balance.features.viewer import Viewer


class Source(Protocol):
    repeats: int
    """Views of each clip in a step."""

    def batches(self, batches: Sequence[Indices], rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor | None]]:
        """Tokens (views, groups, n, width), and their positions if they are a subset."""


class Exact:
    """The paper's recipe: fresh pixels through the trunk at every step."""

    def __init__(self, viewer: Viewer, examples: Sequence[Example]) -> None:
        self.viewer, self.examples, self.repeats = viewer, examples, viewer.settings.train.repeats

    def batches(self, batches: Sequence[Indices], rng: np.random.Generator) -> Iterator[tuple[Tensor, None]]:
        def view(job: tuple[int, np.random.Generator]) -> Tensor:
            return self.viewer.training_views(self.examples[job[0]].path, job[1].spawn(self.repeats), same_frames=True)

        clips = ahead(view, ((index, rng.spawn(1)[0]) for batch in batches for index in batch))
        for batch in batches:
            yield torch.cat(list(islice(clips, len(batch)))), None


class Cached:
    """A random stored view of each clip, and a random run of its tokens. Held on the device if it fits."""

    repeats = 1

    def __init__(self, cache: TokenCache, examples: Sequence[Example], where: torch.device) -> None:
        self.cache, self.examples, self.where = cache, examples, where
        self.drawn = cache.shape.share(cache.settings.step_tokens)
        self.views = np.array([example.views for example in examples])
        self.first = np.cumsum(self.views) - self.views
        self.table: Tensor | None = None
        cache.build(examples)
        room = torch.cuda.mem_get_info(where)[0] / 2 if where.type == "cuda" else cache.settings.memory_gb * 1e9
        if self.views.sum() * cache.size <= room:
            table = torch.empty(int(self.views.sum()), cache.size, dtype=torch.uint8, device=where)
            whole = ((np.full(count, index), np.arange(count)) for index, count in enumerate(self.views))
            for first, rows in zip(self.first, ahead(self._read, whole), strict=True):
                table[first : first + len(rows)] = rows
            self.table = table

    def _read(self, job: tuple[Indices, Indices]) -> Tensor:
        rows = torch.empty(len(job[0]), self.cache.size, dtype=torch.uint8, pin_memory=self.where.type == "cuda")
        for row, index, view in zip(rows.numpy(), *job, strict=True):
            self.cache.read(self.examples[index], int(view), row)
        return rows

    def batches(self, batches: Sequence[Indices], rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        shape, kept, order = self.cache.shape, self.cache.kept, np.stack(batches)
        views = rng.integers(self.views[order])
        offsets = torch.from_numpy(rng.integers(kept, size=(*order.shape, shape.groups, 1))).to(self.where)
        run = torch.arange(self.drawn, device=self.where)
        if self.table is None:
            rows = (
                part.to(self.where, non_blocking=True) for part in ahead(self._read, zip(order, views, strict=True))
            )
        else:
            rows = (
                self.table.index_select(0, part) for part in torch.from_numpy(self.first[order] + views).to(self.where)
            )
        for part, offset in zip(rows, offsets, strict=True):
            yield unpack(part, shape, kept, (offset + run) % kept)
