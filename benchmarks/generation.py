"""Each preset against the stock WanPipeline, in one run, with random weights and no network.

On a GPU the model has the 14B shape and the clips their real size. On a CPU both are small, in proportions that leave
denoising about its real share of the time. Only `--steps` of the 50 are run, and the rest are projected from them.
Loading and compiling are left out, since a job pays them once for about a hundred clips.
"""

import argparse
import gc
import json
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import random_models
import torch

from gen2balance import hardware, video
from gen2balance.doctor.random_models import WAN_14B
from gen2balance.synthesis.recipe import PRESETS, Recipe
from gen2balance.synthesis.wan import Wan

SMALL = {"heads": 4, "head_width": 64, "hidden": 688, "layers": 28, "text_width": 128, "text_layers": 2, "vae_width": 2}
PROMPT = "a person juggling three pears in a park"


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


class Arm:
    """One way to make a clip, with a clock on each phase."""

    def __init__(self, name: str, recipe: Recipe, steps: int, folder: Path) -> None:
        self.recipe, self.steps, self.folder, self.marks, self.runs = recipe, min(steps, recipe.steps), folder, {}, []
        device = hardware.best_device()
        gpu, short = device.type == "cuda", replace(recipe, steps=self.steps)
        with device:
            self.pipeline = random_models.wan(
                **WAN_14B if gpu else SMALL, dtype=torch.bfloat16 if gpu else torch.float32
            )
        self.pipeline.set_progress_bar_config(disable=True)
        self.renderer = None
        if name != "stock":
            lora = folder / "lora.safetensors" if recipe.lora else None
            if lora:
                random_models.lora(self.pipeline.transformer, lora)
            if name == "24gb":
                self.pipeline.to("cpu")
            self.renderer = Wan(self.pipeline, short, 16, device).prepared([PROMPT], lora)
        for owner, method in ((self.pipeline, "prepare_latents"), (self.pipeline.vae, "decode")):
            setattr(owner, method, self._marked(method, getattr(owner, method)))

    def _marked(self, name: str, method):
        def call(*args, **kwargs):
            self.marks[name] = now()
            return method(*args, **kwargs)

        return call

    def run(self) -> None:
        recipe, started = self.recipe, now()
        if self.renderer:  # Its clip is written in the background, while the next one renders.
            self.renderer.render(PROMPT, 0)
        else:
            size = {"width": recipe.width, "height": recipe.height, "num_frames": recipe.frames}
            video.write(
                self.folder / "clip.mp4",
                self.pipeline(PROMPT, **size, num_inference_steps=self.steps).frames[0],
                16,
                preset="ultrafast",
            )
        noise, decode = self.marks["prepare_latents"], self.marks["decode"]
        self.runs.append(
            {"text": noise - started, "denoise": (decode - noise) * recipe.steps / self.steps, "decode": now() - decode}
        )

    def summary(self) -> dict[str, float]:
        """The first run warms up and compiles."""
        found = {phase: statistics.median(run[phase] for run in self.runs[1:]) for phase in self.runs[0]}
        clip = sum(found.values())
        return {
            f"{name}_seconds": round(v, 4)
            for name, v in (found | {"clip": clip, "frame": clip / self.recipe.frames}).items()
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--steps", type=int, default=4 if torch.cuda.is_available() else 5)
    parser.add_argument("--repeats", type=int, default=1 if torch.cuda.is_available() else 7)
    args, gpu, found = parser.parse_args(), torch.cuda.is_available(), {}
    recipes = {"stock": PRESETS["paper"], **PRESETS}
    if not gpu:
        recipes = {name: replace(recipe, width=96, height=64) for name, recipe in recipes.items()}
    with tempfile.TemporaryDirectory() as folder:
        # A GPU holds one model at a time. On a CPU the arms take turns, so that drift in its speed reaches them all.
        for names in [[name] for name in recipes] if gpu else [list(recipes)]:
            arms = {name: Arm(name, recipes[name], args.steps, Path(folder)) for name in names}
            for _ in range(args.repeats + 1):
                [arm.run() for arm in arms.values()]
            found |= {name: arm.summary() for name, arm in arms.items()}
            del arms
            gc.collect()
            torch.cuda.empty_cache()
    for name in PRESETS:
        for figure, label in (("clip", ""), ("denoise", "_denoise"), ("frame", "_frame")):
            found[f"{name}{label}_speedup"] = round(
                found["stock"][f"{figure}_seconds"] / found[name][f"{figure}_seconds"], 2
            )
    found["device"] = torch.cuda.get_device_name() if gpu else "cpu"
    print(
        json.dumps(found, indent=1) if args.json else "\n".join(f"{name:<24}{value}" for name, value in found.items())
    )


if __name__ == "__main__":
    main()
