"""Loads a diffusers pipeline, and wraps it in the renderer that suits it."""

from collections.abc import Sequence

import torch

from gen2balance import hardware, hub
from gen2balance.store import Store
from gen2balance.synthesis import rules
from gen2balance.synthesis.diffusion import Diffusion
from gen2balance.synthesis.recipe import Recipe


def load(recipe: Recipe, prompts: Sequence[str], store: Store) -> Diffusion:
    folder = hub.locate(recipe.model, store)
    kind, fps = rules.check(folder, recipe)
    from diffusers import DiffusionPipeline

    device = hardware.best_device()
    pipeline = DiffusionPipeline.from_pretrained(
        folder, dtype=torch.bfloat16 if device.type == "cuda" else torch.float32
    )
    if kind == "WanPipeline":
        from gen2balance.synthesis.wan import Wan

        lora = hub.locate(recipe.lora, store) if recipe.lora else None
        return Wan(pipeline, recipe, fps, device).prepared(prompts, lora, store.cache / "compiled")
    renderer = Diffusion(pipeline, recipe, fps, device)
    if recipe.offload == "blocks" and device.type == "cuda":
        pipeline.enable_group_offload(device, offload_type="leaf_level", use_stream=True)
    else:
        pipeline.to(device)
    return renderer
