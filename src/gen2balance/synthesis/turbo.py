"""FastWan: a small Wan that was distilled to three steps, each of which starts from fresh noise."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from gen2balance.errors import first_line, note
from gen2balance.synthesis.diffusers_adapter import clean_prompt
from gen2balance.synthesis.recipe import TURBO_TIMESTEPS, Recipe
from gen2balance.synthesis.tiny_decoder import TinyDecoder, compare
from gen2balance.synthesis.wan import Wan
from gen2balance.video import Frames

Request = tuple[str, int]
"""A prompt and a seed."""
CLIPS_AT_ONCE = 2
PROMPTS_AT_ONCE = 8
TOKEN_STEP = 64
"""A prompt is padded to a multiple of this for the text encoder, which masks the padding."""


def sample(velocity: Callable[[torch.Tensor, int], torch.Tensor], noise: Callable[[], torch.Tensor]) -> torch.Tensor:
    """FastVideo's DMD sampler. With s = t / 1000, a step is x = (1 - s) x0 + s noise, then x0 = x - s v(x, t)."""
    clean: torch.Tensor | float = 0.0
    for timestep in TURBO_TIMESTEPS:
        sigma = timestep / 1000
        noisy = (1 - sigma) * clean + sigma * noise()
        clean = estimate = noisy - sigma * velocity(noisy, timestep)
    return estimate


def _filled[T](batch: Sequence[T], size: int) -> list[T]:
    """Repeats the last item. A GPU rounds otherwise for another shape, so every batch is given the same one."""
    return [*batch, *[batch[-1]] * (size - len(batch))]


class Turbo(Wan):
    """Denoises clips in batches, and decodes them one at a time. A clip depends on its prompt and seed alone."""

    def __init__(self, pipeline: Any, recipe: Recipe, fps: int, device: torch.device) -> None:
        super().__init__(pipeline, recipe, fps, device)
        self.batch_size = CLIPS_AT_ONCE
        self.tiny_decoder: TinyDecoder | None = None
        self.details: dict[str, Any] = {"decoder": "stock"}
        self._denoised: dict[Request, torch.Tensor] = {}

    def _embed(self, prompts: Sequence[str]) -> dict[str, torch.Tensor]:
        """The 2 GB table of tokens stays in main memory, so that the rest of the encoder fits a 12 GB card."""
        encoder = self.pipeline.text_encoder.encoder
        encoder.block.to(self.device)
        encoder.final_layer_norm.to(self.device)
        table = encoder.embed_tokens.weight
        tokens = self.pipeline.tokenizer(list(map(clean_prompt, prompts)), max_length=self.text_tokens, truncation=True)
        ids = dict(zip(prompts, tokens.input_ids, strict=True))

        def padded_length(prompt: str) -> int:
            return min(self.text_tokens, -(-len(ids[prompt]) // TOKEN_STEP) * TOKEN_STEP)

        embeddings = {}
        for length, alike in itertools.groupby(sorted(prompts, key=padded_length), padded_length):
            for batch in itertools.batched(alike, PROMPTS_AT_ONCE):
                rows = [ids[prompt] for prompt in _filled(batch, PROMPTS_AT_ONCE)]
                padded = torch.tensor([row + [0] * (length - len(row)) for row in rows], device=table.device)
                mask = torch.tensor([[1] * len(row) + [0] * (length - len(row)) for row in rows], device=self.device)
                hidden = encoder(inputs_embeds=table[padded].to(self.device), attention_mask=mask).last_hidden_state
                for prompt, row in zip(batch, hidden.cpu(), strict=False):
                    embeddings[prompt] = row[None, : len(ids[prompt])].clone()
        return embeddings

    def _warm_up(self, prompt: str) -> None:
        self.denoise([(prompt, 0)])

    @torch.no_grad()
    def denoise(self, requests: Sequence[Request]) -> torch.Tensor:
        """The latents of up to `batch_size` clips, shaped (clips, channels, T, H, W)."""
        batch = _filled(requests, self.batch_size)
        transformer = self.pipeline.transformer
        text = torch.cat([self._padded(prompt) for prompt, _ in batch]).to(transformer.dtype)
        generators = [torch.Generator("cpu").manual_seed(seed) for _, seed in batch]
        scale = self.pipeline.vae_scale_factor_spatial
        recipe = self.recipe
        shape = (transformer.config.in_channels, recipe.frames // 4 + 1, recipe.height // scale, recipe.width // scale)

        def noise() -> torch.Tensor:
            return torch.stack([torch.randn(shape, generator=own, device="cpu") for own in generators]).to(self.device)

        def velocity(noisy: torch.Tensor, timestep: int) -> torch.Tensor:
            timesteps = torch.full((len(batch),), timestep, device=self.device)
            return transformer(noisy.to(transformer.dtype), timesteps, text, return_dict=False)[0].float()

        return sample(velocity, noise)[: len(requests)]

    def start(self, requests: Sequence[Request]) -> None:
        latents = self.denoise(requests).cpu()  # This waits for the GPU, so the time is not put down to one clip.
        self._denoised = dict(zip(requests, latents, strict=True))

    @torch.no_grad()
    def render(self, prompt: str, seed: int) -> Frames:
        latents = self._denoised.pop((prompt, seed), None)
        if latents is None:
            (latents,) = self.denoise([(prompt, seed)])
        return self._checked((self.tiny_decoder or self._stock_decoder)(latents.to(self.device)))

    def _stock_decoder(self, latents: torch.Tensor) -> torch.Tensor:
        vae = self.pipeline.vae
        mean, std = latents.new_tensor([vae.config.latents_mean, vae.config.latents_std]).view(2, -1, 1, 1, 1)
        scaled = (latents * std + mean).to(vae.dtype)[None]
        try:
            frames = vae.decode(scaled).sample
        except torch.OutOfMemoryError:
            frames = None  # The exception holds the failed attempt's memory until this block ends.
        if frames is None:
            note("The model's own decoder does not fit this GPU, so it decodes in tiles.")
            self.details["tiled"] = True
            vae.enable_tiling()
            frames = vae.decode(scaled).sample
        return (frames[0].transpose(0, 1).float() / 2 + 0.5).clamp(0, 1)

    @torch.no_grad()
    def try_tiny_decoder(self, file: Path, prompt: str) -> None:
        """Decodes one clip both ways, and takes the tiny decoder only if they agree."""
        (latents,) = self.denoise([(prompt, 0)])
        reference = self._stock_decoder(latents)
        try:
            decoder = TinyDecoder(file, self.device)
            psnr = compare(decoder(latents), reference)
        except (ValueError, RuntimeError, OSError, SafetensorError) as error:
            self.details["decoder_dropped"] = f"{file.name}: {first_line(error)}"
            note(f"The tiny decoder is dropped, so clips take longer. {self.details['decoder_dropped']}")
            return
        self.tiny_decoder = decoder
        self.details = {"decoder": file.name, "decoder_psnr": round(psnr, 1)}
