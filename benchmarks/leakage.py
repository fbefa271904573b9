"""How many held-out clips share a source video with a training clip, by a list that gives the true sources."""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from gen2balance.config import Dataset
from gen2balance.data.annotations import read_list
from gen2balance.data.manifest import Manifest
from gen2balance.data.probe import Prober
from gen2balance.data.survey import survey


def leaked(dataset: Dataset, truth: Path, prober: Prober) -> float:
    sources = {str(truth.parent / entry.path): entry.source for entry in read_list(truth).entries}
    found = survey(dataset, None, Path, Manifest([]), prober)
    trained = {sources[found.path(clip)] for clip in found.manifest.split("train")}
    return statistics.fmean(sources[found.path(clip)] in trained for clip in found.manifest.split("test"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders")
    parser.add_argument("list", type=Path, help="the same clips, with a `source` column")
    parser.add_argument("--seeds", type=int, default=20)
    args = parser.parse_args()
    ways = {
        "list": {"train": str(args.list)},
        "folder": {"train": str(args.folder)},
        "folder, look_alikes off": {"train": str(args.folder), "look_alikes": False},
    }
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        prober = Prober(Path(scratch, "files.json"))
        for name, settings in ways.items():
            shares = [leaked(Dataset(**settings, seed=seed), args.list, prober) for seed in range(args.seeds)]
            figures = {"default seed": shares[0], "mean": statistics.fmean(shares), "worst": max(shares)}
            found[name] = {key: round(value, 3) for key, value in figures.items()}
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
