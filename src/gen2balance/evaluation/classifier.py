"""A fine-tuned backbone to use: from a row's checkpoint, or from the folder that it exports."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from gen2balance import hardware
from gen2balance.config import CLOCK, validated
from gen2balance.evaluation.model import DESCRIPTION, Model
from gen2balance.evaluation.predict import AdjustedClassifier, probabilities
from gen2balance.features import weights
from gen2balance.features.backbones import read_config
from gen2balance.features.extractor import FeatureExtractor
from gen2balance.files import read_json
from gen2balance.scoring.measures import Vectors
from gen2balance.training import checkpoint


class Classifier(Model):
    def __init__(self, backbone: Path, about: dict[str, Any], top: Path | None = None) -> None:
        """With no `top`, the backbone's folder holds the trained one."""
        super().__init__(about)
        self.backbone = backbone
        settings = validated(about["settings"])
        device = hardware.best_device()
        self.config = read_config(backbone, settings.backbone)
        self.top = weights.load_top(backbone, self.config, len(self.classes), with_head=top is None)
        if top:
            checkpoint.restore(self.top, top)
        self.extractor = FeatureExtractor(weights.load_trunk(backbone, self.config), settings, device)
        self.classifier = AdjustedClassifier(self.top.to(device), about["counts"], about["adjust"], about["tau"])

    @property
    def seconds(self) -> float:
        return self.config.frames * self.extractor.settings.video.stride / CLOCK

    def probabilities(self, path: str) -> Vectors:
        return probabilities(self.extractor, [self.classifier], path)[0].float().numpy()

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
            DESCRIPTION: self.about | {"format": 1},
        }
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content, indent=1))
