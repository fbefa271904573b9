"""Renders with any diffusers text-to-video pipeline, or holds a text-to-image one's picture."""

import inspect
from typing import Any

import torch

from gen2balance.errors import UserError
from gen2balance.synthesis.guard import BadClip
from gen2balance.synthesis.recipe import Recipe
from gen2balance.video import Frames

STREAMING = {"use_stream": True, "low_cpu_mem_usage": True}
"""For offloading. Without the second, diffusers makes a pinned copy of the whole model in main memory."""


class Diffusion:
    """Renders with a loaded pipeline. A clip depends on its prompt and seed alone."""

    def __init__(self, pipeline: Any, recipe: Recipe, fps: int, device: torch.device) -> None:
        self.pipeline = pipeline
        self.recipe = recipe
        self.fps = fps
        self.device = device
        self.hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
        pipeline.set_progress_bar_config(disable=True)
        accepted = inspect.signature(pipeline.__call__).parameters
        self.options: dict[str, Any] = {
            "width": recipe.width,
            "height": recipe.height,
            "num_inference_steps": recipe.steps,
        }
        if recipe.backend != "stills":
            self.options["num_frames"] = recipe.frames
        # Qwen-Image ignores guidance_scale, and guides only when it has a negative prompt.
        true_guidance = recipe.backend == "stills" and "QwenImage" in type(pipeline).__name__
        guidance = "true_cfg_scale" if true_guidance else "guidance_scale"
        if guidance in accepted or recipe.guidance != Recipe.guidance:
            self.options[guidance] = recipe.guidance
        if recipe.negative_prompt or true_guidance:
            self.options["negative_prompt"] = recipe.negative_prompt or " "
        if "frame_rate" in accepted:
            self.options["frame_rate"] = fps
        if refused := sorted(self.options.keys() - accepted.keys()):
            raise UserError(
                f"{type(pipeline).__name__} takes no {', '.join(refused)}. Check generator.backend and generator.model."
            )

    def text(self, prompt: str) -> dict[str, Any]:
        return {"prompt": prompt}

    def render(self, prompt: str, seed: int) -> Frames:
        noise = torch.Generator("cpu").manual_seed(seed)  # A CUDA generator gives other noise for the same seed.
        output = self.pipeline(**self.options | self.text(prompt), generator=noise, output_type="pt")
        return self._checked(output.images if self.recipe.backend == "stills" else output.frames[0])

    def _checked(self, frames: torch.Tensor) -> Frames:
        """From (T, 3, H, W) in [0, 1] to bytes."""
        if frames.shape != (self.recipe.frames, 3, self.recipe.height, self.recipe.width):
            raise UserError(
                f"{type(self.pipeline).__name__} gave frames shaped {tuple(frames.shape)}, not the size asked for."
            )
        if not frames.isfinite().all():
            raise BadClip("not finite")
        return frames.float().mul(255).round().byte().permute(0, 2, 3, 1).contiguous().cpu().numpy()
