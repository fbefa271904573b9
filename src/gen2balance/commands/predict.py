"""`gen2balance predict`."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gen2balance import hardware
from gen2balance.data.listing import videos_under
from gen2balance.errors import UserError, note
from gen2balance.evaluation.model import Model
from gen2balance.pipeline.models import load
from gen2balance.report.formats import as_csv
from gen2balance.workspace.folder import Workspace

Line = dict[str, Any]
UNSURE = "does not know; at a guess "


def _labels(model: Model, videos: list[Path], top: int, form: str) -> tuple[list[Line], int]:
    """The lines of the output, and the number of videos that could not be read."""
    lines = []
    for answer in model.predict_all(videos, top):
        if isinstance(answer, UserError):
            note(f"gen2balance: {answer}")
            continue
        ranked = {
            f"{key}_{n}" if n > 1 else key: v for n, entry in enumerate(answer.top, 1) for key, v in entry.items()
        }
        lines.append({"video": answer.video} | ranked | {"sure": answer.sure} if form == "csv" else asdict(answer))
        if form == "text":
            listed = ", ".join(f"{entry['label']} {entry['probability']:.1%}" for entry in answer.top)
            print(f"{answer.video}: {'' if answer.sure else UNSURE}{listed}")
    return lines, len(videos) - len(lines)


def _timelines(model: Model, videos: list[Path], window: float | None, form: str) -> tuple[list[Line], int]:
    lines = []
    failed = 0
    for video in videos:
        try:
            spans = model.timeline(video, window)
        except UserError as error:
            note(f"gen2balance: {error}")
            failed += 1
            continue
        lines += [{"video": str(video)} | asdict(span) for span in spans]
        for span in spans if form == "text" else ():
            said = f"{'' if span.sure else UNSURE}{span.label} {span.probability:.1%}"
            print(f"{video} {span.start:.1f}-{span.end:.1f} s: {said}")
    return lines, failed


def run(
    model: Path, paths: Sequence[Path], top: int, form: str, *, timeline: bool = False, window: float | None = None
) -> int:
    videos = [
        video for path in paths for video in ([path / name for name in videos_under(path)] if path.is_dir() else [path])
    ]
    if not videos or top < 1:
        raise UserError("--top must be at least 1." if videos else f"There are no videos in {paths[0]}.")
    if window is not None and not timeline:
        raise UserError("--window is for --timeline.")
    if (model / "metrics.json").is_file() and Workspace.around(model).settings.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    hardware.one_thread_each()
    loaded = load(model)
    lines, failed = _timelines(loaded, videos, window, form) if timeline else _labels(loaded, videos, top, form)
    if form == "json":
        print(json.dumps(lines, indent=1))
    elif form == "csv":
        print(as_csv(lines), end="")
    return 2 if failed else 0
