"""What the pipeline itself spends on a clip: `snakemake clips` with a generator that takes no time.

The figure is the CPU time of every process, from planning and writing prompts to linking the clips into the workspace.
The clips are tiny, so encoding them costs little, and it is left in. What grows with a clip's size, which is checking
its frames, is timed apart at turbo's size and added. On a CPU each class has a job, which is the dearest way.
"""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import timed

from gen2balance import video
from gen2balance.synthesis import guard
from gen2balance.synthesis.recipe import PRESETS
from gen2balance.workspace import create

GENERATOR = """
import numpy as np


class Instant:
    def __init__(self, recipe):
        ramp = np.arange(0, 256, 8, dtype=np.uint8)
        self.frames = np.stack([np.broadcast_to(np.roll(ramp, n)[:, None], (32, 32, 3)) for n in range(5)])

    def render(self, prompt, seed):
        return np.roll(self.frames, seed % 32, axis=2)
"""


def children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def checking_seconds() -> float:
    recipe = PRESETS["turbo"]
    ramp = np.linspace(0, 255, recipe.width).astype(np.uint8)[:, None]
    frames = np.stack([np.tile(np.roll(ramp, n), (recipe.height, 1, 3)) for n in range(recipe.frames)])
    started = time.process_time()
    for _ in range(10):
        guard.check(frames)
    return (time.process_time() - started) / 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=100)
    parser.add_argument("--each", type=int, default=20, help="clips a class")
    args, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        scratch, space = Path(folder), Path(folder, "workspace")
        for split in ("train", "test"):
            for number in range(args.classes):
                (own := scratch / split / f"class {number}").mkdir(parents=True)
                video.write(own / "0.mp4", rng.integers(256, size=(4, 16, 16, 3), dtype=np.uint8), 25)
        settings = [f"dataset.train={scratch}/train", f"dataset.test={scratch}/test", f"B={args.each + 1}"]
        create.create(space, None, [*settings, "prompts.writer=template", "generator.backend=instant.py:Instant"])
        (space / "instant.py").write_text(GENERATOR)
        timed("gen2balance check", space)
        before = children_seconds()
        wall = timed("snakemake clips", space)["seconds"]
        spent = children_seconds() - before
        clips = len(list(space.glob("data/synthetic/*/*/*.mp4")))
    if clips != args.classes * args.each:
        raise SystemExit(f"{clips} clips were made, not {args.classes * args.each}.")
    checking = checking_seconds()
    found = {"clips": clips, "wall_seconds": wall, "core_seconds": spent, "checking_a_full_size_clip": checking}
    found["core_seconds_a_clip"] = spent / clips + checking
    print(json.dumps({name: round(value, 4) for name, value in found.items()}, indent=1))


if __name__ == "__main__":
    main()
