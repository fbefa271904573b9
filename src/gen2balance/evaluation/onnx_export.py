"""Writes a head and its encoders as one ONNX model, from decoded frames to probabilities."""

import json
import logging
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from gen2balance.errors import UserError, first_line
from gen2balance.evaluation.frozen import FrozenClassifier
from gen2balance.scoring.encoders.base import Encoder

PACKAGE = Path(__file__).parent.parent
READER = ("__init__.py", "errors.py", "files.py", "names.py", "video/*.py")
"""The package's video reader, which needs only av and numpy. With it, an export sees the frames that training saw."""


class _Whole(nn.Module):
    def __init__(self, encoders: Sequence[Encoder], head: nn.Module) -> None:
        super().__init__()
        self.counts = [encoder.frames for encoder in encoders]
        self.encoders = nn.ModuleList(encoders)
        self.head = head

    def forward(self, frames: Tensor) -> Tensor:
        parts = zip(self.encoders, frames.split(self.counts), strict=True)
        return self.head([encoder(own)[None] for encoder, own in parts])[0].softmax(0)


def export_onnx(model: FrozenClassifier, folder: Path) -> None:
    whole = _Whole(model.open_encoders("fp32"), model.head).cpu().eval()
    example = torch.zeros(sum(whole.counts), 240, 320, 3, dtype=torch.uint8)
    sides = {1: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC}
    folder.mkdir(parents=True)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                whole,
                (example,),
                folder / "model.onnx",
                input_names=["frames"],
                output_names=["probabilities"],
                dynamic_shapes=[sides],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise UserError(f"torch could not write this model as ONNX: {cause}") from None
    about = model.about | {"frames": whole.counts, "side": Encoder.side, "format": 1}
    (folder / "model.json").write_text(json.dumps(about, indent=1))
    shutil.copyfile(Path(__file__).with_name("onnx_predict.py"), folder / "predict.py")
    for file in (file for pattern in READER for file in PACKAGE.glob(pattern)):
        copy = folder / PACKAGE.name / file.relative_to(PACKAGE)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
