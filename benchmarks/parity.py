"""Row (g) in `cached` mode against `exact` mode, paired over validation folds, with real weights.

The exact arm gives each clip fresh views in every epoch. The folds share those views, which no single run can tell,
and that spares the trunk all but one run's work. But then the luck of one set of views would not average out over the
folds, so the arms have common random numbers: in stage 1, a clip's nth exact view is augmented as its nth cached one
is. Each --arm is a further cached arm, with other settings.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch
from folds import Bench, arguments, interval
from safetensors.torch import load_file, save

from gen2balance import hardware
from gen2balance.features.cache import view_rng
from gen2balance.features.layout import Example
from gen2balance.features.token_sampler import TokenBatch
from gen2balance.files import file_hash, parse_yaml, read_json, replace
from gen2balance.names import digest
from gen2balance.planning.code import Code


class SharedExact:
    def __init__(self, bench: Bench, examples: Sequence[Example], depth: int) -> None:
        self.bench, self.examples, self.depth, self.repeats = bench, examples, depth, bench.settings.train.repeats

    def fresh(self, clip: Example, epoch: int) -> torch.Tensor:
        bench, first = self.bench, epoch * self.repeats
        if not (file := bench.scratch / f"exact-{self.repeats}" / f"{clip.uid}.{self.depth}.{epoch}").exists():
            name = f"{clip.uid} in stage {self.depth}" if self.depth else clip.uid
            rngs = [view_rng(name, view) for view in range(first, first + self.repeats)]
            replace(file, save({"tokens": bench.extractor.training_views(clip.path, rngs, same_frames=True).half()}))
        return load_file(file, str(bench.device))["tokens"]

    def batches(self, batches, epoch, rng):
        for batch in batches:
            yield TokenBatch(torch.cat([self.fresh(self.examples[n], epoch) for n in batch]).float())


class Jittered:
    """Feature-space augmentation after FroFA (CVPR 2024): each channel of a view shifts by a share of its range."""

    def __init__(self, bench: Bench, share: float, examples: Sequence[Example], depth: int) -> None:
        self.source, self.share, self.repeats = bench.cached(examples, depth), share, bench.settings.train.repeats

    def batches(self, batches, epoch, rng):
        for views in self.source.batches(batches, epoch, rng):
            low, high = views.tokens.flatten(1, 2).aminmax(dim=1)
            shift = low.new_tensor(rng.uniform(-self.share, self.share, low.shape)) * (high - low)
            yield views._replace(tokens=views.tokens + shift[:, None, None])


def cached_arm(bench: Bench, text: str) -> tuple[Bench, Callable | None]:
    overrides = {key: parse_yaml(value, key) for key, _, value in (part.partition("=") for part in text.split())}
    jitter = overrides.pop("jitter", 0)
    arm = bench.variant(overrides)
    return arm, partial(Jittered, arm, jitter) if jitter else None


def main() -> None:
    parser = arguments(__doc__, runs=15)
    parser.add_argument("--arm", action="append", default=[], help="such as 'cache.max_views=2 jitter=0.1'")
    parser.add_argument("--test", action="store_true", help="train on train/ and pool/, and score test/")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.data, args.set, args.cache or Path(scratch))
        arms = {"exact": (bench, partial(SharedExact, bench)), "cached": (bench, None)}
        arms |= {text: cached_arm(bench, text) for text in args.arm}
        found = compare(arms, Bench.final if args.test else Bench.fold, range(args.first, args.first + args.runs))
    print(json.dumps(found, indent=1))


def compare(arms, fold, seeds: Sequence[int]) -> dict:
    scripts = [file_hash(Path(__file__).with_name(name)) for name in ("parity.py", "folds.py")]
    code = digest([Code().everything(), scripts])

    def scores(name: str, seed: int) -> dict[str, float]:
        bench, source = arms[name]
        drawn = fold(bench, seed)
        key = digest([name, repr(drawn), bench.settings.model_dump(), code])
        if not (file := bench.scratch / "runs" / key).exists():
            replace(file, json.dumps(bench.run(drawn, source=source)))
        return read_json(file)

    def run(seed: int) -> dict[str, dict[str, float]]:
        found = {name: scores(name, seed) for name in arms}
        print(seed, json.dumps(found), file=sys.stderr, flush=True)
        return found

    runs = list(hardware.prefetch_map(run, seeds))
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
