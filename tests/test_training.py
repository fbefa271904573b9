import importlib.util
from dataclasses import replace

import numpy as np
import pytest
import random_models
import torch
from support import COUNTS, QUICK

from gen2balance.config import Augment, Cache, Settings, Stage
from gen2balance.errors import UserError
from gen2balance.features import augment, cache, sources, weights
from gen2balance.features.backbones import BackboneConfig, read_config
from gen2balance.features.extractor import FeatureExtractor
from gen2balance.features.layout import Example, view_bytes
from gen2balance.features.token_sampler import TokenSampler
from gen2balance.training import loop
from gen2balance.training.methods import METHODS, scheduled

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]


class Rig:
    def __init__(self, backbone, videos, folder, device="cpu", **overrides):
        self.settings = Settings().changed(QUICK).changed({k.replace("__", "."): v for k, v in overrides.items()})
        self.backbone, self.device, self.config = (
            backbone,
            torch.device(device),
            read_config(backbone, self.settings.backbone),
        )
        self.extractor = FeatureExtractor(weights.load_trunk(backbone, self.config), self.settings, self.device)
        self.token_sampler = TokenSampler(self.extractor, self.top())
        self.cache = cache.TokenCache(folder / "cache", self.config, self.settings.cache, lambda: self.token_sampler)
        self.train, self.test = (
            [
                Example(f"{split}{n}{f.stem}", str(f), n, 2, f.stem == "1")
                for n, name in enumerate(COUNTS)
                for f in sorted((videos / split / name).iterdir())
            ]
            for split in ("train", "test")
        )

    def source(self, examples):
        return (
            sources.Exact(self.extractor, examples)
            if self.settings.train.mode == "exact"
            else sources.Cached(self.cache, examples, self.settings.train.repeats, self.device)
        )

    def top(self):
        return weights.load_top(self.backbone, self.config, 3).to(self.device)

    def run(self, stage=METHODS["bsce"].stages[0], top=None, source=None, resume=None, validate=None, **inputs):
        top = top or self.top()
        inputs = loop.StageInputs(
            scheduled(stage, self.settings.train),
            **{"examples": self.train, "real_counts": list(COUNTS.values())} | inputs,
        )
        self.curves = loop.run(
            top, source or self.source(inputs.examples), inputs, self.settings.train, resume, validate
        )
        self.curve = self.curves.loss
        return top


@pytest.fixture
def rig(videomae, videos, tmp_path):
    return lambda **overrides: Rig(videomae, videos, tmp_path, **overrides)


def state(module):
    return {name: value.clone() for name, value in module.state_dict().items()}


def changed(before, module):
    return {name for name, value in module.state_dict().items() if not torch.equal(value, before[name])}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", ["cached", "exact"])
def test_it_learns_and_only_the_top_trains(rig, mode, device):
    setup = rig(train__mode=mode, device=device)
    trunk, start, top = state(setup.extractor.trunk), state(setup.top()), setup.run()
    assert changed(trunk, setup.extractor.trunk) == set() and changed(start, top) == set(start)
    assert {name.partition(".")[0] for name in start} == {"block", "norm", "head"}
    assert [int(top(setup.extractor.scoring_views(e.path)).mean(0).argmax()) for e in setup.test] == [
        e.label for e in setup.test
    ]


@pytest.mark.skipif(not importlib.util.find_spec("decord"), reason="decord has no wheel here")
@pytest.mark.parametrize("device", DEVICES)
def test_decord_trains_for_two_epochs_on_two_workers_as_pyav_does(rig, monkeypatch, device):
    monkeypatch.setattr("gen2balance.hardware.cores", lambda: 2)
    tops = [
        rig(train__mode="exact", train__epochs=2, video__reader=reader, device=device).run()
        for reader in ("pyav", "decord")
    ]
    torch.testing.assert_close(state(tops[0]), state(tops[1]))


def test_a_compiled_block_trains_alike_and_compiles_once(rig, monkeypatch):
    graphs, plain = [], rig().run()
    compile = torch.nn.Module.compile

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr("gen2balance.hardware.try_compiler", lambda device: None)
    monkeypatch.setattr(torch.nn.Module, "compile", lambda m, **k: compile(m, backend=backend, fullgraph=True, **k))
    torch.testing.assert_close(state(rig(train__compile=True).run()), state(plain))
    assert len(graphs) == 1


@pytest.mark.slow
def test_training_goes_on_uncompiled_where_there_is_no_compiler(rig, no_compiler, capsys):
    torch.testing.assert_close(state(rig(train__compile=True).run()), state(rig().run()))
    assert "runs uncompiled" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("method", "expected"), [("crt", {"head.weight", "head.bias"}), ("sariyildiz", {"head.weight", "head.bias"})]
)
def test_a_head_only_stage_leaves_the_features_alone(rig, method, expected):
    setup, (first, second) = rig(), METHODS[method].stages
    top = setup.run(first, examples=[e for e in setup.train if e.label < 2])  # A class with no clips does no harm.
    before = state(top)
    assert changed(before, setup.run(second, top, depth=1)) == expected


def test_an_etf_head_trains_only_its_bias(rig):
    top = rig().run(METHODS["ewb-fdr"].stages[0])
    torch.testing.assert_close(top.head.weight @ top.head.weight.T, 1.5 * torch.eye(3) - 0.5)
    assert top.head.bias.any()


def test_rates_and_decay_by_parameter(rig):
    setup = rig()
    top = setup.top()
    groups = loop.make_optimiser(top, Stage(), setup.settings.train).param_groups
    found = {id(p): (group["scale"], group["weight_decay"]) for group in groups for p in group["params"]}
    parameters = (top.block.fc1.weight, top.block.fc1.bias, top.norm.weight, top.head.weight)
    assert [found[id(p)] for p in parameters] == [(0.75, 0.05), (0.75, 0), (1, 0), (1, 0.05)]


@pytest.mark.parametrize(
    ("prior", "expected"), [("real", [0.037432, 3.340017, 6.642602]), ("seen", [0.407606, 1.407606, 2.407606])]
)
def test_the_prior_is_the_real_or_the_filled_counts(prior, expected):
    examples = [Example("", "", label) for label in range(3)]
    inputs = loop.StageInputs(Stage(loss="balanced_softmax", prior=prior), examples, [100, 10, 1])
    objective = loop.Objective(inputs, Settings().train, torch.device("cpu"))
    assert objective.loss(torch.tensor([[2.0, 1, 0]] * 3), torch.eye(3)).tolist() == pytest.approx(expected, abs=1e-5)


class Faulty:
    def __init__(self, source, epoch, fault):
        self.source, self.repeats, self.epoch, self.fault = source, source.repeats, epoch, fault

    def batches(self, batches, epoch, rng):
        for views in self.source.batches(batches, epoch, rng):
            yield views._replace(tokens=self.fault(views.tokens)) if epoch + 1 == self.epoch else views


def interrupt(tokens):
    raise KeyboardInterrupt


@pytest.mark.parametrize("mode", ["cached", "exact"])
@pytest.mark.parametrize(
    ("fault", "error"), [(interrupt, KeyboardInterrupt), (lambda tokens: tokens * np.nan, UserError)]
)
def test_a_resumed_run_equals_an_unbroken_one(rig, tmp_path, monkeypatch, capsys, mode, fault, error):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    setup, resume = (
        rig(train__mode=mode, train__epochs=5, train__drop_path=0.2, train__mixup=0.8),
        tmp_path / "resume.pt",
    )
    unbroken, curve = state(setup.run()), setup.curve
    with pytest.raises(error, match="stopped being finite in epoch 4" if error is UserError else None):
        setup.run(source=Faulty(setup.source(setup.train), 4, fault), resume=resume)
    assert changed(unbroken, setup.run(resume=resume)) == set() and setup.curve == curve
    assert "Resuming after epoch 3" in capsys.readouterr().err


def test_a_damaged_resume_file_restarts_the_stage(rig, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    setup, resume = rig(train__epochs=2), tmp_path / "resume.pt"
    unbroken, data = state(setup.run(resume=resume)), bytearray(resume.read_bytes())
    data[len(data) // 2 : len(data) // 2 + 400] = bytes(400)
    resume.write_bytes(data)
    assert changed(unbroken, setup.run(resume=resume)) == set() and "is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("device", DEVICES)
def test_streamed_views_train_as_those_in_memory_do_even_if_damaged(rig, capsys, device):
    setup = rig(device=device, train__precision="fp32")
    expected, source = state(setup.run()), setup.source(setup.train)
    source.table = None
    (pack,) = setup.cache.packs.folder.iterdir()
    pack.write_bytes(pack.read_bytes()[:-100] + bytes(100))
    torch.testing.assert_close(state(setup.run(source=source)), expected, atol=1e-3, rtol=1e-3)
    assert "is damaged" in capsys.readouterr().err


def test_a_view_depends_on_its_clip_and_number_alone(rig):
    setup = rig(augment__operations=4, train__drop_path=0.2, train__precision="fp32")
    path = setup.train[0].path
    alone, among = (
        setup.extractor.training_views(path, [np.random.default_rng(n) for n in seeds]) for seeds in ([2], [0, 1, 2])
    )
    torch.testing.assert_close(alone[0], among[2], atol=1e-4, rtol=1e-4)
    assert not torch.allclose(among[0], among[1], atol=0.1)


def test_a_set_smaller_than_a_batch_still_trains(rig):
    setup = rig(train__batch_size=84, train__lr=0.02)
    setup.run()
    assert setup.curve[-1] < setup.curve[0] / 2


def test_a_clip_of_no_weight_teaches_nothing(rig):
    setup = rig()
    shares, wrong = [0.0] + [1.0] * 7, [setup.train[0]._replace(label=2), *setup.train[1:]]
    assert changed(state(setup.run(weights=shares)), setup.run(weights=shares, examples=wrong)) == set()


@pytest.mark.parametrize(("views", "kept", "width"), [(1, 49, 64), (3, 49, 64), (2, 3, 10)])
def test_packing_keeps_a_view_even_with_outlying_channels(views, kept, width):
    config, tokens = replace(BackboneConfig(), kind="dinov2", frames=3, width=width), torch.randn(views, 3, kept, width)
    tokens[..., :3] = 40 * tokens[..., :3] + 500
    positions, correction = torch.randint(197, tokens.shape[:3]), torch.randn(views, width)
    rows = cache.pack(tokens, positions, correction)
    assert rows.shape == (views, view_bytes(config, Cache(tokens=kept / 197)))
    found = cache.unpack(torch.from_numpy(rows), config, kept)
    assert (found.tokens - tokens)[..., 3:].std() < 0.01
    assert torch.equal(found.positions, positions) and torch.equal(found.correction, correction)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["videomae", "vjepa2", "dinov2"])
def test_a_cached_view_has_the_mean_and_the_features_of_the_whole_view(videos, tmp_path, kind, device):
    random_models.backbone(kind, tmp_path / kind)
    setup = Rig(
        tmp_path / kind, videos, tmp_path, device, train__precision="fp32", cache__token_noise=0, cache__step_views=2
    )
    clip, top = setup.train[3], setup.top()
    whole = setup.extractor.training_views(clip.path, [cache.view_rng(clip.uid, n) for n in range(2)], plain=True)
    [views] = setup.source(setup.train).batches([np.array([3])], 0, np.random.default_rng(0))
    assert views.tokens.shape[2] == round(whole.shape[2] / 4)
    assert all(len(set(group)) == len(group) for group in views.positions.flatten(0, 1).tolist())
    assert (views.tokens.mean(2) - whole.mean(2)).norm() < 0.01 * whole.mean(2).norm()
    corrected, plain = (
        (some.features(top) - top.features(whole)).norm() for some in (views, views._replace(correction=None))
    )
    assert corrected < plain / 5


def test_a_clip_sees_every_view_before_it_sees_one_twice():
    rng, counts = np.random.default_rng(0), np.array([6, 1, 3])
    seen = np.concatenate(
        [sources.views_in_turn(np.array([2, 0, 1]), counts, 2, epoch, rng) for epoch in range(3)], axis=1
    )
    assert seen.tolist() == [[0, 1, 2, 3, 4, 5], [0] * 6, [0, 1, 2, 0, 1, 2]]


def test_an_oversampled_clip_is_held_once_and_shows_other_views_at_each_visit(rig):
    setup = rig(cache__token_noise=0, cache__step_views=2)
    source = setup.source([setup.train[0]._replace(views=8)] * 30)
    [views] = source.batches([np.arange(30)], 0, np.random.default_rng(0))
    assert len(source.table) == len(views.tokens.unique(dim=0)) == 8


@pytest.mark.parametrize("device", DEVICES)
def test_every_operation_changes_the_picture_and_treats_frames_alike(device):
    frames = torch.randint(30, 200, (1, 3, 24, 32), dtype=torch.uint8, device=device).repeat(2, 1, 1, 1)
    assert len(augment._operations()) == 15
    for operation in augment._operations():
        result = operation(frames, 0.7, -0.7)
        assert (result.shape, result.dtype) == (frames.shape, torch.uint8)
        assert torch.equal(result[0], result[1]) and not torch.equal(result, frames)
    plain = Augment(operations=0, min_area=1, flip=1, erase=0)
    square = frames[..., :24]
    assert torch.equal(
        augment.augment(square, 24, plain, np.random.default_rng(0), lambda x: x), square.flip(-1).float()
    )
