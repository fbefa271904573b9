"""`gen2balance predict`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from gen2balance import hardware
from gen2balance.data.listing import videos_under
from gen2balance.errors import UserError, note
from gen2balance.pipeline.models import load
from gen2balance.report.formats import as_csv


def run(model: Path, paths: Sequence[Path], top: int, form: str) -> int:
    videos = [
        video for path in paths for video in ([path / name for name in videos_under(path)] if path.is_dir() else [path])
    ]
    if not videos or top < 1:
        raise UserError("--top must be at least 1." if videos else f"There are no videos in {paths[0]}.")
    hardware.one_thread_each()
    predictions = []
    for answer in load(model).predict_all(videos, top):
        if isinstance(answer, UserError):
            note(f"gen2balance: {answer}")
            continue
        predictions.append(answer)
        if form == "text":
            print(
                f"{answer.video}: " + ", ".join(f"{entry['label']} {entry['probability']:.1%}" for entry in answer.top)
            )
    if form == "json":
        print(json.dumps([asdict(prediction) for prediction in predictions], indent=1))
    elif form == "csv":
        lines = [
            {"video": p.video}
            | {key + (f"_{n}" if n > 1 else ""): v for n, entry in enumerate(p.top, 1) for key, v in entry.items()}
            for p in predictions
        ]
        print(as_csv(lines), end="")
    return 0 if len(predictions) == len(videos) else 2
