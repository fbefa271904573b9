"""`gen2balance export`."""

import shutil
from pathlib import Path

from gen2balance.errors import UserError
from gen2balance.evaluation.frozen import FrozenClassifier
from gen2balance.evaluation.onnx_export import export_onnx
from gen2balance.files import temporary_path
from gen2balance.pipeline.models import load
from gen2balance.report.card import model_card


def run(model: Path, folder: Path, *, onnx: bool = False) -> None:
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise UserError(f"{folder} is not empty. Choose a new folder.")
    classifier = load(model)
    with temporary_path(folder.absolute()) as name:
        staging = name.with_suffix(".folder")
        try:
            if not onnx:
                classifier.export(staging)
            elif isinstance(classifier, FrozenClassifier):
                export_onnx(classifier, staging)
            else:
                raise UserError("--onnx is for a model on frozen encoders, such as results/best/real.")
            (staging / "README.md").write_text(model_card(classifier.about, onnx=onnx), encoding="utf-8")
            staging.replace(folder)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    print(f"Exported to {folder}.")
