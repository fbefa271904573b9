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
from gen2balance.pipeline import gpus
from gen2balance.planning.experiments import Experiments
from gen2balance.workspace import create
from gen2balance.workspace.folder import Workspace

CLASSES = 223


def stand_in(experiments: Experiments) -> None:
    store, first = experiments.workspace.store, experiments.experiment("table5", "a").runs[0]
    for selection in dict.fromkeys(experiments.listed_clips()):
        clip_dir, records = selection.source.clip_dir, []
        clip_dir.folder.mkdir(parents=True)
        settings = selection.source.collection.recipe.identity()
        for clip, prompt in zip(selection.ids, selection.source.prompt_log.prompts(), strict=True):
            clip_dir.path(clip).write_bytes(data := f"{clip_dir}/{clip}".encode())
            described = {"prompt": prompt["text"], "settings": settings}
            records.append({"id": clip, "sha256": hashlib.sha256(data).hexdigest(), "time": 0, **described})
        clip_dir.put_records(records)
    for experiment in experiments.of_table("table5"):
        for run in experiment.runs:
            link(store.checkpoint(first.stages[-1].key), store.checkpoint(run.stages[-1].key))
            link(store.result(first.test_key), store.result(run.test_key))


def measure(clips: int, scratch: Path) -> dict[str, dict[str, float]]:
    space, found, rng = scratch / "workspace", {}, np.random.default_rng(0)
    backbone("videomae", scratch / "backbone")
    for split in ("train", "test"):
        for number in range(CLASSES):
            (folder := scratch / split / f"class {number}").mkdir(parents=True)
            video.write(folder / "0.mp4", rng.integers(256, size=(4, 16, 16, 3), dtype=np.uint8), 25)
    settings = [f"dataset.train={scratch}/train", f"dataset.test={scratch}/test", f"backbone.model={scratch}/backbone"]
    settings += ["backbone.frames=2", "train.epochs=1", "cache.max_views=2", "prompts.writer=template", "tables=table5"]
    create.create(space, None, [*settings, f"B={-(-clips // CLASSES) + 1}", "max_gpu_hours=1e5"])
    timed("gen2balance check", space)
    found["plan"] = timed("gen2balance plan", space)
    found["dry run, all to do"] = timed("snakemake -n --profile slurm results/table5.csv", space, "generate")
    timed("snakemake prompts results/table5/a/metrics.json", space)
    stand_in(Experiments(Workspace(space), gpus.machine(on_cluster=False)))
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
