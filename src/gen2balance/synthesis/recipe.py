"""Presets, and the recipe that names a collection of clips."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from gen2balance.config import FASTWAN, TINY_DECODER, WAN, Prompts
from gen2balance.names import digest, tag

DISTILLED = "lightx2v/Wan2.1-Distill-Loras/wan2.1_t2v_14b_lora_rank64_lightx2v_4step.safetensors"
PAPER_SECONDS = 393.7
"""H100 time for a clip as its authors published it: 9,248 hours for 84,561 clips."""
LOADING_SECONDS = 300.0
"""Allowed for a job to load and compile a large model, until one has been timed: 40 GB at 200 MB/s, and 100 s."""
TURBO_LOADING_SECONDS = 170.0
"""The same for 14 GB."""
TURBO_TIMESTEPS = (1000, 757, 522)
"""Those that FastWan was distilled for. Its shift of 8 is already in them."""
DOWNLOAD_GB = {WAN: 80.0, DISTILLED: 0.6, FASTWAN: 29.0, TINY_DECODER: 0.02}
"""Wan's is its 20 billion parameters in fp32, and FastWan's its 7 billion."""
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
    tiny_decoder: str | None = None
    """It is used only where it agrees with the model's own, so it is in a clip's record and not in its name."""

    @property
    def is_turbo(self) -> bool:
        return self.solver == "dmd"

    @property
    def model_setting(self) -> str:
        return "generator.turbo_model" if self.is_turbo else "generator.model"

    @property
    def files(self) -> list[str]:
        """The hub ids or paths of all that it loads."""
        return [file for file in (self.model, self.lora, self.tiny_decoder) if file]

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
        values.pop("tiny_decoder", None)
        return values | {
            "backend": os.path.basename(self.backend),
            "model": os.path.basename(self.model.rstrip("/")).lower(),
            "lora": os.path.basename(self.lora) if self.lora else self.lora,
        }


# 33 frames are the two seconds that a view spans. Written twice each, they also fill a view at a fixed stride.
_FAST = Recipe(preset="fast", frames=33, hold=2, steps=4, guidance=1.0, shift=5.0, lora=DISTILLED, solver="euler")
_TURBO = replace(_FAST, preset="turbo", height=448, steps=len(TURBO_TIMESTEPS), shift=8.0, lora=None, solver="dmd")
PRESETS = {"paper": Recipe(), "fast": _FAST, "turbo": _TURBO, "24gb": replace(_FAST, preset="24gb", offload="blocks")}
"""`24gb` is `fast` with offloading, under the name that its first clips were stored with."""
OFFERED = ("turbo", "fast", "paper")
"""Cheapest first."""
TURBO_OFFER = "generator.preset: turbo makes the cheapest clips. Its effect on accuracy is unmeasured."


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


def projected_turbo_seconds(recipe: Recipe) -> float:
    """Scaled from published times for 81 frames at 832 x 480.

    Those are FastVideo's for denoising on an H200, dense and uncompiled, and LightX2V's for the decoders on an H100.
    """
    tokens = ((recipe.frames - 1) // 4 + 1) * recipe.width * recipe.height / (21 * 832 * 480)
    linear = 0.3
    attention = 0.7
    denoising = 2.88
    decoding = 0.25 if recipe.tiny_decoder else 5.5
    return denoising * (linear * tokens + attention * tokens**2) + decoding * tokens
