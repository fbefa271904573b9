"""Presets, and the recipe that names a collection of clips."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from gen2balance.config import WAN, Prompts
from gen2balance.names import digest, tag

DISTILLED = "lightx2v/Wan2.1-Distill-Loras/wan2.1_t2v_14b_lora_rank64_lightx2v_4step.safetensors"
PAPER_SECONDS = 393.7
"""H100 time for a clip as its authors published it: 9,248 hours for 84,561 clips."""
LOADING_SECONDS = 300.0
"""Allowed for a job to load and compile a large model, until one has been timed: 40 GB at 200 MB/s, and 100 s."""
DOWNLOAD_GB = {WAN: 80.0, DISTILLED: 0.6}
"""Wan's is its 20 billion parameters in fp32."""
_FORMAT_1_FIELDS = {
    *("backend", "model", "preset", "width", "height", "frames", "fps", "steps"),
    *("guidance", "shift", "negative_prompt", "lora", "solver", "hold"),
}


@dataclass(frozen=True)
class Recipe:
    """Everything that decides what a clip looks like, apart from its prompt and seed."""

    backend: str = "diffusers"
    model: str = ""
    preset: str = "paper"
    width: int = 832
    height: int = 480
    frames: int = 65
    fps: int | None = None
    """None is the pipeline's own rate."""
    steps: int = 50
    guidance: float = 5.0
    shift: float = 3.0
    negative_prompt: str = ""
    lora: str | None = None
    solver: str = "unipc"
    hold: int = 1
    """How often each frame is written, at that many times the rate."""
    offload: str = "none"
    """How the model is fitted into the GPU, which changes no clip."""
    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """For a user's own generator."""

    def identity(self) -> dict[str, Any]:
        """What names a collection.

        Files are known by their last name, so that a copy or a move keeps the clips. A field that format 1 lacked
        counts only when it is not at its default, so that adding one renames nothing.
        """
        if self.backend == "pool":
            return {"backend": "pool"}
        defaults = asdict(Recipe())
        values = {
            name: value for name, value in asdict(self).items() if name in _FORMAT_1_FIELDS or value != defaults[name]
        }
        values.pop("offload", None)
        return values | {
            "backend": os.path.basename(self.backend),
            "model": os.path.basename(self.model.rstrip("/")).lower(),
            "lora": os.path.basename(self.lora) if self.lora else self.lora,
        }


# 33 frames are the two seconds that a view spans. Written twice each, they also fill a view at a fixed stride.
_FAST = Recipe(preset="fast", frames=33, hold=2, steps=4, guidance=1.0, shift=5.0, lora=DISTILLED, solver="euler")
PRESETS = {"paper": Recipe(), "fast": _FAST, "24gb": replace(_FAST, preset="24gb", offload="blocks")}
"""`24gb` is `fast` with offloading, under the name that its first clips were stored with."""
OFFERED = ("paper", "fast")


def prompt_set(dataset: str, prompts: Prompts) -> str:
    """Prompts for another kind of footage are another set, or the earlier ones would be rendered first."""
    world = [" ".join(prompts.context.casefold().split()), prompts.axes]
    tier = f"{prompts.tier}-{digest(world, 6)}" if any(world) else prompts.tier
    return ".".join([tag(dataset), tier, *([tag(prompts.label)] if prompts.label else [])])


def projected_seconds(recipe: Recipe) -> float:
    """H100 seconds for a clip: the published time, scaled by the arithmetic that a 14B Wan needs for this recipe."""
    tokens = ((recipe.frames - 1) // 4 + 1) * recipe.width * recipe.height / (17 * 832 * 480)
    passes = recipe.steps * (2 if recipe.guidance > 1 else 1)
    linear = 0.529
    attention = 0.471
    decoding = 4.5
    return (PAPER_SECONDS - decoding) * passes / 100 * (linear * tokens + attention * tokens**2) + decoding * tokens
