"""The two sources of tokens for the training loop."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from gen2balance.features.cache import TokenCache, unpack
from gen2balance.features.extractor import FeatureExtractor
from gen2balance.features.frames import Indices
from gen2balance.features.layout import Example
from gen2balance.features.token_noise import TokenNoise
from gen2balance.features.token_sampler import TokenBatch
from gen2balance.hardware import prefetch_map

SAMPLED_CLIPS = 128
"""Those whose first views set the size of the noise."""


class Source(Protocol):
    repeats: int
    """Views of each clip in a step."""

    def batches(self, batches: Sequence[Indices], epoch: int, rng: np.random.Generator) -> Iterator[TokenBatch]:
        """For each batch, its clips' views, with those of one clip together."""


class Exact:
    """The paper's recipe: fresh pixels through the trunk at every step."""

    def __init__(self, extractor: FeatureExtractor, examples: Sequence[Example]) -> None:
        self.extractor = extractor
        self.examples = examples
        self.repeats = extractor.settings.train.repeats

    def batches(self, batches: Sequence[Indices], epoch: int, rng: np.random.Generator) -> Iterator[TokenBatch]:
        def view(job: tuple[int, np.random.Generator]) -> Tensor:
            path = self.examples[job[0]].path
            return self.extractor.training_views(path, job[1].spawn(self.repeats), repeats=self.repeats)

        jobs = ((index, rng.spawn(1)[0]) for batch in batches for index in batch)
        clips = prefetch_map(view, jobs, ahead=len(batches[0]))  # So that the next batch is made during a step.
        for batch in batches:
            yield TokenBatch(torch.cat(list(islice(clips, len(batch)))))


def views_in_turn(clips: Indices, counts: Indices, repeats: int, epoch: int, rng: np.random.Generator) -> Indices:
    """The views (visits, repeats) for an epoch's visits to `clips`, which have `counts` views.

    A clip's views come in turn, so that a short stage sees as many as it can. Its further visits draw at random.
    """
    starts = rng.integers(counts)
    starts[np.unique(clips, return_index=True)[1]] = epoch * repeats
    return (starts[:, None] + np.arange(repeats)) % counts[:, None]


class Cached:
    """Stored views, held on the device if they fit."""

    def __init__(self, cache: TokenCache, examples: Sequence[Example], repeats: int, device: torch.device) -> None:
        self.cache = cache
        self.repeats = cache.settings.step_views or repeats
        self.device = device
        numbers = {example: number for number, example in enumerate(dict.fromkeys(examples))}
        self.clips = list(numbers)
        self.clip_of = np.array([numbers[example] for example in examples])
        self.counts = np.array([clip.views for clip in self.clips])
        self.first = np.cumsum(self.counts) - self.counts
        self.table: Tensor | None = None
        cache.build(self.clips)
        room = torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else cache.settings.memory_gb * 1e9
        if self.counts.sum() * cache.size <= room:
            table = torch.empty(int(self.counts.sum()), cache.size, dtype=torch.uint8, device=device)
            whole = ((np.full(count, clip), np.arange(count)) for clip, count in enumerate(self.counts))
            for first, rows in zip(self.first, prefetch_map(self._read, whole), strict=True):
                table[first : first + len(rows)] = rows
            self.table = table
        self.noise: TokenNoise | None = None
        if cache.settings.token_noise:
            sample = np.arange(0, len(self.clips), -(-len(self.clips) // SAMPLED_CLIPS))
            views = unpack(self._read((sample, np.zeros_like(sample))).to(device), cache.config, cache.kept)
            self.noise = TokenNoise(views.tokens, cache.settings.token_noise)

    def _read(self, job: tuple[Indices, Indices]) -> Tensor:
        rows = torch.empty(len(job[0]), self.cache.size, dtype=torch.uint8, pin_memory=self.device.type == "cuda")
        for row, clip, view in zip(rows.numpy(), *job, strict=True):
            self.cache.read(self.clips[clip], int(view), row)
        return rows

    def batches(self, batches: Sequence[Indices], epoch: int, rng: np.random.Generator) -> Iterator[TokenBatch]:
        visits = self.clip_of[np.concatenate(batches)]
        views = views_in_turn(visits, self.counts[visits], self.repeats, epoch, rng).reshape(len(batches), -1)
        clips = visits.repeat(self.repeats).reshape(views.shape)
        if self.table is None:
            rows = (
                part.to(self.device, non_blocking=True)
                for part in prefetch_map(self._read, zip(clips, views, strict=True))
            )
        else:
            rows = (
                self.table.index_select(0, part) for part in torch.from_numpy(self.first[clips] + views).to(self.device)
            )
        for part in rows:
            batch = unpack(part, self.cache.config, self.cache.kept)
            if self.noise:
                self.noise.add_to(batch.tokens, rng)
            yield batch
