"""Placeholders under the names of the paper's release: imported, pushed to a folder, and pulled into a clone."""

import argparse
import io
import json
import tarfile
import tempfile
from pathlib import Path

from timing import timed

from gen2balance.data import benchmarks
from gen2balance.data.public import GENERATED
from gen2balance.pipeline import gpus
from gen2balance.planning.experiments import Experiments
from gen2balance.workspace import create, ledger, params
from gen2balance.workspace.folder import Workspace

RELEASE = 140_000


def write_release(folder: Path) -> None:
    """The three archives under their own names, flat and nested. They cover every published split."""
    k100 = {label: max(330, 990 - row.clips) for label, row in enumerate(benchmarks.classes("k100-lt"))}
    rare = dict.fromkeys(range(100, 122), 330)
    rest = RELEASE - sum(k100.values()) - sum(rare.values())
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


def listed_at_330(annotations: Path) -> set[str]:
    lines = (annotations / "K100-LT/balanced_330/train.csv").read_text().splitlines()
    return {f"k100-{match[2]}_{match[3]}" for line in lines if (match := GENERATED.search(line.split()[0]))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path, help="the authors' folder of split files")
    annotations, found = parser.parse_args().annotations.resolve(), {}
    with tempfile.TemporaryDirectory() as folder:
        scratch, space, clone = Path(folder), Path(folder, "workspace"), Path(folder, "clone")
        write_release(scratch / "release")
        create.create(space, "k100-lt")
        found["import"] = timed(f"gen2balance import ../release {annotations}", space, f"{RELEASE:,} new clips")
        found["dvc repro clips"] = timed(f"dvc remote add -d shared {scratch}/remote && dvc repro clips", space)
        found["push"] = timed("git add -A && git commit -qm clips && gen2balance push", space)
        found["dvc pull"] = timed("git clone -q workspace clone && cd clone && dvc pull clips", scratch)
        found["verify the clone"] = timed("gen2balance verify", clone, "intact")
        experiments = Experiments(Workspace(clone), gpus.machine(on_cluster=False))
        used = {clip for selection in experiments.listed_clips() for clip in selection.ids}
        found["the clone"] = {
            "clips": sum(ledger.held(experiments.workspace.store).clips.values()),
            "used at B=330": len(used),
            "not in both that and the split file": len(used ^ listed_at_330(annotations)),
        }
        for target in (331, 990):
            (clone / "params.yaml").write_text(params.render(experiments.settings.changed({"B": target})))
            found[f"B={target}"] = timed("snakemake clips", clone, "Nothing to be done")
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
