"""Runs a user's own generator, and checks that what it gives is a clip."""

import sys

import numpy as np

from gen2balance.errors import UserError
from gen2balance.plugins import Plugin
from gen2balance.synthesis.recipe import Recipe
from gen2balance.video import Frames

DEFAULT_FPS = 16


class OwnRenderer:
    def __init__(self, plugin: Plugin, recipe: Recipe) -> None:
        self.plugin = plugin
        self.generator = plugin.call(recipe, options=recipe.options)
        self.fps: int = recipe.fps or getattr(self.generator, "fps", DEFAULT_FPS)
        torch = sys.modules.get("torch")
        default = torch.cuda.get_device_name() if torch and torch.cuda.is_initialized() else "cpu"
        self.hardware: str = getattr(self.generator, "hardware", default)

    def render(self, prompt: str, seed: int) -> Frames:
        frames = np.asarray(self.generator.render(prompt, seed))
        if frames.dtype != np.uint8 or frames.ndim != 4 or frames.shape[-1] != 3 or not frames.size:
            raise UserError(
                f"{self.plugin} gave {frames.dtype} values shaped {frames.shape}. "
                "`render` must give uint8 RGB, shaped (frames, height, width, 3)."
            )
        return frames
