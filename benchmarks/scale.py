"""Snakemake and DVC over Table 5 with 140,000 clips in 223 classes, and with a tenth of that.

The generated clips are placeholders, and row (a)'s model stands in for those that would train on them.
"""

import argparse
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
from random_models import backbone
from timing import timed

from gen2balance import video
from gen2balance.files import link
from gen2balance.pipeline import create
from gen2balance.pipeline.planner import Planner
from gen2balance.pipeline.workspace import Workspace

CLASSES = 223


def stand_in(planner: Planner) -> None:
    store, first = planner.workspace.store, planner.experiment("table5", "a").tests[0]
    for lot in planner.lots():
        shelf, records = lot.line.shelf, []
        shelf.folder.mkdir(parents=True)
        for clip, prompt in zip(lot.ids, lot.line.book.prompts(), strict=True):
            shelf.path(clip).write_bytes(data := f"{shelf}/{clip}".encode())
            described = {"prompt": prompt["text"], "settings": lot.line.recipe.identity()}
            records.append({"id": clip, "sha256": hashlib.sha256(data).hexdigest(), "time": 0, **described})
        shelf.put_records(records)
    for experiment in planner.experiments("table5"):
        for test in experiment.tests:
            link(store.checkpoint(first.run.key), store.checkpoint(test.run.key))
            link(store.result(first.key), store.result(test.key))


def measure(clips: int, scratch: Path) -> dict[str, dict[str, float]]:
    space, found, rng = scratch / "workspace", {}, np.random.default_rng(0)
    backbone("videomae", scratch / "backbone")
    for split in ("train", "test"):
        for number in range(CLASSES):
            (folder := scratch / split / f"class {number}").mkdir(parents=True)
            video.write(folder / "0.mp4", rng.integers(256, size=(4, 16, 16, 3), dtype=np.uint8), 25)
    settings = [f"dataset.train={scratch}/train", f"dataset.test={scratch}/test", f"backbone.model={scratch}/backbone"]
    settings += ["backbone.frames=2", "train.epochs=1", "cache.max_views=2", "prompts.writer=template"]
    create.create(space, None, [*settings, f"B={-(-clips // CLASSES) + 1}", "max_gpu_hours=1e5"])
    timed("gen2balance check", space)
    found["plan"] = timed("gen2balance plan", space)
    found["dry run, all to do"] = timed("snakemake -n --profile slurm results/table5.csv", space, "generate")
    timed("snakemake prompts results/table5/a/metrics.json", space)
    stand_in(Planner(Workspace(space)))
    found["first dvc repro"] = timed("dvc repro && git add -A && git commit -qm clips", space)
    found["dry run, nothing to do"] = timed("snakemake -n results/table5.csv", space, "Nothing to be done")
    found["dvc exp run, nothing new"] = timed("dvc exp run", space, "skipping")
    found["report"] = timed("snakemake results/report.html", space)
    found["report"]["mb"] = round((space / "results/report.html").stat().st_size / 1e6, 2)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[14_000, 140_000])
    found = {}
    for clips in parser.parse_args().clips:
        with tempfile.TemporaryDirectory() as scratch:
            found[clips] = measure(clips, Path(scratch))
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
