"""Row (g) in `cached` mode against `exact` mode, paired over validation folds, with real weights.

The settings are the k100-lt preset's, with a small backbone and small classes. `cache.class_views` shrinks with B, so a
clip has as many views as in K100-LT, and each is seen as often. Each --arm is a cached arm with other settings.

The arms share no augmentation. Every run of a cached arm draws its own views. The exact arm never sees a view twice in
a run, but its runs take one store of views, each in its own order, which spares the trunk all but one run's work.
"""

import json
import math
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from folds import Bench, Fold, arguments, interval, overrides

from gen2balance import files, hardware
from gen2balance.config import Settings
from gen2balance.features.cache import view_rng
from gen2balance.features.layout import Example
from gen2balance.features.token_sampler import TokenBatch
from gen2balance.files import file_hash, read_json, temporary_path
from gen2balance.names import digest, seed_of
from gen2balance.planning.code import Code
from gen2balance.workspace.presets import PRESETS

SMALLER = {"B": 16, "backbone": {"model": "facebook/dinov2-small", "frames": 2, "size": 84}, "video.stride": 8}
HELD_OUT = 1 / 3


def scaled_down(changes: dict) -> Settings:
    full = Settings().changed(PRESETS["k100-lt"])
    small = full.changed(SMALLER).changed(changes)
    return small.changed({"cache.class_views": math.ceil(small.cache.class_views * small.B / full.B)})


class FreshViews:
    """For each clip, as many whole views as both stages ask for."""

    def __init__(self, bench: Bench) -> None:
        train = bench.settings.train
        self.bench, self.repeats, self.epochs = bench, train.repeats, train.epochs + train.stage2_epochs
        self.folder = bench.scratch / f"exact-{self.epochs}x{self.repeats}"
        clips = {clip.uid: clip for clip in map(bench.example, bench.entries)}
        self.views = dict(zip(clips, hardware.prefetch_map(self._stored, clips.values()), strict=True))

    def _stored(self, clip: Example) -> np.ndarray:
        """(epochs, repeats, groups, tokens, width)"""
        if not (file := self.folder / clip.uid).exists():
            rngs = [view_rng(f"exact {clip.uid}", view) for view in range(self.epochs * self.repeats)]
            views = self.bench.extractor.training_views(clip.path, rngs, repeats=self.repeats)
            with temporary_path(file) as unfinished, unfinished.open("wb") as out:
                np.save(out, views.half().unflatten(0, (self.epochs, -1)).cpu().numpy())
                unfinished.replace(file)
        return np.load(file, mmap_mode="r")


class Exact:
    """A stage's source of tokens."""

    def __init__(self, fresh: FreshViews, seed: int, examples: Sequence[Example], depth: int) -> None:
        self.repeats, self.device = fresh.repeats, fresh.bench.device
        self.views = [fresh.views[clip.uid] for clip in examples]
        self.first = depth * fresh.bench.settings.train.epochs
        self.orders = [np.random.default_rng(seed_of(clip.uid, seed)).permutation(fresh.epochs) for clip in examples]

    def batches(self, batches, epoch, rng):
        for batch in batches:
            views = np.concatenate([self.views[n][self.orders[n][self.first + epoch]] for n in batch])
            yield TokenBatch(torch.from_numpy(views).to(self.device).float())


def redrawn(fold: Fold, draw: int) -> Fold:
    """A clip's name seeds its cached views, so new names give this run a draw of its own."""
    real, added = (
        [clip._replace(uid=digest([clip.uid, fold.seed, draw])) for clip in clips] for clips in (fold.real, fold.added)
    )
    return replace(fold, real=real, added=added)


def compare(bench: Bench, arms: dict[str, Settings], seeds: Sequence[int], draws: int) -> dict:
    scripts = [file_hash(Path(__file__).with_name(name)) for name in ("parity.py", "folds.py")]
    kept = bench.scratch / f"runs-{digest([Code().everything(), scripts])}"
    fresh = FreshViews(bench)

    def run(job: tuple[int, str, int]) -> dict[str, float]:
        seed, name, draw = job
        arm = bench.variant(arms[name])
        if not (file := kept / f"{seed}-{draw}-{digest(arm.settings.model_dump())}").exists():
            fold = arm.fold(seed)
            is_exact = arm.settings.train.mode == "exact"
            found = arm.run(fold, source=partial(Exact, fresh, seed)) if is_exact else arm.run(redrawn(fold, draw))
            files.replace(file, json.dumps(found))
        print(*job, file.read_text(), file=sys.stderr, flush=True)
        return read_json(file)

    counts = dict.fromkeys(arms, draws) | {"exact": 1}
    jobs = [(seed, name, draw) for seed in seeds for name in arms for draw in range(counts[name])]
    runs = dict(zip(jobs, hardware.prefetch_map(run, jobs), strict=True))

    def by_fold(name: str, group: str) -> np.ndarray:
        return np.array([np.mean([runs[seed, name, draw][group] for draw in range(counts[name])]) for seed in seeds])

    return {
        name: {
            group: {
                "accuracy": round(by_fold(name, group).mean(), 2),
                "minus_exact": interval(by_fold(name, group) - by_fold("exact", group)),
            }
            for group in ("avg", "few")
        }
        for name in arms
    }


def main() -> None:
    parser = arguments(__doc__, runs=30)
    parser.add_argument("--arm", action="append", default=[], help="such as 'cache.tokens=0.25 cache.token_noise=0'")
    parser.add_argument("--draws", type=int, default=1, help="runs of each cached arm on a fold, which are averaged")
    parser.add_argument("--classes", type=int, help="only the first classes, for a larger backbone")
    args = parser.parse_args()
    changes = overrides(args.set)
    arms = {"exact": {"train.mode": "exact"}, "cached": {}} | {text: overrides(text.split()) for text in args.arm}
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.data, scaled_down(changes), args.cache or Path(scratch), HELD_OUT, args.classes)
        settings = {name: scaled_down(changes | own) for name, own in arms.items()}
        print(json.dumps(compare(bench, settings, range(args.first, args.first + args.runs), args.draws), indent=1))


if __name__ == "__main__":
    main()
