"""What keys were made of in format 1. Every later key starts the same way, so that stored work keeps its name."""

import re
from collections.abc import Collection
from typing import Any

from gen2balance.config import Augment, Backbone, Cache, Evaluation, Filter, Method, Scoring, Stage, Train, Video
from gen2balance.names import digest
from gen2balance.strict import Section

TOKENS_CODE = "601740342180bf19"
TRAINING_CODE = "10f122824cbc1bf8"
EVALUATION_CODE = "9d4a67facee927d7"
SCORING_CODE = "840b4cd729a1cd8d"

KEYED_FIELDS: dict[type[Section], set[str]] = {
    Backbone: {"model", "frames", "size", "layers"},
    Video: {"reader", "sampling", "stride"},
    Augment: {"operations", "magnitude", "min_area", "flip", "erase"},
    Train: {
        "mode",
        "epochs",
        "stage2_epochs",
        "batch_size",
        "lr",
        "stage2_lr",
        "warmup_epochs",
        "weight_decay",
        "layer_decay",
        "drop_path",
        "repeats",
        "label_smoothing",
        "mixup",
        "precision",
        "compile",
    },
    Cache: {"class_views", "min_views", "max_views", "tokens", "disk_gb", "memory_gb"},
    Evaluation: {"temporal_views", "spatial_views"},
    Scoring: {"image_model", "text_model", "i3d", "i3d_sha256", "viclip", "run_viclip_code"},
    Filter: {"action", "threshold", "refill", "text_weight"},
    Stage: {
        "data",
        "sampler",
        "loss",
        "prior",
        "layers",
        "head",
        "mix",
        "schedule",
        "epochs",
        "lr",
        "warmup_epochs",
        "smoothing",
        "doubt",
        "feature_penalty",
    },
    Method: {"stages", "adjust", "tau"},
}
"""Never add to these. A later field enters a key through `code`."""


def values(section: Section, without: Collection[str] = ()) -> dict[str, Any]:
    return section.model_dump(include=KEYED_FIELDS[type(section)] - set(without))


def source_key(text: str) -> str:
    """How a user's loss was keyed: by its file, less blank lines, comment lines and trailing space."""
    return digest([line.rstrip() for line in text.splitlines() if not re.match(r"\s*(#|$)", line)])
