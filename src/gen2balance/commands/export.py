"""`gen2balance export`."""

import shutil
from pathlib import Path

from gen2balance.errors import UserError
from gen2balance.files import temporary_path
from gen2balance.pipeline.models import load
from gen2balance.report.card import model_card


def run(model: Path, folder: Path) -> None:
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Choose a new folder.")
    classifier = load(model)
    with temporary_path(folder.absolute()) as name:
        staging = name.with_suffix(".folder")
        try:
            classifier.export(staging)
            (staging / "README.md").write_text(model_card(classifier.about), encoding="utf-8")
            staging.replace(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    print(f"Exported to {folder}.")
