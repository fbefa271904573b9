"""Makes the archive of a used workspace that test_released.py opens. Run it once for each released format.

    python tests/released/make_workspace.py tests/released/format-N.tar.xz

It drives the installed gen2balance through its commands, as a user would. The videos are drawn here, and the models
have random weights. Each class has its own colour, but the colours overlap, so methods score differently.
"""

import colorsys
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import transformers

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
import random_models

from gen2balance import video
from gen2balance.synthesis.figures import Look, draw

FOLDER = Path("/tmp/released")
COUNTS = {"running": 14, "waving": 6, "StarJumps": 2, "kicking": 1}
TABLES = ["table5", "main", "further", "variants", "defaults"]
FOCAL = """import torch.nn.functional as F


def focal(counts):
    def loss(logits, targets):
        nll = F.cross_entropy(logits + counts.log(), targets, reduction="none")
        return (1 - (-nll).exp()) ** 2 * nll

    return loss
"""
OWN_RULE = """

rule summary:
    input:
        "results/table5.csv",
    output:
        "summary.txt",
    shell:
        "cut -d, -f1 {input} > {output}"
"""
SKETCH = {"generator.backend": "sketch"}
SETTINGS = {
    "B": 8,
    "tables": TABLES,
    "dataset.name": "colours",
    "dataset.train": "../videos/train",
    "dataset.test": "../videos/test",
    "generator": {"backend": "pool", "pool": "../videos/pool", "width": 48, "height": 32, "frames": 9},
    "backbone": {"model": "../models/videomae", "frames": 4, "size": 32},
    "video.stride": 2,
    "augment": {"operations": 1, "magnitude": 2, "min_area": 0.5},
    "train": {"epochs": 8, "stage2_epochs": 3, "batch_size": 8, "lr": 0.3, "stage2_lr": 0.05, "warmup_epochs": 1},
    "train.drop_path": 0.1,
    "train.precision": "fp32",
    "cache": {"max_views": 2, "tokens": 0.25},
    "evaluation": {"temporal_views": 2, "spatial_views": 2},
    "scoring": {"image_model": "../models/dinov2", "text_model": "../models/clip"},
    "studies.classes": ["waving"],
    "methods.focal": {"stages": [{"data": "filled", "loss": "focal.py:focal"}]},
    "rows.variants": {
        "exact": {"method": "real-prior", "set": {"train.mode": "exact", "train.epochs": 3}},
        "mixup": {"method": "real-prior", "set": {"train.mixup": 0.8}},
        "focal": {"method": "focal"},
        "weighted": {"method": "real-prior", "set": SKETCH | {"filter": {"action": "weight", "threshold": 0.5}}},
        **{kind: {"method": "bsce", "set": {"backbone.model": f"../models/{kind}"}} for kind in ("dinov2", "vjepa2")},
    },
    "rows.defaults": {"sketch": {"set": SKETCH | {"train.precision": "auto"}}},
}


def run(command, folder=FOLDER / "workspace"):
    who = {"NAME": "gen2balance", "EMAIL": "gen2balance@localhost"}
    git = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
    return subprocess.check_output(command, shell=True, cwd=folder, text=True, env=os.environ | git)


def draw_videos():
    rng = np.random.default_rng(0)
    for label, (name, count) in enumerate(COUNTS.items()):
        for split, clips in (("train", count), ("test", 10), ("pool", max(0, 8 - count))):
            for number in range(clips):
                hue = (label + rng.normal(0, 0.35)) / 6
                colour = tuple(int(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, 0.7, 0.85))
                frames = draw(name, Look(colour, colour, (0, 0, 0)), int(rng.integers(2**31)), (12, 32, 48), 25)
                path = FOLDER / "videos" / split / name / f"{number}.mp4"
                path.parent.mkdir(parents=True, exist_ok=True)
                video.write(path, frames, 25, crf=30)


def save_models():
    random_models.TINY["hidden_size"] = 24
    for kind in ("videomae", "dinov2", "vjepa2"):
        random_models.backbone(kind, FOLDER / "models" / kind)
    tiny = random_models.TINY | {"intermediate_size": 24, "num_hidden_layers": 1}
    text = tiny | {"vocab_size": 64, "eos_token_id": 1, "bos_token_id": 2}
    vision = tiny | {"image_size": 32, "patch_size": 8}
    clip = transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=16))
    for part in (clip, random_models.tokenizer(), transformers.CLIPImageProcessor()):
        part.save_pretrained(FOLDER / "models" / "clip")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def use_workspace():
    workspace = FOLDER / "workspace"
    assignments = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in SETTINGS.items()]
    options = [word for assignment in assignments for word in ("--set", assignment)]
    subprocess.run(["gen2balance", "init", "workspace", "--preset", "small", *options], cwd=FOLDER, check=True)
    (workspace / "focal.py").write_text(FOCAL)
    edit(workspace / "params.yaml", "\ndataset:\n", "\n# Four overlapping colours.\ndataset:\n")
    edit(workspace / "slurm/config.yaml", "slurm_partition: h100", "slurm_partition: my-gpus")
    edit(workspace / "slurm/config.yaml", "runtime: 720 ", "runtime: 240 ")
    with open(workspace / "Snakefile", "a") as snakefile:
        snakefile.write(OWN_RULE)

    run("snakemake clips")
    (profile,) = workspace.glob("data/profiles/*/waving.yaml")
    edit(profile, "the whole movement", "a raised hand")
    (folder,) = workspace.glob("data/synthetic/*sketch*/kicking")
    clips = f"{folder.parent.name}/{folder.name}"
    (workspace / "data/verdicts.csv").write_text(f"clip,verdict\n{clips}/000001,reject\n{clips}/000002,accept\n")
    run("snakemake all scores results/leaks.csv && dvc repro && git add -A && git commit -qm 'Build the tables'")

    run("gen2balance export results/table5/g ../export")
    models = ["results/table5/g", "results/main/logit-adjustment", "results/variants/dinov2", "../export"]
    answers = {model: json.loads(run(f"gen2balance predict {model} ../videos/test --json")) for model in models}
    (FOLDER / "predictions.json").write_text(json.dumps(answers))
    run("rm -rf .snakemake .dvc/tmp .git/hooks .git/logs .git/gen2balance/cache/files.json && git gc --quiet")


if __name__ == "__main__":
    FOLDER.mkdir()
    draw_videos()
    save_models()
    use_workspace()
    with tarfile.open(sys.argv[1], "w:xz") as archive:
        archive.add(FOLDER, ".")
    shutil.rmtree(FOLDER)
