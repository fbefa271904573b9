"""How time and memory grow with the number of real clips: `check`, a dry run and one cached row on a tiny backbone."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from random_models import backbone
from timing import timed

from gen2balance import video
from gen2balance.workspace import create

CLASS_SIZE = 1000
"""The same at every size, so that a clip has as many cached views."""


def write_clips(folder: Path, count: int, classes: int, sample: bytes) -> None:
    """Copies of one video, made distinct by an MP4 `free` box at the end."""
    for number in range(count):
        path = folder / f"class {number % classes}" / f"{number}.mp4"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(sample + (40).to_bytes(4) + b"free" + f"{folder.name} {number}".ljust(32).encode())


def measure(clips: int, scratch: Path, sample: Path | None) -> dict[str, dict[str, float]]:
    if not (check_only := bool(sample)):
        video.write(
            sample := scratch / "sample.mp4",
            np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8),
            25,
        )
    classes = max(2, clips // CLASS_SIZE)
    for split, count in (("train", clips), ("test", classes)):
        write_clips(scratch / split, count, classes, sample.read_bytes())
    backbone("videomae", scratch / "backbone")
    settings = [f"dataset.train={scratch}/train", f"dataset.test={scratch}/test", f"backbone.model={scratch}/backbone"]
    settings += [
        "B=0",
        "backbone.frames=2",
        "augment.operations=0",
        "train.epochs=2",
        "tables=[one]",
        "rows.one.ce.method=ce",
    ]
    create.create(space := scratch / "workspace", None, settings)
    found = {name: timed("gen2balance check", space, "are sound") for name in ("first check", "next check")}
    found["dry run"] = timed("snakemake -n", space)
    if check_only:
        (cut := scratch / "train" / "class 1" / "1.mp4").write_bytes(cut.read_bytes()[: cut.stat().st_size * 9 // 10])
        found["check with a file cut off"] = timed("! gen2balance check", space, "1.mp4: ")
    else:
        found["cache, train and test"] = timed("snakemake", space)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--check", type=Path, metavar="MP4", help="only time `check`, on copies of this real video")
    args, found = parser.parse_args(), {}
    for clips in args.clips:
        with tempfile.TemporaryDirectory() as scratch:
            found[clips] = measure(clips, Path(scratch), args.check)
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
