"""What the quality filter is worth.

With --swapped, its AUROC for swapped labels among real generated clips. Otherwise row (g)'s accuracy with a clean and
with a partly mislabelled pool, filtered and not: on validation folds, or with --test on the test clips.
"""

import json
import statistics
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from folds import Bench, Fold, arguments, overrides

from gen2balance import hardware, hub
from gen2balance.config import Filter, Scoring, Settings
from gen2balance.data.listing import list_folder
from gen2balance.features.layout import Example
from gen2balance.files import file_hash
from gen2balance.scoring import measures, questions
from gen2balance.scoring.embeddings import Embeddings
from gen2balance.scoring.encoders.measuring import ImageModel
from gen2balance.scoring.selection import select
from gen2balance.workspace.presets import PRESETS

NOISE = 0.3


def swapped_auroc(made: np.ndarray, real: np.ndarray, draws: int = 200) -> float:
    """Row n of both is of class n. In each draw a fifth of the generated clips pass their labels round."""
    rng, classes, areas = np.random.default_rng(0), np.arange(len(made)), []
    for _ in range(draws):
        chosen, labels = rng.choice(classes, round(len(made) / 5), replace=False), classes.copy()
        labels[chosen] = np.roll(chosen, 1)
        scores = measures.quality([(1, measures.likeness(made, labels.tolist(), real, classes, len(classes)))], labels)
        areas.append((scores[labels == classes][:, None] > scores[chosen]).mean())
    return float(np.mean(areas))


def mislabelled(fold: Fold) -> Fold:
    """A share of the added clips trade places, so that each class keeps its size."""
    rng, added = np.random.default_rng(fold.seed), list(fold.added)
    chosen = sorted(rng.choice(len(added), round(NOISE * len(added)), replace=False))
    for place, other in zip(chosen, np.roll(chosen, len(chosen) // 2), strict=True):
        added[place] = fold.added[other]._replace(label=fold.added[place].label, views=fold.added[place].views)
    return replace(fold, added=added)


def main() -> None:
    parser = arguments(__doc__, runs=10)
    parser.add_argument("--swapped", action="store_true", help="DATA has generated/ and real/, one clip a class")
    parser.add_argument("--test", action="store_true", help="train on train/ and pool/, and score test/")
    parser.add_argument("--thresholds", type=float, nargs="+", default=[Filter().threshold])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        scratch = args.cache or Path(scratch)
        model = hub.locate(Scoring().image_model, download=True)
        classes = sorted(
            {entry.label for entry in list_folder(args.data / ("real" if args.swapped else "train")).entries}
        )
        images = Embeddings(lambda: ImageModel(model, "auto"), scratch / "vectors")
        if args.swapped:
            files = (
                [str(args.data / kind / e.path) for e in list_folder(args.data / kind).entries]
                for kind in ("generated", "real")
            )
            vectors = (images.clips([Example(file_hash(f), f, 0) for f in kind]) for kind in files)
            print(json.dumps({"auroc": round(swapped_auroc(*vectors), 4)}))
            return
        small = Settings().changed(PRESETS["small"] | {"B": 20})
        bench = Bench(args.data, small.changed(overrides(args.set)), scratch)
        clean = [
            bench.final(seed) if args.test else bench.fold(seed) for seed in range(args.first, args.first + args.runs)
        ]
        found = {}
        for pool, folds in (("clean", clean), ("noisy", [mislabelled(fold) for fold in clean])):
            scores = [questions.quality(images, len(classes), fold.added, fold.real) for fold in folds]
            for threshold in (None, *args.thresholds):
                settings = Filter(action="drop", threshold=threshold) if threshold else Filter()
                kept = [
                    select(f.added, dict.fromkeys(range(len(classes)), len(f.added)), s, (), settings)[0]
                    for f, s in zip(folds, scores, strict=True)
                ]
                runs = hardware.prefetch_map(
                    bench.run, [replace(fold, added=added) for fold, added in zip(folds, kept, strict=True)]
                )
                found[f"{pool}, {threshold or 'unfiltered'}"] = {
                    "avg": round(statistics.fmean(run["avg"] for run in runs), 2),
                    "kept": round(sum(map(len, kept)) / sum(len(fold.added) for fold in folds), 3),
                }
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
