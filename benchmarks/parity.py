"""Row (g) in `cached` mode against `exact` mode, paired over validation folds, with real weights.

The exact arm gives each clip fresh views in every epoch. The folds share those views, which no single run can tell,
and that spares the trunk all but one run's work. Each --arm is a further cached arm, with other settings.
"""

import json
import sys
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from folds import Bench, Fold, arguments, interval
from safetensors.torch import load_file, save

from gen2balance import device
from gen2balance.features.layout import Example
from gen2balance.files import parse_yaml, replace, seed_of


class SharedExact:
    def __init__(self, fresh, repeats: int, examples: Sequence[Example], depth: int) -> None:
        self.fresh, self.examples, self.depth, self.repeats, self.epoch = fresh, examples, depth, repeats, 0

    def batches(self, batches, rng):
        self.epoch += 1
        for batch in batches:
            clips = [self.examples[n] for n in batch]
            yield torch.cat([self.fresh(c.path, c.uid, self.depth, self.epoch) for c in clips]).float(), None


class Jittered:
    """Feature-space augmentation after FroFA (CVPR 2024): each channel of a view shifts by a share of its range."""

    repeats = 1

    def __init__(self, bench: Bench, share: float, examples: Sequence[Example], depth: int) -> None:
        self.source, self.share = bench.cached(examples, depth), share

    def batches(self, batches, rng):
        for tokens, positions in self.source.batches(batches, rng):
            low, high = tokens.flatten(1, 2).aminmax(dim=1)
            shift = low.new_tensor(rng.uniform(-self.share, self.share, low.shape)) * (high - low)
            yield tokens + shift[:, None, None], positions


def cached_arm(bench: Bench, text: str):
    overrides = {key: parse_yaml(value, key) for key, _, value in (part.partition("=") for part in text.split())}
    jitter = overrides.pop("jitter", 0)
    arm = bench.variant(overrides)
    return lambda fold_of: arm.run(fold_of(arm), source=partial(Jittered, arm, jitter) if jitter else None)


def main() -> None:
    parser = arguments(__doc__, runs=15)
    parser.add_argument("--arm", action="append", default=[], help="such as 'cache.max_views=2 jitter=0.1'")
    parser.add_argument("--test", type=int, default=0, metavar="SEEDS", help="then score the defaults on test/")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.data, args.set, args.cache or Path(scratch))
        repeats = bench.settings.train.repeats

        def fresh(path: str, uid: str, depth: int, epoch: int) -> torch.Tensor:
            if not (file := bench.scratch / f"exact-{repeats}" / f"{uid}.{depth}.{epoch}").exists():
                rngs = np.random.default_rng(seed_of("exact", uid, depth, epoch)).spawn(repeats)
                replace(file, save({"tokens": bench.viewer.training_views(path, rngs, same_frames=True).half()}))
            return load_file(file, str(bench.where))["tokens"]

        arms = {
            "exact": lambda fold_of: bench.run(fold_of(bench), source=partial(SharedExact, fresh, repeats)),
            "cached": cached_arm(bench, ""),
        }
        others = {text: cached_arm(bench, text) for text in args.arm}
        found = {"folds": compare(arms | others, Bench.fold, range(args.first, args.first + args.runs))}
        if args.test:
            found["test"] = compare(arms, Bench.final, range(args.test))
    print(json.dumps(found, indent=1))


def compare(arms, fold, seeds: Sequence[int]) -> dict:
    def run(seed: int) -> dict[str, dict[str, float]]:
        def fold_of(bench: Bench) -> Fold:
            return fold(bench, seed)

        found = {name: arm(fold_of) for name, arm in arms.items()}
        print(seed, json.dumps(found), file=sys.stderr, flush=True)
        return found

    runs = list(device.ahead(run, seeds))
    return {
        name: {
            group: {
                "accuracy": interval([run[name][group] for run in runs])["mean"],
                "minus_exact": interval([run[name][group] - run["exact"][group] for run in runs]),
            }
            for group in ("avg", "few")
        }
        for name in arms
    }


if __name__ == "__main__":
    main()
