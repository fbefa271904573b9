"""A head on frozen encoders, to use."""

import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gen2balance.config import FrozenModel, Precision
from gen2balance.errors import UserError
from gen2balance.evaluation.model import DESCRIPTION, FORMAT, Model
from gen2balance.hub import WEIGHTS
from gen2balance.scoring.encoders.base import Encoder, embed_video
from gen2balance.scoring.measures import Vectors
from gen2balance.scoring.named import NamedEncoder
from gen2balance.training import checkpoint
from gen2balance.training.move import Move
from gen2balance.training.summaries import pooling, summarise

HEAD = "head.safetensors"


class LinearHead(nn.Module):
    """From each encoder's (clips, steps, width) to logits."""

    def __init__(self, weights: Mapping[str, Vectors], steps: Sequence[int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.from_numpy(weights["weight"]))
        self.bias = nn.Parameter(torch.from_numpy(weights["bias"]))
        self.pools = nn.ParameterList(torch.from_numpy(pooling(count)) for count in steps)

    def forward(self, steps: Sequence[Tensor]) -> Tensor:
        features = [summarise(own.float(), pool) for own, pool in zip(steps, self.pools, strict=True)]
        return torch.cat(features, 1) @ self.weight + self.bias


class FrozenClassifier(Model):
    def __init__(self, named: Sequence[NamedEncoder], head: Path, about: dict[str, Any]) -> None:
        """Each of `named` is a folder or a user's class."""
        weights, record = checkpoint.read(head)
        super().__init__(about | {"threshold": record["threshold"]})
        self.named = named
        self.head_file = head
        steps = [encoder["shape"][0] for encoder in record["encoders"]]
        self.head = Move.of(weights) if record["head"] == "move" else LinearHead(weights, steps)
        self.precision: Precision = "fp32" if record["precision"] == "fp32" else "auto"
        self.encoders = self.open_encoders(self.precision)

    @classmethod
    def exported(cls, folder: Path, about: dict[str, Any]) -> "FrozenClassifier":
        named = []
        for number, encoder in enumerate(checkpoint.read_record(folder / HEAD)["encoders"]):
            here = {"model": str((folder / "encoders" / str(number)).resolve())}
            named.append(NamedEncoder(FrozenModel.model_validate(encoder["settings"]).model_copy(update=here)))
        return cls(named, folder / HEAD, about)

    def open_encoders(self, precision: Precision) -> list[Encoder]:
        return [encoder.open(precision, None) for encoder in self.named]

    @property
    def seconds(self) -> float:
        return self.about["seconds"]

    @torch.no_grad()
    def probabilities(self, path: str) -> Vectors:
        steps = [torch.from_numpy(own)[None] for own in embed_video(self.encoders, path)]
        return self.head(steps)[0].softmax(0).numpy()

    def export(self, folder: Path) -> None:
        """The head, and each encoder as it was published."""
        if own := next((encoder.own for encoder in self.named if encoder.own), None):
            raise UserError(f"An export holds no code, and this model needs {own}. Export it with --onnx.")
        for number, encoder in enumerate(self.named):
            copy = folder / "encoders" / str(number)
            copy.mkdir(parents=True)
            for file in {file for pattern in WEIGHTS for file in Path(encoder.settings.model).glob(pattern)}:
                shutil.copyfile(file, copy / file.name)
        weights, record = checkpoint.read(self.head_file)
        for encoder, name in zip(record["encoders"], self.about["encoders"], strict=True):  # No path of this machine.
            encoder["settings"] = vars(FrozenModel.model_validate(encoder["settings"])) | {"model": name}
        record = {key: value for key, value in record.items() if key not in ("recognition", "suspects")}
        (folder / HEAD).write_bytes(checkpoint.encode_arrays(weights, record))
        (folder / DESCRIPTION).write_text(json.dumps(self.about | {"format": FORMAT}, indent=1))
