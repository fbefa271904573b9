"""Each preset against the stock WanPipeline on the 14B model, in one run, with random weights and no network.

On a GPU the models and the clips have their real size. On a CPU both models keep their depth, and their widths, the
pixels and the text tokens are all a sixteenth, which keeps attention's share of the arithmetic. Each decoder has about
the width that gives it its real share of the time, and the shares that came out are printed beside the published ones.

Only `--steps` of a recipe's steps are run, and the rest are projected from them; turbo runs all three. Every arm pays
for its text. Loading and compiling are left out, since a job pays them once. So is writing the file, but for the stock
arm, since the presets do that while the next clip renders.

`turbo` is the preset as it comes. Its tiny decoder is put in place untested, since random decoders cannot agree.
"""

import argparse
import gc
import json
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from gen2balance import hardware, video
from gen2balance.doctor import random_models
from gen2balance.synthesis import tiny_decoder
from gen2balance.synthesis.recipe import PRESETS, Recipe
from gen2balance.synthesis.turbo import PROMPTS_AT_ONCE, Turbo
from gen2balance.synthesis.wan import TEXT_TOKENS, Wan

SCALE = 16
SMALL_SIZE = {"width": 208, "height": 112}
SMALL_VAE_WIDTH = 8
SMALL_TINY_WIDTHS = (48, 24, 12, 12)
PUBLISHED_SHARES = {"decode_share_of_stock": round(4.5 / 393.7, 4), "tiny_share_of_decode": round(0.25 / 5.5, 4)}
PROMPTS = [f"{count} people juggling pears in a park" for count in range(PROMPTS_AT_ONCE)]


def now() -> float:
    """On a CPU, the time of this process's one thread, which other work on the machine does not add to."""
    if not torch.cuda.is_available():
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()


def pipeline_of(shape: dict, device: torch.device):
    if device.type == "cuda":
        return random_models.full_wan(shape, device, device)
    narrow = {"head_width": 32, "heads": shape["heads"] * shape["head_width"] // SCALE // 32}
    narrow |= {name: shape[name] // SCALE for name in ("hidden", "text_width")}
    return random_models.wan(**shape | narrow | {"vae_width": SMALL_VAE_WIDTH})


class Arm:
    """One way to make a clip, with a clock on each phase."""

    def __init__(self, name: str, recipe: Recipe, steps: int, folder: Path) -> None:
        self.recipe, self.folder, self.marks, self.runs = recipe, folder, {}, []
        self.steps = recipe.steps if recipe.is_turbo else min(steps, recipe.steps)
        device = hardware.best_device()
        gpu = device.type == "cuda"
        self.text_tokens = TEXT_TOKENS if gpu else TEXT_TOKENS // SCALE
        self.pipeline = pipeline_of(random_models.WAN_1_3B if recipe.is_turbo else random_models.WAN_14B, device)
        self.pipeline.set_progress_bar_config(disable=True)
        self.renderer = None
        if name != "stock":
            lora = folder / "lora.safetensors" if recipe.lora else None
            if lora:
                random_models.lora(self.pipeline.transformer, lora)
            if recipe.offload == "blocks":
                self.pipeline.to("cpu")
            kind = Turbo if recipe.is_turbo else Wan
            self.renderer = kind(self.pipeline, replace(recipe, steps=self.steps), 16, device)
            self.renderer.text_tokens = self.text_tokens
            self._mark(self.renderer, "_embed")
            self.renderer.prepared(PROMPTS, lora)
        if name == "turbo":
            file = random_models.taehv(folder / "tiny.safetensors", tiny_decoder.WIDTHS if gpu else SMALL_TINY_WIDTHS)
            self.renderer.tiny_decoder = tiny_decoder.TinyDecoder(file, device)
        self._mark(self.pipeline, "prepare_latents")
        self._mark(self.pipeline.vae, "decode")

    def _mark(self, owner, name: str) -> None:
        method = getattr(owner, name)

        def call(*args, **kwargs):
            self.marks[name] = now()
            result = method(*args, **kwargs)
            self.marks[f"{name} ended"] = now()
            return result

        setattr(owner, name, call)

    def run(self) -> None:
        phases = self._batch() if self.recipe.is_turbo else self._clip()
        if self.renderer:
            phases["text"] = (self.marks["_embed ended"] - self.marks["_embed"]) / len(PROMPTS)
        self.runs.append(phases)

    def _batch(self) -> dict[str, float]:
        requests = [(prompt, 0) for prompt in PROMPTS[: self.renderer.batch_size]]
        started = now()
        self.renderer.start(requests)
        denoised = now()
        for request in requests:
            self.renderer.render(*request)
        return {"denoise": (denoised - started) / len(requests), "decode": (now() - denoised) / len(requests)}

    def _clip(self) -> dict[str, float]:
        recipe, started = self.recipe, now()
        if self.renderer:
            self.renderer.render(PROMPTS[0], 0)
        else:
            size = {"width": recipe.width, "height": recipe.height, "num_frames": recipe.frames}
            output = self.pipeline(
                PROMPTS[0], **size, num_inference_steps=self.steps, max_sequence_length=self.text_tokens
            )
            video.write(self.folder / "clip.mp4", output.frames[0], 16, preset="ultrafast")
        noise, decode = self.marks["prepare_latents"], self.marks["decode"]
        return {
            "text": noise - started,
            "denoise": (decode - noise) * recipe.steps / self.steps,
            "decode": now() - decode,
        }

    def summary(self) -> dict[str, float]:
        """The first run warms up and compiles."""
        found = {phase: statistics.median(run[phase] for run in self.runs[1:]) for phase in self.runs[0]}
        clip = sum(found.values())
        return {
            f"{name}_seconds": round(v, 4)
            for name, v in (found | {"clip": clip, "frame": clip / self.recipe.frames}).items()
        }


def main() -> None:
    gpu = torch.cuda.is_available()
    recipes = {"stock": PRESETS["paper"], **PRESETS, "turbo_stock_decoder": PRESETS["turbo"]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--steps", type=int, default=4 if gpu else 1)
    parser.add_argument("--repeats", type=int, default=1 if gpu else 2)
    args, found = parser.parse_args(), {}
    if not gpu:
        hardware.one_thread_each()
        recipes = {name: replace(recipe, **SMALL_SIZE) for name, recipe in recipes.items()}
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
    for name in list(recipes)[1:]:
        for figure, label in (("clip", ""), ("denoise", "_denoise"), ("frame", "_frame")):
            found[f"{name}{label}_speedup"] = round(
                found["stock"][f"{figure}_seconds"] / found[name][f"{figure}_seconds"], 2
            )
    decoding = {name: found[name]["decode_seconds"] for name in recipes}
    found["decode_share_of_stock"] = round(decoding["stock"] / found["stock"]["clip_seconds"], 4)
    found["tiny_share_of_decode"] = round(decoding["turbo"] / decoding["turbo_stock_decoder"], 4)
    found["published_shares"] = PUBLISHED_SHARES
    found["device"] = torch.cuda.get_device_name() if gpu else "cpu"
    print(
        json.dumps(found, indent=1) if args.json else "\n".join(f"{name:<36}{value}" for name, value in found.items())
    )


if __name__ == "__main__":
    main()
