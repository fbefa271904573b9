"""A trained model to use: from a row's checkpoint, or from the folder that it exports."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from gen2balance import hardware
from gen2balance.config import validated
from gen2balance.errors import UserError
from gen2balance.evaluation.predict import AdjustedClassifier, probabilities
from gen2balance.features import weights
from gen2balance.features.backbones import read_config
from gen2balance.features.extractor import FeatureExtractor
from gen2balance.files import check_format, read_json
from gen2balance.training import checkpoint

FORMAT = 1
DESCRIPTION = "gen2balance.json"


@dataclass(frozen=True)
class Prediction:
    video: str
    label: str
    probability: float
    top: list[dict[str, Any]]


class Classifier:
    """Labels videos exactly as its row was tested. Safe to call from several threads."""

    def __init__(self, backbone: Path, about: dict[str, Any], top: Path | None = None) -> None:
        """`about` is the content of gen2balance.json. With no `top`, the backbone's folder holds the trained one."""
        self.backbone = backbone
        self.about = about
        self.classes = list(about["classes"])
        settings = validated(about["settings"])
        device = hardware.best_device()
        self.config = read_config(backbone, settings.backbone)
        self.top = weights.load_top(backbone, self.config, len(self.classes), with_head=top is None)
        if top:
            checkpoint.restore(self.top, top)
        self.extractor = FeatureExtractor(weights.load_trunk(backbone, self.config), settings, device)
        self.classifier = AdjustedClassifier(self.top.to(device), about["counts"], about["adjust"], about["tau"])

    @classmethod
    def exported(cls, folder: Path) -> "Classifier":
        about = read_json(folder / DESCRIPTION)
        check_format(about.get("format"), FORMAT, folder / DESCRIPTION)
        return cls(folder, about)

    def predict(self, video: str | Path, top: int = 5) -> Prediction:
        ranked, order = probabilities(self.extractor, [self.classifier], str(video))[0].sort(
            descending=True, stable=True
        )
        best = [
            {"label": self.classes[i], "probability": round(float(p), 6)}
            for p, i in zip(ranked[:top], order, strict=False)
        ]
        return Prediction(str(video), self.classes[order[0]], round(float(ranked[0]), 6), best)

    def predict_all(self, videos: Iterable[str | Path], top: int = 5) -> Iterator[Prediction | UserError]:
        """In order, on all cores. An unreadable video gives its error, and the rest go on."""

        def attempt(video: str | Path) -> Prediction | UserError:
            try:
                return self.predict(video, top)
            except UserError as error:
                return error

        return hardware.prefetch_map(attempt, videos)

    def export(self, folder: Path) -> None:
        """Writes the whole model in the backbone's published layout."""
        config = self.config
        state = weights.read(self.backbone, config, self.extractor.trunk.state_dict()) | self.top.state_dict()
        prefix = "videomae." if config.kind == "videomae" else ""
        named = {
            ("" if name.startswith(("norm.", "head.")) else prefix) + weights.published_name(name, config): value.to(
                "cpu", torch.float32, copy=True
            )
            for name, value in state.items()
        }
        published = read_json(self.backbone / "config.json") | {"num_hidden_layers": config.layers, "dtype": "float32"}
        published |= {"id2label": dict(enumerate(self.classes)), "label2id": {n: i for i, n in enumerate(self.classes)}}
        colours: dict[str, Any] = {"image_mean": config.mean, "image_std": config.std}
        if config.kind == "videomae":
            published |= {
                "architectures": ["VideoMAEForVideoClassification"],
                "use_mean_pooling": True,
                "num_frames": config.frames,
            }
            colours |= {"image_processor_type": "VideoMAEImageProcessor", "size": {"shortest_edge": config.size}}
            colours |= {"crop_size": {"height": config.size, "width": config.size}}
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.safetensors").write_bytes(
            save(named, {"format": "pt"})
        )  # save_file would hide it from others.
        files = {
            "config.json": published,
            "preprocessor_config.json": colours,
            DESCRIPTION: self.about | {"format": FORMAT},
        }
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content, indent=1))
