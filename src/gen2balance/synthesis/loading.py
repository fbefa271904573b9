"""Loads a diffusers pipeline, and wraps it in the renderer that suits it."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from gen2balance import hardware, hub
from gen2balance.errors import UserError, first_line, note
from gen2balance.files import read_json
from gen2balance.names import digest
from gen2balance.store import Store, free_space
from gen2balance.synthesis import rules, weights
from gen2balance.synthesis.diffusion import STREAMING, Diffusion
from gen2balance.synthesis.recipe import Recipe

DTYPES = {"cuda": torch.bfloat16, "cpu": torch.float32}
ROOM_FOR_COPY = 2
"""A copy is made only if the disk has this many times its size free, so that it leaves room for the clips."""
SPARSE_GATE = ".to_gate_compress."
"""In the keys of FastWan's weights for its sparse attention kernel. Dense attention has no use for them."""


def _read_fastwan_transformer(folder: Path, dtype: torch.dtype) -> Any:
    """diffusers only warns of a key that it lacks or does not know, and some of FastVideo's files have such keys."""
    from diffusers import WanTransformer3DModel

    transformer, found = WanTransformer3DModel.from_pretrained(
        folder, dtype=dtype, disable_mmap=True, output_loading_info=True
    )
    unknown = [key for key in found["unexpected_keys"] if SPARSE_GATE not in key]
    for fault, keys in (("lacks", found["missing_keys"]), ("has the unknown key", unknown)):
        if keys:
            raise UserError(f"generator.turbo_model is not in diffusers' layout: {folder} {fault} {min(keys)}.")
    return transformer


def read_pipeline(folder: Path, dtype: torch.dtype) -> Any:
    """Reads the files through. Mapping them, which both libraries do by default, is very slow on Lustre and NFS."""
    import transformers
    from diffusers import DiffusionPipeline, WanPipeline

    index = read_json(folder / "model_index.json")
    parts = {}
    for name, entry in index.items():  # diffusers does not pass `disable_mmap` on to transformers.
        if isinstance(entry, list) and entry[0] == "transformers":
            kind: Any = getattr(transformers, entry[1], object)
            if issubclass(kind, transformers.PreTrainedModel):
                parts[name] = kind.from_pretrained(folder / name, dtype=dtype, disable_mmap=True)
    pipeline: Any = DiffusionPipeline
    if index["_class_name"] == rules.FASTWAN_PIPELINE:
        pipeline = WanPipeline
        parts["transformer"] = _read_fastwan_transformer(folder / "transformer", dtype)
    return pipeline.from_pretrained(folder, dtype=dtype, disable_mmap=True, **parts)


def _copy_of(recipe: Recipe, store: Store) -> Path:
    content = digest([weights.fingerprints(recipe, store)["model"], hub.revision(recipe.model, store)])
    return store.model_copies / f"{weights.copy_prefix(recipe)}{content}"


def prepare(recipe: Recipe, store: Store) -> None:
    """Keeps a model that is published in fp32 as a GPU takes it, so that each job reads half of the bytes."""
    folder = hub.locate(recipe.model, store)
    rules.check(folder, recipe)
    dtype = DTYPES[hardware.best_device().type]
    sizes = weights.bytes_by_dtype(folder)
    if dtype == torch.float32 or sizes["F32"] <= sizes.total() / 2:
        return
    copy = _copy_of(recipe, store)
    if copy.exists():
        return
    size = sizes.total() - sizes["F32"] // 2
    with store.claim("copy", copy.name):
        unfinished = copy.with_name(f"{copy.name}.part")
        shutil.rmtree(unfinished, ignore_errors=True)
        if copy.exists():
            return
        if free_space(copy).bytes < ROOM_FOR_COPY * size:
            note(f"The store has too little room for a {size / 1e9:,.0f} GB copy in bf16, so the original is loaded.")
            return
        note(f"Keeping a {size / 1e9:,.1f} GB copy of {recipe.model} in bf16, for later jobs to load.")
        try:
            read_pipeline(folder, dtype).save_pretrained(unfinished, max_shard_size="2GB")
            for file in unfinished.rglob("*.safetensors"):  # safetensors lets only the owner read what it writes.
                shutil.copymode(unfinished / "model_index.json", file)
            unfinished.rename(copy)
        except (OSError, SafetensorError) as error:  # Such as a quota, which the free space does not show.
            note(f"The copy could not be kept ({first_line(error)}), so the original is loaded.")
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)


def load(recipe: Recipe, prompts: Sequence[str], store: Store) -> Diffusion:
    folder = hub.locate(recipe.model, store)
    kind, fps = rules.check(folder, recipe)
    device = hardware.best_device()
    dtype = DTYPES[device.type]
    if dtype != torch.float32 and (copy := _copy_of(recipe, store)).exists():
        folder = copy
    pipeline = read_pipeline(folder, dtype)
    if kind == "WanPipeline":
        from gen2balance.synthesis.turbo import Turbo
        from gen2balance.synthesis.wan import Wan

        lora = hub.locate(recipe.lora, store) if recipe.lora else None
        if not recipe.is_turbo:
            return Wan(pipeline, recipe, fps, device).prepared(prompts, lora)
        turbo = Turbo(pipeline, recipe, fps, device).prepared(prompts, lora)
        if recipe.tiny_decoder:
            turbo.try_tiny_decoder(hub.locate(recipe.tiny_decoder, store), prompts[0])
        return turbo
    renderer = Diffusion(pipeline, recipe, fps, device)
    if recipe.offload == "blocks" and device.type == "cuda":
        pipeline.enable_group_offload(device, offload_type="leaf_level", **STREAMING)
    else:
        pipeline.to(device)
    return renderer
