"""The sizes and lengths that each diffusers pipeline accepts, checked before any weights load."""

from pathlib import Path
from typing import NamedTuple

from gen2balance.errors import UserError
from gen2balance.files import read_json
from gen2balance.synthesis.recipe import PRESETS, Recipe

FASTWAN_PIPELINE = "WanDMDPipeline"
"""The class that FastWan's files name. diffusers lacks it, but its parts are those of WanPipeline."""


class Rules(NamedTuple):
    size: int = 16
    """Width and height are multiples of this."""
    step: int = 1
    """Frames are one more than a multiple of this."""
    fps: int = 16


KNOWN = {
    "WanPipeline": Rules(16, 4, 16),
    "LTXPipeline": Rules(32, 8, 25),
    "LTX2Pipeline": Rules(32, 8, 24),
    "CogVideoXPipeline": Rules(8, 4, 8),
    "HunyuanVideoPipeline": Rules(16, 4, 24),
    "HunyuanVideo15Pipeline": Rules(16, 4, 24),
}


def check_sampling(recipe: Recipe) -> None:
    names = ("steps", "guidance", "shift", "negative_prompt") if recipe.is_turbo else ()
    if changed := [f"generator.{name}" for name in names if getattr(recipe, name) != getattr(PRESETS["turbo"], name)]:
        raise UserError(f"The turbo preset has three fixed steps and no guidance. Set {', '.join(changed)} to null.")


def check(folder: Path, recipe: Recipe) -> tuple[str, int]:
    """The pipeline's class and frame rate. Pipelines round a wrong size with only a warning."""
    if not (folder / "model_index.json").is_file():
        raise UserError(
            f"{recipe.model_setting}: {folder} is not a diffusers pipeline, since it has no model_index.json."
        )
    index = read_json(folder / "model_index.json")
    kind = index["_class_name"]
    if kind == FASTWAN_PIPELINE:
        if not recipe.is_turbo:
            raise UserError(f"{recipe.model} needs generator.preset: turbo, and belongs in generator.turbo_model.")
        kind = "WanPipeline"
    if recipe.is_turbo and (kind != "WanPipeline" or index.get("boundary_ratio")):
        raise UserError(f"generator.turbo_model must be a distilled Wan with one transformer, not this {kind}.")
    rules = KNOWN.get(kind, Rules(size=8))
    if kind == "WanPipeline" and read_json(folder / "vae" / "config.json").get("scale_factor_spatial") == 16:
        rules = Rules(32, 4, 24)  # Wan 2.2 5B
    if recipe.width % rules.size or recipe.height % rules.size:
        raise UserError(f"{kind} needs generator.width and generator.height to be multiples of {rules.size}.")
    if (recipe.frames - 1) % rules.step:
        near = (recipe.frames - 1) // rules.step * rules.step + 1
        raise UserError(f"{kind} needs generator.frames to be {rules.step}k+1, such as {near} or {near + rules.step}.")
    if recipe.lora and (kind != "WanPipeline" or index.get("boundary_ratio")):
        raise UserError(
            f"A LoRA, which the {recipe.preset} preset may imply, needs a Wan with one transformer, not this {kind}."
        )
    if kind not in KNOWN and recipe.backend == "diffusers" and not recipe.fps:
        raise UserError(f"Set generator.fps to the frame rate that {kind} was trained at.")
    return kind, recipe.fps or rules.fps
