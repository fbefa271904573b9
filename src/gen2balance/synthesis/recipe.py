"""Presets, and the recipe that names a collection of clips."""

import os
from dataclasses import asdict, dataclass, replace
from typing import Any

from gen2balance.config import Generator, Prompts
from gen2balance.files import digest, tag

DISTILLED = "lightx2v/Wan2.1-Distill-Loras/wan2.1_t2v_14b_lora_rank64_lightx2v_4step.safetensors"
PAPER_SECONDS = 393.7
"""H100 time for a clip as its authors published it: 9,248 hours for 84,561 clips."""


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

    def identity(self) -> dict[str, Any]:
        """The recipe with models known by their last name, so that a copy or a move keeps the clips."""
        if self.backend == "pool":
            return {"backend": "pool"}
        return asdict(self) | {
            "model": os.path.basename(self.model.rstrip("/")).lower(),
            "lora": self.lora and os.path.basename(self.lora),
        }


# 33 frames are the two seconds that a view spans. Written twice each, they also fill a view at a fixed stride.
_FAST = Recipe(preset="fast", frames=33, hold=2, steps=4, guidance=1.0, shift=5.0, lora=DISTILLED, solver="euler")
PRESETS = {"paper": Recipe(), "fast": _FAST, "24gb": replace(_FAST, preset="24gb")}
_OTHERS = {
    "stills": Recipe("stills", frames=1, hold=65, guidance=4.0),
    "sketch": Recipe("sketch", width=160, height=128, frames=40),
    "pool": Recipe("pool"),
}
_OPTIONAL = {"width", "height", "frames", "fps", "steps", "guidance", "shift", "negative_prompt", "lora"}


def recipe_of(generator: Generator) -> Recipe:
    given = generator.model_dump(include=_OPTIONAL, exclude_none=True)
    if generator.backend == "diffusers":
        return replace(PRESETS[generator.preset], model=generator.model, **given)
    if generator.backend == "stills":
        return replace(replace(_OTHERS["stills"], **given), model=generator.model, frames=1, lora=None)
    shape = {key: given[key] for key in given.keys() & {"width", "height", "frames", "fps"}}
    return replace(_OTHERS[generator.backend], preset=generator.preset, **shape)


def prompt_set(dataset: str, prompts: Prompts) -> str:
    return ".".join([tag(dataset), prompts.tier, *([tag(prompts.label)] if prompts.label else [])])


def collection(dataset: str, prompts: Prompts, generator: Generator) -> str:
    """The writer, its model, the exemplars and the seed are left out: changing them must orphan no clips."""
    label = [tag(generator.label)] if generator.label else []
    if generator.backend == "pool":
        return ".".join([tag(dataset), "pool", *label])
    kind = generator.preset if generator.backend == "diffusers" else generator.backend
    return ".".join([prompt_set(dataset, prompts), f"{kind}-{digest(recipe_of(generator).identity(), 8)}", *label])


def projected_seconds(recipe: Recipe) -> float:
    """H100 seconds for a clip: the published time, scaled by the arithmetic that a 14B Wan needs for this recipe."""
    if recipe.backend in ("pool", "sketch"):
        return 0.0
    tokens = ((recipe.frames - 1) // 4 + 1) * recipe.width * recipe.height / (17 * 832 * 480)
    passes = recipe.steps * (2 if recipe.guidance > 1 else 1)
    linear, attention, decoding = 0.529, 0.471, 4.5
    return (PAPER_SECONDS - decoding) * passes / 100 * (linear * tokens + attention * tokens**2) + decoding * tokens
