"""Using a trained model: `load`, `gen2balance predict` and `gen2balance export`."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from gen2balance import device, hub
from gen2balance.data.listing import videos_under
from gen2balance.errors import UserError, note
from gen2balance.evaluation.accuracy import GROUPS
from gen2balance.evaluation.classifier import DESCRIPTION, Classifier
from gen2balance.files import beside, read_json
from gen2balance.pipeline import sharing
from gen2balance.pipeline.workspace import Workspace
from gen2balance.report.card import model_card
from gen2balance.report.formats import as_csv
from gen2balance.training import checkpoint


def load(model: str | Path) -> Classifier:
    """A row's model for its first seed, from a folder such as results/table5/g, or an exported model."""
    folder = Path(model).expanduser()
    if (folder / DESCRIPTION).is_file():
        return Classifier.exported(folder)
    if not (folder / "metrics.json").is_file():
        raise UserError(f"{folder} is neither a built row, such as results/table5/g, nor an exported model.")
    workspace = Workspace.around(folder)
    store, metrics = workspace.store, read_json(folder / "metrics.json")
    described = store.result(metrics["key"].partition("-")[2])
    if not (described.exists() and store.checkpoint(read_json(described)["model"]).exists()):
        sharing.adopt(workspace)
    if not described.exists():
        raise UserError(f"The model of {folder} is not here. Run `dvc pull`, or build the row again.")
    test = read_json(described)
    top = store.checkpoint(test["model"])
    record = checkpoint.read(top)[1]
    backbone = record["backbone"]
    if hub.is_local(backbone):  # The folder may have moved since, or have been overwritten.
        places = [m for m in (backbone, workspace.settings.backbone.model) if hub.is_local(m) and Path(m).exists()]
        backbone = next((m for m in places if workspace.model_key(m) == record["backbone_key"]), None)
        if not backbone:
            raise UserError(
                f"This model was trained on the backbone that was in {record['backbone']}. "
                "Set backbone.model to a copy."
            )
    history = {
        "base": Path(backbone).name if hub.is_local(backbone) else backbone,
        "row": "/".join(folder.resolve().parts[-2:]),
        "mode": record["settings"]["train"]["mode"],
        "accuracy": {group: metrics[group] for group in (*GROUPS, "avg")},
    }
    return Classifier(hub.obtain(backbone, store), test["about"] | history, top)


def print_predictions(model: Path, paths: Sequence[Path], top: int, form: str) -> int:
    videos = [
        video for path in paths for video in ([path / name for name in videos_under(path)] if path.is_dir() else [path])
    ]
    if not videos or top < 1:
        raise UserError("--top must be at least 1." if videos else f"There are no videos in {paths[0]}.")
    device.one_thread_each()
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


def export(model: Path, folder: Path) -> None:
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Choose a new folder.")
    classifier = load(model)
    with beside(folder.absolute()) as name:
        staging = name.with_suffix(".folder")
        try:
            classifier.export(staging)
            (staging / "README.md").write_text(model_card(classifier.about), encoding="utf-8")
            staging.replace(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
