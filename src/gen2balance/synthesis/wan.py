"""Wan, set up for a long run of clips."""

import gc
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from diffusers import UniPCMultistepScheduler

from gen2balance import hardware
from gen2balance.errors import UserError
from gen2balance.synthesis.diffusers_adapter import fastest_kernel
from gen2balance.synthesis.diffusion import STREAMING, Diffusion
from gen2balance.synthesis.lora import merge
from gen2balance.synthesis.recipe import Recipe

COMPILED_ON = ("cuda",)
TEXT_TOKENS = 512
"""What the pipeline's own call pads to. `encode_prompt` alone pads to 226, which gives another video."""


def scheduler(config: Any, recipe: Recipe) -> Any:
    """First-order UniPC with no corrector is Euler, on the timesteps that the distilled model was trained for."""
    euler = {"solver_order": 1, "disable_corrector": list(range(recipe.steps))} if recipe.solver == "euler" else {}
    flow = {"prediction_type": "flow_prediction", "use_flow_sigmas": True, "flow_shift": recipe.shift}
    return UniPCMultistepScheduler.from_config(config, **flow, **euler)


class Wan(Diffusion):
    embeddings: dict[str, torch.Tensor]
    text_tokens = TEXT_TOKENS
    kernel = "native"
    is_compiled = False

    def prepared(self, prompts: Sequence[str], lora: Path | None) -> Self:
        pipeline = self.pipeline
        recipe = self.recipe
        device = self.device
        pipeline.scheduler = scheduler(pipeline.scheduler.config, recipe)
        self.options.pop("negative_prompt", None)
        self._encode([recipe.negative_prompt, *prompts] if recipe.guidance > 1 else prompts)
        pipeline.vae.to(device)
        models = [model for model in (pipeline.transformer, pipeline.transformer_2) if model is not None]
        offload = device.type == "cuda" and recipe.offload == "blocks"
        for model in models:
            if not offload:
                model.to(device)
            if lora:
                merge(model, lora, device)
            if offload:
                model.enable_group_offload(device, offload_type="block_level", num_blocks_per_group=1, **STREAMING)
        if device.type == "cuda":
            tokens = (recipe.frames // 4 + 1) * (recipe.height // 16) * (recipe.width // 16)
            config = models[0].config
            self.kernel = fastest_kernel(
                (1, tokens, config.num_attention_heads, config.attention_head_dim), device, models[0].dtype
            )
            for model in models:
                model.set_attention_backend(self.kernel)
        if device.type in COMPILED_ON and not offload:
            for model in models:
                model.compile_repeated_blocks(dynamic=False)
            self.is_compiled = hardware.compiled_or_eager(lambda: self._warm_up(prompts[0]))
        return self

    def _warm_up(self, prompt: str) -> None:
        """Compiles the blocks, so that a fault shows now and no clip's time includes it."""
        options = self.options | self.text(prompt) | {"num_inference_steps": 1}
        self.pipeline(**options, generator=torch.Generator("cpu"), output_type="latent")

    @torch.no_grad()
    def _encode(self, prompts: Sequence[str]) -> None:
        """Encodes every prompt, and frees the encoder's 11 GB."""
        encoder = self.pipeline.text_encoder
        encoder.encoder.embed_tokens.weight = encoder.shared.weight  # Some transformers releases load it as zeros.
        self.embeddings = self._embed(list(dict.fromkeys(prompts)))
        self.pipeline.text_encoder = encoder = None
        gc.collect()
        torch.cuda.empty_cache()
        if not all(embedding.any() for embedding in self.embeddings.values()):
            raise UserError("The generator's text encoder gives only zeros, so its weights did not load.")

    def _embed(self, prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        """Each alone, so that none depends on its neighbours. They are kept in main memory, without their padding."""
        self.pipeline.text_encoder.to(self.device)
        embeddings = {}
        for prompt in prompts:
            embedding, _ = self.pipeline.encode_prompt(
                prompt, do_classifier_free_guidance=False, max_sequence_length=self.text_tokens, device=self.device
            )
            length = int(embedding[0].any(dim=-1).sum())
            embeddings[prompt] = embedding[:, :length].to("cpu", copy=True)
        return embeddings

    def _padded(self, prompt: str) -> torch.Tensor:
        embedding = self.embeddings[prompt].to(self.device)
        return torch.nn.functional.pad(embedding, (0, 0, 0, self.text_tokens - embedding.shape[1]))

    def text(self, prompt: str) -> dict[str, Any]:
        negative = self._padded(self.recipe.negative_prompt) if self.recipe.guidance > 1 else None
        return {"prompt_embeds": self._padded(prompt), "negative_prompt_embeds": negative}
