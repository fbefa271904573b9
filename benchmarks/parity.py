"""Row (g) in `cached` mode against `exact` mode, paired over validation folds, with real weights.

The exact arm gives each clip fresh views in every epoch. The folds share those views, which no single run can tell,
and that spares the trunk all but one run's work.
"""

import json
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from folds import Bench, arguments, interval

from gen2balance import device
from gen2balance.features.layout import Example
from gen2balance.files import seed_of


class SharedExact:
    def __init__(self, fresh, examples: Sequence[Example], depth: int, repeats: int) -> None:
        self.fresh, self.examples, self.depth, self.repeats, self.epoch = fresh, examples, depth, repeats, 0

    def batches(self, batches, rng):
        self.epoch += 1
        for batch in batches:
            yield (
                torch.cat(
                    [self.fresh(self.examples[n].path, self.examples[n].uid, self.depth, self.epoch) for n in batch]
                ).float(),
                None,
            )


def main() -> None:
    args = arguments(__doc__, runs=15).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args.data, args.set, args.cache or Path(scratch))
        repeats = bench.settings.train.repeats

        @cache
        def fresh(path: str, uid: str, depth: int, epoch: int) -> torch.Tensor:
            rngs = np.random.default_rng(seed_of("exact", uid, depth, epoch)).spawn(repeats)
            return bench.viewer.training_views(path, rngs, same_frames=True).half()

        def pair(seed: int) -> dict[str, dict[str, float]]:
            fold = bench.fold(seed)
            exact = bench.run(fold, source=lambda examples, depth: SharedExact(fresh, examples, depth, repeats))
            return {"exact": exact, "cached": bench.run(fold)}

        runs = list(device.ahead(pair, range(args.first, args.first + args.runs)))
    summary = {
        group: {
            **{mode: interval([run[mode][group] for run in runs])["mean"] for mode in ("exact", "cached")},
            "cached_minus_exact": interval([run["cached"][group] - run["exact"][group] for run in runs]),
        }
        for group in ("avg", "few")
    }
    print(json.dumps(summary | {"runs": runs}))


if __name__ == "__main__":
    main()
