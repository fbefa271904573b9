"""Makes a workspace: the workflow's files, a commented params.yaml, git and DVC."""

import glob
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gen2balance.config import Settings
from gen2balance.errors import UserError
from gen2balance.files import parse_yaml, tag
from gen2balance.strict import Section
from gen2balance.training.methods import METHODS

_BENCHMARK = {"video.sampling": "stride", "prompts.send_videos": True, "max_gpu_hours": 12_000}


def _longer(method: str, lr: float) -> dict[str, Any]:
    """On a small set the second stage is a few dozen steps, too few to learn a new head or classes not yet seen."""
    first, second = (stage.model_dump(exclude_defaults=True) for stage in METHODS[method].stages)
    return {"stages": [first, second | {"epochs": 14, "lr": lr}]}


_SMALL = {
    "methods": {"lmr": _longer("lmr", 0.005), "li": _longer("li", 0.005), "sariyildiz": _longer("sariyildiz", 0.02)},
    "B": None,
    "prompts.writer": "template",
    "backbone": {"model": "facebook/dinov2-small", "frames": 4, "size": 112},
    "video.stride": 16,
    "augment": {"operations": 2, "min_area": 0.35},
    "train": {
        "epochs": 20,
        "stage2_epochs": 7,
        "batch_size": 16,
        "warmup_epochs": 2,
        "drop_path": 0,
    },
    "evaluation": {"temporal_views": 2, "spatial_views": 3},
    "studies.scaling": [0, 5, 10, 20],
    "studies.backbones": {
        "vjepa2": {"model": "facebook/vjepa2-vitl-fpc64-256", "frames": 4, "size": 128, "layers": 12}
    },
}
PRESETS: dict[str, dict[str, Any]] = {
    "demo": _SMALL
    | {
        "B": 20,
        "dataset": {"name": "demo", "train": "data/real/train", "test": "data/real/test"},
        "generator": {"backend": "sketch", "pool": "data/real/pool"},
        "prompts.send_videos": True,
        "cache.class_views": 64,
        "train.lr": 0.02,
        "train.stage2_lr": 0.002,
        "evaluation": {"temporal_views": 3, "spatial_views": 1},
        "studies.scaling": [0, 10, 20, 40],
    },
    "small": _SMALL,
    "k100-lt": _BENCHMARK | {"dataset": {"name": "k100-lt", "benchmark": "k100-lt"}},
    "ucf-lt": _BENCHMARK
    | {"B": 121, "dataset": {"name": "ucf-lt", "benchmark": "ucf-lt"}, "studies.scaling": [0, 20, 50, 121, 200, 330]},
    "rareact": _BENCHMARK | {"dataset": {"name": "k100-lt", "benchmark": "rareact"}},
}
_PATHS = (
    *(f"dataset.{key}" for key in ("train", "test", "full", "root", "classes", "popularity")),
    *(f"scoring.{key}" for key in ("i3d", "viclip", "image_model", "text_model")),
    *("generator.pool", "generator.model", "generator.lora", "backbone.model", "prompts.model", "store"),
)
FILES = {
    ".gitignore": "/.snakemake\n/data/real\n/dvc_plots\n/results/report.html\n/results/report\n__pycache__\n",
    "data/.gitignore": "/prompts\n/synthetic\n",
    "results/.gitignore": "/checkpoints\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvc/config": '[core]\n    analytics = false\n    check_update = false\n[cache]\n    type = "hardlink,copy"\n',
    ".dvcignore": ".*.part\n",
}
LINKS = {"slurm": "workflow/profiles/slurm", "profiles": "workflow/profiles"}
"""Snakemake looks for profiles only in these places."""


def _template() -> Path:
    package = Path(__file__).parent.parent
    return package / "template" if (package / "template").is_dir() else package.parent.parent


def _lines(section: Section, indent: str = "") -> Iterator[str]:
    for name, field in type(section).model_fields.items():
        value = getattr(section, name)
        if isinstance(value, Section):
            yield from ("", f"{name}:", *_lines(value, "  "))
            continue
        plain = section.model_dump(include={name}, exclude_defaults=name == "methods").get(name, {})
        text = json.dumps(int(plain) if isinstance(plain, float) and plain.is_integer() else plain, ensure_ascii=False)
        bare = isinstance(plain, str) and plain[:1].isalpha() and all(c.isalnum() or c in "-_/." for c in plain)
        line = f"{indent}{name}: {plain if bare and plain.lower() not in _WORDS else text}"
        gap = [""] if not indent and name == "methods" else []
        yield from (*gap, f"{line:<36}  # {field.description}" if field.description else line)


_WORDS = ("true", "false", "null", "yes", "no", "on", "off")


def render(settings: Settings) -> str:
    """Every setting is written out, since `dvc exp run -S` changes only keys that are there."""
    return "\n".join(_lines(settings)) + "\n"


def settings_for(folder: Path, preset: str | None, assignments: Sequence[str]) -> Settings:
    """Paths in `assignments` are as the shell means them: relative to where the command was typed."""
    overrides: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, not `{assignment}`.")
        if text in ("null", "") or not (key in _PATHS or key.endswith((".name", ".label", "_prompt", "_sha256"))):
            overrides[key] = parse_yaml(text, f"The value of {key}")
        elif (
            key in _PATHS
            and not text.startswith(("/", "~"))
            and (key == "store" or glob.glob(text) or os.path.exists(text))
        ):
            path = Path(os.path.abspath(text))
            overrides[key] = f"./{path.relative_to(folder)}" if path.is_relative_to(folder) else str(path)
        else:
            overrides[key] = text
    base = Settings().changed({"dataset.name": tag(folder.name)}).changed(PRESETS[preset] if preset else {})
    return base.changed(overrides)


def create(folder: Path, preset: str | None = None, assignments: Sequence[str] = ()) -> None:
    folder = Path(os.path.abspath(folder.expanduser()))
    settings, copied = settings_for(folder, preset, assignments), ("Snakefile", "dvc.yaml", "workflow")
    ours = ["params.yaml", *copied, *LINKS, *FILES, ".git", *(["data/real"] if preset == "demo" else [])]
    if taken := [name for name in ours if os.path.lexists(folder / name)]:
        raise UserError(f"{folder} already has {', '.join(taken)}. Choose another folder: nothing was changed.")
    if folder.is_file() or not shutil.which("git"):
        raise UserError(
            f"{folder} is a file." if folder.is_file() else "A workspace needs git, which is not installed."
        )
    for name, text in (FILES | {"params.yaml": render(settings)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    for name in copied:
        (shutil.copytree if name == "workflow" else shutil.copyfile)(_template() / name, folder / name)
    for name, target in LINKS.items():
        (folder / name).symlink_to(target)
    tracked = ["params.yaml", *copied, *LINKS, *FILES]
    if preset == "demo":
        from gen2balance.synthesis.sketch import draw_demo_data

        draw_demo_data(folder / "data" / "real")
        tracked.append("data/real")  # Small, and it lets a clone of the demo train.
    _commit(folder, tracked)


def _commit(folder: Path, files: list[str]) -> None:
    """DVC's experiments start from a commit."""

    def git(*words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *words], cwd=folder, capture_output=True, text=True)

    steps = [git("init", "--initial-branch=main"), git("add", "--force", "--", *files)]
    for key, value in (("user.name", "gen2balance"), ("user.email", "gen2balance@localhost")):
        if not git("config", key).stdout.strip():  # DVC commits too, and fails with no identity.
            steps.append(git("config", key, value))
    steps.append(git("commit", "--message", "Start a gen2balance workspace"))
    if failed := next((step for step in steps if step.returncode), None):
        raise UserError(f"The workspace's files are in {folder}, but git failed: {failed.stderr.strip()}")
