"""The settings that `gen2balance init --preset` starts from, as overrides by dotted key."""

from typing import Any

from gen2balance.training.methods import METHODS

_LARGE_SIGLIP = {"model": "google/siglip2-large-patch16-256", "frames": 8}
_LARGE_VJEPA = {"model": "facebook/vjepa2-vitl-fpc64-256", "frames": 16, "size": 256}
GPU_ENCODERS = [_LARGE_SIGLIP, "microsoft/xclip-base-patch32", _LARGE_VJEPA]
OWN_VIDEOS = {"tables": ["best"]}

# X-CLIP was trained with Kinetics' labels, so it would flatter the benchmarks.
_BENCHMARK = {
    "encoders": [_LARGE_SIGLIP, _LARGE_VJEPA],
    "video.sampling": "stride",
    "prompts.send_videos": True,
    "max_gpu_hours": 12_000,
}
# Half the epochs are still thousands of steps on Kinetics. A stage of a few hundred steps needs them all.
_KINETICS = _BENCHMARK | {"train.cached_epochs": 0.5}


def _longer(method: str, lr: float) -> dict[str, Any]:
    """On a small set the second stage is a few dozen steps, too few to learn a new head or classes not yet seen."""
    first, second = (stage.model_dump(exclude_defaults=True) for stage in METHODS[method].stages)
    return {"stages": [first, second | {"epochs": 14, "lr": lr}]}


_SMALL = {
    "methods": {"lmr": _longer("lmr", 0.005), "li": _longer("li", 0.005), "sariyildiz": _longer("sariyildiz", 0.02)},
    "B": None,
    "prompts.writer": "template",
    "backbone": {"model": "facebook/dinov2-small", "frames": 4, "size": 112},
    "video.stride": 16,
    "augment": {"operations": 2, "min_area": 0.35},
    "train": {
        "epochs": 20,
        "stage2_epochs": 7,
        "batch_size": 16,
        "warmup_epochs": 2,
        "drop_path": 0,
    },
    "cache.step_views": 2,
    "evaluation": {"temporal_views": 2, "spatial_views": 3},
    "studies.scaling": [0, 5, 10, 20],
    "studies.backbones": {
        "vjepa2": {"model": "facebook/vjepa2-vitl-fpc64-256", "frames": 4, "size": 128, "layers": 12}
    },
}


PRESETS: dict[str, dict[str, Any]] = {
    "demo": _SMALL
    | {
        "B": 20,
        "dataset": {"name": "demo", "train": "data/real/train", "test": "data/real/test"},
        "generator": {"backend": "sketch", "pool": "data/real/pool"},
        "prompts.send_videos": True,
        "cache.class_views": 64,
        "train.lr": 0.02,
        "train.stage2_lr": 0.002,
        "evaluation": {"temporal_views": 3, "spatial_views": 1},
        "studies.scaling": [0, 10, 20, 40],
    },
    "small": _SMALL | OWN_VIDEOS,
    "k100-lt": _KINETICS | {"dataset": {"name": "k100-lt", "benchmark": "k100-lt"}},
    "ucf-lt": _BENCHMARK
    | {"B": 121, "dataset": {"name": "ucf-lt", "benchmark": "ucf-lt"}, "studies.scaling": [0, 20, 50, 121, 200, 330]},
    "rareact": _KINETICS | {"dataset": {"name": "k100-lt", "benchmark": "rareact"}},
}
