"""The `best` table on J-HMDB from nothing, through each interface, and its model in use.

The test set is half of the pool's sources that have no training clip.
"""

import argparse
import csv
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from timing import timed

from gen2balance import hardware, video
from gen2balance.config import FrozenModel
from gen2balance.pipeline.models import load
from gen2balance.scoring.encoders.base import embed_video
from gen2balance.scoring.named import NamedEncoder

JOINED = 42


def write_lists(data, folder):
    rows = {}
    for name in ("train", "pool"):
        with open(data / f"{name}.csv", newline="") as file:
            rows[name] = [[data / row["path"], row["label"], row["source"]] for row in csv.DictReader(file)]
    sources = sorted({row[2] for row in rows["pool"]} - {row[2] for row in rows["train"]})
    held = set(np.random.default_rng(0).permutation(sources)[: len(sources) // 2])
    rows["test"] = [row for row in rows["pool"] if row[2] in held]
    rows["pool"] = [row for row in rows["pool"] if row[2] not in held]
    for name, own in rows.items():
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([["path", "label", "source"], *own])
    return {name: len(own) for name, own in rows.items()}


def table(data, folder):
    found = {"clips": write_lists(data, folder)}
    settings = {"dataset.train": "train.csv", "dataset.test": "test.csv", "generator.pool": "pool.csv", "B": 24}
    settings |= {"generator.backend": "pool", "dataset.descriptions": data / "descriptions.csv"}
    timed("gen2balance init w --preset small " + " ".join(f"--set {k}={v}" for k, v in settings.items()), folder)
    commands = {
        "from nothing": "snakemake results/best.csv && cp results/best.md ../best.md",
        "advice": "snakemake results/advice.csv",
        "a new seed": "sed -i 's/^seeds: .0./seeds: [1]/' params.yaml && snakemake",
        "a new B": "sed -i 's/^B: 24/B: 16/' params.yaml && snakemake",
        "a new B, under DVC": "dvc exp run -S B=20",
        "a budget, under DVC": "dvc exp run -S fill.budget=60",
    }
    found |= {name: timed(command, folder / "w") for name, command in commands.items()}
    return found | {"table": (folder / "best.md").read_text()}


def held_out(folder):
    with open(folder / "test.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    return [rows[number] for number in np.random.default_rng(0).permutation(len(rows))[:JOINED]]


def timeline(_, folder):
    """Percent right: of clips alone, and at their middles in one recording of them all."""
    hardware.one_thread_each()
    model, rows = load(folder / "w/results/best/real"), held_out(folder)
    clips = [(file := video.scan(row["path"])).read(range(len(file))) for row in rows]
    video.write(folder / "joined.mp4", np.concatenate(clips), 30)
    middles = (np.cumsum(list(map(len, clips))) - np.array(list(map(len, clips))) / 2) / 30
    started = time.monotonic()
    spans = model.timeline(folder / "joined.mp4")
    ratio = (time.monotonic() - started) / spans[-1].end
    said = {
        "clips": [answer.label for answer in model.predict_all(row["path"] for row in rows)],
        "timeline": [next(span.label for span in spans if span.end > middle) for middle in middles],
    }
    (folder / "labels.json").write_text(json.dumps(said["clips"]))
    truth = np.array([row["label"] for row in rows])
    right = {name: round(100 * np.mean(truth == labels), 1) for name, labels in said.items()}
    return right | {"seconds for each of the recording": round(ratio, 2)}


def onnx(_, folder):
    """In a new environment with only onnxruntime and av. Run `timeline` first."""
    found = {"export": timed("gen2balance export results/best/real ../onnx --onnx", folder / "w")}
    timed(f"{sys.executable} -m venv env && env/bin/pip install --quiet onnxruntime av", folder)
    command = [folder / "env/bin/python", "-E", folder / "onnx/predict.py", *(row["path"] for row in held_out(folder))]
    labels = [json.loads(line)["label"] for line in subprocess.check_output(command, text=True).splitlines()]
    same = np.array(labels) == json.loads((folder / "labels.json").read_text())
    return found | {"same labels": f"{same.sum()} of {len(same)}"}


def speed(data, _):
    """Times faster than the peer at embedding clips, with its encoder."""
    import peer

    hardware.one_thread_each()
    paths, theirs = sorted(map(str, data.glob("train/*/*.mp4")))[::10], peer.Peer()
    ways = {"peer": theirs.clip}
    for frames in (4, 2):
        encoder = NamedEncoder(FrozenModel(model=peer.MODEL, frames=frames)).open("auto", None)
        ways[f"{frames} frames"] = lambda path, encoder=encoder: embed_video([encoder], path)
    seconds = dict.fromkeys(ways, 0.0)
    for path in paths:
        for name, embed in ways.items():
            started = time.process_time()
            embed(path)
            seconds[name] += time.process_time() - started
    return {name: round(seconds["peer"] / own, 2) for name, own in seconds.items()}


def main():
    parts = {part.__name__: part for part in (table, timeline, onnx, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="J-HMDB, with train.csv, pool.csv and descriptions.csv")
    parser.add_argument("folder", type=Path, help="a new folder to work in")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    for name in args.only:
        print(json.dumps({name: parts[name](args.data.resolve(), args.folder.resolve())}, indent=1), flush=True)


if __name__ == "__main__":
    main()
