"""Snakemake and DVC at the size of the paper's release, with placeholder clips, and at a tenth of it."""

import argparse
import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

from gen2balance.data import benchmarks
from gen2balance.pipeline import create

RELEASE = 140_000


def write_release(folder: Path, clips: int) -> None:
    """The three archives under their own names, flat and nested. At full size they cover every published split."""
    share = clips / RELEASE
    k100 = {label: int(max(330, 990 - row.clips) * share) for label, row in enumerate(benchmarks.classes("k100-lt"))}
    rare = dict.fromkeys(range(100, 122), int(330 * share))
    rest = clips - sum(k100.values()) - sum(rare.values())
    ucf = {label: rest // 101 + (label < rest % 101) for label in range(101)}
    folder.mkdir(parents=True)
    for name, inner, counts in (
        ("K100LT", "Kinetics-400/K100_generated_videos/", k100),
        ("UCFLT", "", ucf),
        ("RareAct", "clips/", rare),
    ):
        with tarfile.open(folder / f"{name}_generated.tar", "w") as archive:
            for label, count in counts.items():
                for index in range(count):
                    data = f"{name} {label} {index}".encode()
                    info = tarfile.TarInfo(f"{inner}{label}_{index}.mp4")
                    info.size = len(data)
                    archive.addfile(info, io.BytesIO(data))


def timed(command: str, folder: Path, expect: str = "") -> dict[str, float]:
    """Seconds, and the peak memory of the largest process."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        process = subprocess.Popen(command, shell=True, cwd=folder, stdout=log, stderr=log, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        log.seek(0)
        if status or expect not in log.read():
            log.seek(0)
            sys.exit(f"{command}: unexpected result\n{log.read()[-3000:]}")
    found = {"seconds": round(seconds, 2), "gb": round(usage.ru_maxrss / 1e6, 2)}
    print(command, found, file=sys.stderr, flush=True)
    return found


def measure(clips: int, scratch: Path, backbone: Path, remote: bool) -> dict[str, dict[str, float]]:
    """One workspace holds all 223 classes. Its real videos are tiny, and its one row trains on them alone."""
    import numpy as np

    from gen2balance import video

    space, found, rng = scratch / "workspace", {}, np.random.default_rng(0)
    write_release(scratch / "release", clips)
    for split in ("train", "test"):
        for name in [row.name for benchmark in ("rareact", "ucf-lt") for row in benchmarks.classes(benchmark)]:
            (
                folder := scratch / split / name.replace("/", " ")
                if name[0].islower()
                else scratch / split / f"ucf {name}"
            ).mkdir(parents=True)
            video.write(folder / "0.mp4", rng.integers(256, size=(4, 16, 16, 3), dtype=np.uint8), 25)
    settings = [f"dataset.{split}={scratch / split}" for split in ("train", "test")]
    settings += [
        f"backbone.model={backbone}",
        "backbone.frames=2",
        "train.epochs=1",
        "cache.max_views=2",
        f"B={clips // 223 + 1}",
    ]
    create.create(space, None, [*settings, "tables=[real]", "rows.real.ce.method=ce", "max_gpu_hours=1e5"])
    found["dry run, all to do"] = timed("snakemake -n --profile slurm results/table5.csv", space, "generate")
    found["import"] = timed("gen2balance import ../release", space, f"{clips:,} new clips")
    found["first dvc repro"] = timed("dvc repro && git add -A && git commit -qm clips", space)
    found["dry run, nothing to do"] = timed("snakemake -n", space, "Nothing to be done")
    found["dvc exp run, nothing new"] = timed("dvc exp run", space, "skipping")
    if remote:
        found["dvc push"] = timed(
            f"dvc remote add -d shared {scratch}/remote && git commit -qam remote && dvc push", space
        )
        found["dvc pull"] = timed("git clone -q workspace clone && cd clone && dvc pull", scratch)
        found["verify the clone"] = timed("gen2balance verify", scratch / "clone", "intact")
        pulled = sum(
            name.endswith(".mp4")
            for *_, names in os.walk(scratch / "clone/.git/gen2balance/synthetic")
            for name in names
        )
        if pulled != clips:
            sys.exit(f"The clone has {pulled} of {clips} clips.")
    return found


def main() -> None:
    from random_models import backbone

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[RELEASE // 10, RELEASE])
    parser.add_argument("--remote", action="store_true", help="also push to a folder and pull into a clone")
    args, found = parser.parse_args(), {}
    for clips in args.clips:
        with tempfile.TemporaryDirectory() as scratch:
            backbone("videomae", Path(scratch, "backbone"))
            found[clips] = measure(clips, Path(scratch), Path(scratch, "backbone"), args.remote)
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
