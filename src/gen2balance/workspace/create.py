"""Makes a workspace: the workflow's files, a commented params.yaml, git and DVC."""

import glob
import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gen2balance.config import Settings
from gen2balance.errors import UserError
from gen2balance.files import native_path, parse_yaml, path_text
from gen2balance.names import tag
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.params import render
from gen2balance.workspace.presets import OWN_VIDEOS, PRESETS

_PATHS = (
    *(f"dataset.{key}" for key in ("train", "test", "full", "root", "classes", "popularity", "descriptions")),
    *(f"scoring.{key}" for key in ("i3d", "viclip", "image_model", "text_model")),
    *(
        "generator.pool",
        "generator.model",
        "generator.turbo_model",
        "generator.tiny_decoder",
        "generator.lora",
        "backbone.model",
        "prompts.model",
        "prompts.file",
        "store",
    ),
)
FILES = {
    ".gitignore": "/.snakemake\n/data/real\n/dvc_plots\n/results/report.html\n/results/report\n__pycache__\n",
    "data/.gitignore": "/prompts\n/synthetic\n/profiles\n/verdicts.csv\n",
    "results/.gitignore": "/checkpoints\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvc/config": '[core]\n    analytics = false\n    check_update = false\n[cache]\n    type = "hardlink,copy"\n',
    ".dvcignore": ".*.part\n",
}
LINKS = {"slurm": "workflow/profiles/slurm", "profiles": "workflow/profiles"}
"""Snakemake looks for profiles only in these places."""


def template() -> Path:
    """The folder with the files that a new workspace gets. In a checkout, that is the repository's root."""
    package = Path(__file__).parent.parent
    return package / "template" if (package / "template").is_dir() else package.parent.parent


def settings_for(folder: Path, preset: str | None, assignments: Sequence[str]) -> Settings:
    """Paths in `assignments` are as the shell means them: relative to where the command was typed."""
    overrides: dict[str, Any] = {}
    for assignment in map(path_text, assignments):
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise UserError(f"--set takes KEY=VALUE, not `{assignment}`.")
        if text in ("null", "") or not (
            key in _PATHS or key.endswith((".name", ".label", ".context", "_prompt", "_sha256"))
        ):
            overrides[key] = parse_yaml(text, f"The value of {key}")
        elif (
            key in _PATHS
            and not text.startswith(("/", "~"))
            and (key == "store" or glob.glob(native_path(text)) or os.path.exists(native_path(text)))
        ):
            path = Path(os.path.abspath(native_path(text)))
            overrides[key] = path_text(f"./{path.relative_to(folder)}" if path.is_relative_to(folder) else str(path))
        else:
            overrides[key] = text
    base = (
        Settings()
        .changed({"dataset.name": tag(path_text(folder.name))})
        .changed(PRESETS[preset] if preset else OWN_VIDEOS)
    )
    return base.changed(overrides)


def _check_choices(settings: Settings, folder: Path) -> None:
    """A FILE.py:NAME is left for later, since its file is to be written in the new workspace."""
    workspace = Workspace(folder)
    if ":" not in settings.generator.backend:
        workspace.own_generator(settings)
    if ":" not in settings.prompts.writer:
        workspace.own_writer(settings)


def create(folder: Path, preset: str | None = None, assignments: Sequence[str] = ()) -> None:
    folder = Path(os.path.abspath(folder.expanduser()))
    settings = settings_for(folder, preset, assignments)
    copied = ("Snakefile", "dvc.yaml", "workflow")
    ours = ["params.yaml", *copied, *LINKS, *FILES, ".git", *(["data/real"] if preset == "demo" else [])]
    if taken := [name for name in ours if os.path.lexists(folder / name)]:
        raise UserError(f"{folder} already has {', '.join(taken)}. Choose another folder: nothing was changed.")
    if folder.is_file() or not shutil.which("git"):
        raise UserError(
            f"{folder} is a file." if folder.is_file() else "A workspace needs git, which is not installed."
        )
    _check_choices(settings, folder)
    for name, text in (FILES | {"params.yaml": render(settings)}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    for name in copied:
        (shutil.copytree if name == "workflow" else shutil.copyfile)(template() / name, folder / name)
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
