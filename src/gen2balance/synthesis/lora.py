"""Adds a LoRA in Wan's own key layout to a transformer's weights.

diffusers' loader drops the full-rank differences that distilled LoRAs carry, and leaves a cost in every pass.
"""

import re
from pathlib import Path

import torch
from safetensors.torch import load_file

from gen2balance.errors import UserError
from gen2balance.synthesis.diffusers_adapter import with_diffusers_keys

KEY = re.compile(
    r"(?:diffusion_model\.)?(.+)\.(lora_down\.weight|lora_A\.weight|lora_up\.weight|lora_B\.weight|alpha|diff|diff_b|diff_m)$"
)
PARTS = {
    "lora_down.weight": "down",
    "lora_A.weight": "down",
    "lora_up.weight": "up",
    "lora_B.weight": "up",
    "alpha": "alpha",
}


@torch.no_grad()
def merge(transformer: torch.nn.Module, file: Path, device: torch.device) -> None:
    changes: dict[str, dict[str, torch.Tensor]] = {}
    for key, tensor in load_file(file, backend="pread").items():
        if not (match := KEY.match(key)):
            raise UserError(f"{file} is not a Wan LoRA: it has the key {key}.")
        target = {"diff_b": "bias", "diff_m": "modulation"}.get(match[2], "weight")
        changes.setdefault(f"{match[1]}.{target}", {})[PARTS.get(match[2], "diff")] = tensor
    weights = dict(transformer.named_parameters())
    for name, parts in with_diffusers_keys(changes).items():
        parts = {part: tensor.to(device, torch.float32) for part, tensor in parts.items()}
        change = parts.get("diff")
        if "down" in parts and "up" in parts:
            rank = len(parts["down"])
            product = parts["up"].flatten(1) @ parts["down"].flatten(1) * (parts.get("alpha", rank) / rank)
            change = product if change is None else change + product.view_as(change)
        if name not in weights or change is None or change.numel() != weights[name].numel():
            raise UserError(
                f"The LoRA {file.name} does not fit generator.model at {name}. Set generator.lora to one that does."
            )
        weights[name].copy_(weights[name].to(device, torch.float32) + change.view_as(weights[name]))
