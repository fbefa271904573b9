"""Each path that runs on a GPU, through the code that jobs use, with random weights.

On a GPU the models and the clips have their real size. On a CPU they are tiny, which tests only that the paths run.
"""

import importlib.util
import resource
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from gen2balance import hardware
from gen2balance.config import Settings, Stage
from gen2balance.doctor import random_models
from gen2balance.evaluation.predict import AdjustedClassifier, probabilities
from gen2balance.features import sources
from gen2balance.features.backbones import BackboneConfig
from gen2balance.features.cache import TokenCache
from gen2balance.features.extractor import FeatureExtractor
from gen2balance.features.layout import Example
from gen2balance.features.token_sampler import TokenSampler
from gen2balance.features.vit import Top, Trunk
from gen2balance.store import Store
from gen2balance.synthesis.loading import DTYPES, load, prepare
from gen2balance.synthesis.recipe import PRESETS, Recipe
from gen2balance.synthesis.tiny_decoder import TinyDecoder
from gen2balance.synthesis.turbo import Turbo
from gen2balance.synthesis.wan import Wan
from gen2balance.training import loop
from gen2balance.training.methods import scheduled

Trials = Iterator[tuple[str, float | None, str]]
"""A path's name, its seconds, and what they are for."""
CLASSES = 100
PROMPT = "a person juggling three pears in a park"
RESIDENT_GB = 44
"""The smallest GPU that is asked to hold Wan 14B whole."""
TINY_BACKBONE = BackboneConfig(width=48, hidden=96, heads=2, layers=2, patch=8, frames=4, size=32, trained_side=4)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def _real_clip(folder: Path, device: torch.device) -> str:
    shape = (300, 256, 340) if device.type == "cuda" else (20, 48, 64)
    return random_models.write_clip(folder / "real.mp4", *shape, fps=30)


def training(folder: Path, device: torch.device) -> Trials:
    hardware.one_thread_each()
    is_full = device.type == "cuda"
    config = BackboneConfig() if is_full else TINY_BACKBONE
    settings = Settings().changed({"video.sampling": "stride", "train.batch_size": 84 if is_full else 4})
    extractor = FeatureExtractor(Trunk(config).frozen(), settings, device)
    top = Top(config, CLASSES).to(device)
    path = _real_clip(folder, device)
    clips = [Example(f"clip{n}", path, n % CLASSES, 2, n % 2 == 0) for n in range(settings.train.batch_size)]
    sampler = TokenSampler(extractor, Top(config, 1))
    cache = TokenCache(folder / "tokens", config, settings.cache, lambda: sampler)
    batch = f"a step of {len(clips)} clips"

    def step(source: sources.Source, steps: int, stage: Stage | None = None, **train: object) -> float:
        """After a first step, which warms up."""
        options = settings.train.model_copy(update=train)

        def run(epochs: int) -> None:
            own = scheduled((stage or Stage(loss="balanced_softmax")).model_copy(update={"epochs": epochs}), options)
            loop.run(top, source, loop.StageInputs(own, clips, [30] * CLASSES), options)

        run(1)
        return timed(lambda: run(steps)) / steps

    extractor.scoring_views(path)  # Warms up.
    yield "cache: build", timed(lambda: cache.build(clips)) / (2 * len(clips)), "a view"
    cached = sources.Cached(cache, clips, settings.train.repeats, device)
    yield "train: cached, held", step(cached, 20), batch
    for mix in ("lmr", "synaug"):
        yield f"train: {mix}, mixup", step(cached, 5, Stage(mix=mix, head="reset"), mixup=0.8), batch
    streamed = sources.Cached(cache, clips, settings.train.repeats, device)
    streamed.table = None
    yield "train: cached, streamed", step(streamed, 5), batch
    yield "train: exact", step(sources.Exact(extractor, clips), 1), batch
    classifiers = [AdjustedClassifier(top, [30] * CLASSES, "additive")]
    answers = hardware.prefetch_map(lambda path: probabilities(extractor, classifiers, path), [path] * 16)
    yield "evaluate", timed(lambda: list(answers)) / 16, "a clip"
    if importlib.util.find_spec("decord"):
        other = FeatureExtractor(extractor.trunk, settings.changed({"video.reader": "decord"}), device)
        yield "evaluate: decord", timed(lambda: probabilities(other, classifiers, path)), "the first clip"
    if is_full:
        yield "train: cached, compiled", step(cached, 20, compile=True), batch


def scoring(folder: Path, device: torch.device) -> Trials:
    from gen2balance.scoring.encoders.base import embed_video
    from gen2balance.scoring.encoders.measuring import ImageModel, text_model

    path = _real_clip(folder, device)
    image, text = random_models.encoders(folder, full=device.type == "cuda")
    for name, encoder in (("DINOv2-small", ImageModel(image, "auto")), ("SigLIP", text_model(text, "auto"))):
        embed_video([encoder], path)
        yield f"score: {name}", timed(lambda: embed_video([encoder], path)), "a clip"  # noqa: B023
    yield "score: class name", timed(lambda: encoder.embed_texts([PROMPT])), "the first name"


def _set_up(renderer: Wan) -> str:
    return f"text, any LoRA, {renderer.kernel} attention, {'compiled' if renderer.is_compiled else 'not compiled'}"


def _generate(name: str, recipe: Recipe, folder: Path, device: torch.device) -> Trials:
    is_full = device.type == "cuda"
    if is_full and recipe.offload == "none" and torch.cuda.mem_get_info(device)[1] < RESIDENT_GB * 1e9:
        yield name, 0.0, "not run, since this GPU needs generator.offload"
        return
    if is_full:
        pipeline = random_models.full_wan(
            random_models.WAN_14B, device, device if recipe.offload == "none" else torch.device("cpu")
        )
    else:
        pipeline = random_models.wan()
        recipe = replace(recipe, width=32, height=32, frames=5)
    lora = folder / "lora.safetensors" if recipe.lora else None
    if lora:
        random_models.lora(pipeline.transformer, lora)
    steps = min(recipe.steps, 4 if lora else 2)
    renderer = Wan(pipeline, replace(recipe, steps=steps), 16, device)
    seconds = timed(lambda: renderer.prepared([PROMPT], lora))
    yield f"{name}: set-up", seconds, _set_up(renderer)
    decode = pipeline.vae.decode
    decoding = []

    def timed_decode(*latents: torch.Tensor, **options: object) -> object:
        timed(lambda: None)  # Waits for the denoising.
        frames: list[object] = []
        decoding.append(timed(lambda: frames.append(decode(*latents, **options))))
        return frames[0]

    pipeline.vae.decode = timed_decode
    step = (timed(lambda: renderer.render(PROMPT, 0)) - decoding[0]) / steps
    yield f"{name}: denoise", step, "a step"
    yield f"{name}: decode", decoding[0], f"{recipe.frames} frames"
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    projected = "" if steps == recipe.steps else f", projected from {steps}"
    yield f"{name}: clip", step * recipe.steps + decoding[0], f"{recipe.steps} steps{projected}; {host:.0f} GB of RAM"


def paper(folder: Path, device: torch.device) -> Trials:
    return _generate("paper", PRESETS["paper"], folder, device)


def fast(folder: Path, device: torch.device) -> Trials:
    return _generate("fast", PRESETS["fast"], folder, device)


def turbo(folder: Path, device: torch.device) -> Trials:
    recipe = PRESETS["turbo"]
    if device.type == "cuda":
        pipeline = random_models.full_wan(random_models.WAN_1_3B, device, torch.device("cpu"))
    else:
        pipeline = random_models.wan()
        recipe = replace(recipe, width=32, height=32, frames=5)
    renderer = Turbo(pipeline, recipe, 16, device)
    seconds = timed(lambda: renderer.prepared([PROMPT], None))
    yield "turbo: set-up", seconds, _set_up(renderer)
    requests = [(PROMPT, seed) for seed in range(renderer.batch_size)]

    def batch() -> None:
        renderer.start(requests)
        for request in requests:
            renderer.render(*request)

    tiny = TinyDecoder(random_models.taehv(folder / "taew2_1.safetensors"), device)
    for name, decoder in (("tiny", tiny), ("stock", None)):
        renderer.tiny_decoder = decoder
        batch()  # Warms up.
        yield f"turbo: clip, {name} decoder", timed(batch) / len(requests), f"in a batch of {len(requests)}"


def offload(folder: Path, device: torch.device) -> Trials:
    return _generate("fast, offloaded", replace(PRESETS["fast"], offload="blocks"), folder, device)


def loading(folder: Path, device: torch.device) -> Trials:
    """A tiny model, since the real one would take 120 GB of disk."""
    random_models.wan(head_width=64).save_pretrained(folder / "wan")
    recipe = Recipe(model=str(folder / "wan"), width=32, height=32, frames=5, steps=2, offload="blocks")
    store = Store(folder / "store")
    prepare(recipe, store)
    seconds = timed(lambda: load(recipe, [PROMPT], store).render(PROMPT, 0))
    yield "load from files", seconds, f"a tiny Wan in {DTYPES[device.type]}"
