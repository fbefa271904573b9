"""What each expensive result depends on. Editing a plot retrains nothing; editing the loop does."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from gen2balance.config import Settings
from gen2balance.files import digest
from gen2balance.pipeline.workspace import Workspace

_PACKAGE = Path(__file__).parent.parent
_CODE = {
    "tokens": ("video.py", "features/[!s]*.py", "features/shape.py"),
    "training": (
        "features/sources.py",
        "training/[hls]*.py",
        "training/mixing.py",
        "scoring/selection.py",
        "pipeline/learning.py",
    ),
    "evaluation": ("evaluation/predict.py",),
    "scoring": ("video.py", "scoring/*.py"),
    "results": ("evaluation/accuracy.py", "pipeline/results.py", "report/formats.py", "report/plots.py"),
    "report": ("report/*.*", "pipeline/reporting.py"),
}


def source_key(text: str) -> str:
    """Blank lines, comment lines and trailing space do not count."""
    return digest([line.rstrip() for line in text.splitlines() if not re.match(r"\s*(#|$)", line)])


@cache
def code(part: str) -> str:
    files = [file for pattern in _CODE[part] for file in sorted(_PACKAGE.glob(pattern))]
    return digest([source_key(file.read_text(encoding="utf-8")) for file in files])


def tokens(workspace: Workspace, settings: Settings) -> str:
    """What decides a training view's tokens."""
    backbone = settings.backbone.model_dump() | {"model": workspace.model_key(settings.backbone.model)}
    views = settings.model_dump(include={"video": True, "augment": True, "train": {"drop_path", "precision"}})
    return digest([code("tokens"), backbone, views])


def token_cache(workspace: Workspace, settings: Settings) -> str:
    return digest([tokens(workspace, settings), settings.cache.tokens])


def training(workspace: Workspace, settings: Settings) -> list[Any]:
    """What every stage depends on, apart from its own fields and its clips."""
    in_stage = {"epochs", "stage2_epochs", "lr", "stage2_lr", "warmup_epochs", "label_smoothing"}
    train = settings.train.model_dump(exclude={"compile"} | in_stage)
    views = settings.cache.model_dump(exclude={"disk_gb", "memory_gb"}) if settings.train.mode == "cached" else None
    return [code("training"), tokens(workspace, settings), train, views]


def encoders(workspace: Workspace, settings: Settings, names: list[str]) -> dict[str, str]:
    return {
        name: digest([code("scoring"), name, workspace.model_key(getattr(settings.scoring, name))]) for name in names
    }
