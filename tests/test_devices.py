"""The jobs that take a GPU, run on a pretend one. See fake_cuda.py for what that can and cannot show."""

import numpy as np
import pytest
import torch
from fake_cuda import CUDA, fake_cuda
from random_models import encoder
from support import draw_clip

from gen2balance.config import FrozenModel, Generator
from gen2balance.doctor import random_models, trials
from gen2balance.files import read_json
from gen2balance.scoring.encoders.libraries import open_pretrained
from gen2balance.store import Store
from gen2balance.synthesis import loading
from gen2balance.synthesis.generators import recipe_of
from gen2balance.training import mixing

QUICK = {"train__epochs": 1, "train__stage2_epochs": 1, "train__precision": "bf16", "train__drop_path": 0.1}
STAGES = [
    {"data": "filled", "loss": "balanced_softmax", "prior": "seen", "mix": "synaug", "head": "etf", "doubt": 0.0},
    {"loss": "livt", "mix": "lmr", "sampler": "balanced", "head": "reset", "feature_penalty": 0.01},
]


def run_jobs(space, *targets, free_bytes=10**10):
    """Runs a plan on the pretend GPU, and gives the kinds of job that used it."""
    store, used = Store(space.store), set()
    for job in space.plan(*targets).graph.jobs.values():
        with fake_cuda(free_bytes) as gpu:
            job.run(store)
        used |= {job.kind} if gpu.calls else set()
    return used


@pytest.mark.parametrize(
    "mistake",
    [
        lambda there: there + torch.ones(3),
        lambda there: there.numpy(),
        lambda there: np.stack([there]),
        lambda there: torch.cat([there, torch.ones(3)]),
        lambda there: torch.nn.Linear(3, 3)(there),
        lambda there: torch.ones(3)[there.long()],
        lambda there: there.index_select(0, torch.tensor([0])),
    ],
)
def test_a_tensor_on_the_wrong_device_fails(mistake):
    with fake_cuda(), pytest.raises((RuntimeError, TypeError), match="device"):
        mistake(torch.ones(3, device=CUDA))


@pytest.mark.parametrize(("mode", "free_bytes"), [("cached", 10**10), ("cached", 0), ("exact", 0)])
def test_caching_training_and_evaluation(lab, mode, free_bytes):
    method = {"stages": STAGES, "adjust": "additive"}
    space = lab(B=2, train__mode=mode, train__mixup=0.8, augment__operations=6, methods={"real-prior": method}, **QUICK)
    assert run_jobs(space, free_bytes=free_bytes) == {"train", "evaluate"} | ({"cache"} if mode == "cached" else set())
    assert len(space.checkpoints()) == 2 and space.table()["filled"]["B"] == "2"


def test_a_forgotten_move_in_training_is_caught(lab, monkeypatch):
    def blend(features, targets, partners, own):
        return features[partners].lerp(features, torch.from_numpy(own).float()[:, None]), targets

    monkeypatch.setattr(mixing, "blend", blend)
    with pytest.raises(RuntimeError, match="same device"):
        run_jobs(lab(B=0, train__mixup=0.8, **QUICK))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["vjepa2", "dinov2"])
def test_the_other_backbones(lab, tmp_path, kind):
    from random_models import backbone

    backbone(kind, tmp_path / kind)
    assert run_jobs(lab(B=0, backbone__model=str(tmp_path / kind), **QUICK)) == {"cache", "train", "evaluate"}


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["paper", "fast"])
def test_wan(wan, tmp_path, monkeypatch, preset):
    """Compiling and offloading need a driver."""
    monkeypatch.setattr("gen2balance.synthesis.wan.COMPILED_ON", ())
    random_models.lora(random_models.wan().transformer, tmp_path / "lora.safetensors")
    lora = str(tmp_path / "lora.safetensors") if preset == "fast" else None
    recipe = recipe_of(Generator(model=str(wan), preset=preset, lora=lora, width=32, height=32, frames=5, steps=2))
    with fake_cuda():
        loading.prepare(recipe, Store(tmp_path))
        renderer = loading.load(recipe, ["a cat"], Store(tmp_path))
        assert renderer.render("a cat", 0).shape == (5, 32, 32, 3) and renderer.pipeline.transformer.device == CUDA


@pytest.mark.slow
def test_the_scoring_benchmark_at_full_size(tmp_path):
    """Wan is left out: at full size on fake tensors, it leaves the process with a damaged heap."""
    with fake_cuda(80 * 10**9):
        rows = list(trials.scoring(tmp_path, CUDA))
    assert len(rows) >= 3 and all(seconds for _, seconds, _ in rows)


@pytest.mark.parametrize("kind", ["siglip", "xclip", "vjepa2", "dinov2"])
def test_the_frozen_encoders(tmp_path, kind):
    folder = encoder(kind, tmp_path / kind)
    with fake_cuda() as gpu:
        opened = open_pretrained(folder, FrozenModel(model=str(folder)), "bf16")
        assert opened.embed(np.zeros((opened.frames, 40, 50, 3), np.uint8)).ndim == 2
        assert len(opened.embed_texts(["a"])) == 1 and gpu.calls


def test_scoring_and_its_encoders(lab, tmp_path):
    image, text = random_models.encoders(tmp_path, full=False)
    space = lab(B=2, scoring={"image_model": str(image), "text_model": str(text)}, filter__text_weight=0.5)
    draw_clip(space.videos / "train/waving/more.mp4", "waving", 9)
    assert run_jobs(space, "scores") == {"score"}
    (result,) = space.store.glob("checkpoints/results/*.json")
    assert len(read_json(result)) == 1
