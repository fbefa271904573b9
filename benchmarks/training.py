"""`cached` against `exact` for VideoMAE ViT-B at full size, with random weights, on a GPU if there is one.

It times each kind of work in one run, through the code that training uses, and projects the rates to Table 5 on
K100-LT at B=330 with its stages shared in both modes. `table5_speedup` is that projection, not a full run.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

import torch

from gen2balance import hardware
from gen2balance.config import Settings, Stage, Train
from gen2balance.data import benchmarks
from gen2balance.data.groups import fill
from gen2balance.doctor.random_models import write_clip
from gen2balance.doctor.trials import timed as seconds
from gen2balance.evaluation.predict import AdjustedClassifier, probabilities
from gen2balance.features import sources
from gen2balance.features.backbones import BackboneConfig
from gen2balance.features.cache import TokenCache
from gen2balance.features.extractor import FeatureExtractor
from gen2balance.features.layout import Example, view_bytes, views_of_fill
from gen2balance.features.token_sampler import TokenSampler
from gen2balance.features.vit import Top, Trunk
from gen2balance.training import loop
from gen2balance.training.methods import scheduled
from gen2balance.workspace.presets import PRESETS

TEST_CLIPS, ROWS = 4952, 7


def measure(folder: Path, settings: Settings) -> dict[str, float]:
    """Seconds for each unit of work. On a CPU every figure is for one core, as each training job has."""
    device, config = hardware.best_device(), BackboneConfig()
    gpu = device.type == "cuda"
    extractor, tops = (
        FeatureExtractor(Trunk(config).frozen(), settings, device),
        [Top(config, 100).to(device) for _ in range(ROWS)],
    )
    paths = {
        "real": write_clip(folder / "real.mp4", 300, 256, 340, 30),
        "generated": write_clip(folder / "wan.mp4", 65, 480, 832, 16),
    }
    token_sampler = TokenSampler(extractor, Top(config, 1))
    cache, rates, batch = (
        TokenCache(folder, config, settings.cache, lambda: token_sampler),
        {},
        settings.train.batch_size,
    )

    def train(source, examples, epochs: int, size: int) -> float:
        inputs = loop.StageInputs(
            scheduled(Stage(loss="balanced_softmax", epochs=epochs), settings.train), examples, [1] * 100
        )
        sized = settings.train.model_copy(update={"batch_size": size})
        return seconds(lambda: loop.run(tops[0], source, inputs, sized)) / (epochs * len(examples))

    for kind, path in paths.items():
        clips = [
            Example(f"{n:02x}{kind}", path, n % 100, settings.cache.min_views) for n in range(2 * batch if gpu else 4)
        ]
        train(sources.Exact(extractor, clips), clips[: batch if gpu else 1], 1, batch)  # Warms up.
        rates[f"exact_step_per_{kind}_clip"] = train(sources.Exact(extractor, clips), clips, 1, batch if gpu else 2)
        rates[f"cache_per_{kind}_view"] = (
            seconds(lambda clips=clips: cache.build(clips)) / len(clips) / settings.cache.min_views
        )
    many = [clips[n % len(clips)] for n in range(2 * batch)]
    source = sources.Cached(cache, many, settings.train.repeats, device)
    if not gpu:
        source.table = None  # The real cache would not fit in a CPU's memory budget, so read it from disk.
    train(source, many, 1, batch)
    rates["cached_step_per_clip"] = train(source, many, 100 if gpu else 3, batch)
    classifiers, tests = [AdjustedClassifier(top, [1] * 100) for top in tops], [paths["real"]] * (32 if gpu else 1)
    rates["evaluate_all_rows_per_clip"] = seconds(
        lambda: list(hardware.prefetch_map(lambda path: probabilities(extractor, classifiers, path), tests))
    ) / len(tests)
    return rates


def clips_seen(real: int, generated: int, train: Train) -> dict[str, int]:
    """How many clips of each kind all the steps of Table 5 take."""
    one, two = train.epochs_by_stage()
    filled_epochs = 3 * one + (one + two)  # b, c, e and f; a, and the second stages of d and g, see real clips only.
    return {"real": real * (filled_epochs + one + 2 * two), "generated": generated * filled_epochs}


def project(rates: dict[str, float], settings: Settings) -> dict[str, float]:
    counts = {row.name: row.clips for row in benchmarks.classes("k100-lt")}
    added = fill(counts, settings.B)
    passes, cached_passes = (
        clips_seen(sum(counts.values()), sum(added.values()), settings.changed({"train.mode": mode}).train)
        for mode in ("exact", "cached")
    )
    views = dict(zip(passes, views_of_fill(counts, added, settings.cache), strict=True))
    hours = {
        "exact_training": sum(passes[kind] * rates[f"exact_step_per_{kind}_clip"] for kind in passes) / 3600,
        "cache_building": sum(views[kind] * rates[f"cache_per_{kind}_view"] for kind in views) / 3600,
        "cached_training": sum(cached_passes.values()) * rates["cached_step_per_clip"] / 3600,
        "evaluation": TEST_CLIPS * rates["evaluate_all_rows_per_clip"] / 3600,
    }
    fewer_views = (settings.cache.step_views or settings.train.repeats) / settings.train.repeats
    exact, cached = hours["exact_training"] + hours["evaluation"], sum(hours.values()) - hours["exact_training"]
    return {
        **{f"projected_hours_{part}": value for part, value in hours.items()},
        "cache_gb": sum(views.values()) * view_bytes(BackboneConfig(), settings.cache) / 1e9,
        "step_speedup_per_view": rates["exact_step_per_real_clip"] / rates["cached_step_per_clip"] * fewer_views,
        "table5_speedup": exact / cached,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    args, settings, gpu = parser.parse_args(), Settings().changed(PRESETS["k100-lt"]), torch.cuda.is_available()
    hardware.one_thread_each()
    if not gpu:
        os.environ["OMP_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as folder:
        rates = measure(Path(folder), settings)
    found = {name: float(f"{value:.4g}") for name, value in (rates | project(rates, settings)).items()}
    found |= {
        "device": torch.cuda.get_device_name() if gpu else "one CPU core",
        "bf16": hardware.uses_bf16("auto", hardware.best_device()),
    }
    print(
        json.dumps(found, indent=1) if args.json else "\n".join(f"{name:<36}{value}" for name, value in found.items())
    )


if __name__ == "__main__":
    main()
