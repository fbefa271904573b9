"""The head of the best table, on made-up features whose truth is known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from gen2balance.evaluation.accuracy import calibration_error
from gen2balance.evaluation.timeline import windows
from gen2balance.scoring.measures import unit
from gen2balance.training import move
from gen2balance.training.folds import grouped_folds, threshold
from gen2balance.training.probe import TrainingClips, fit_probe, generator_offset
from gen2balance.training.ridge import balanced, fit_ridge
from gen2balance.training.summaries import Layout, Wording, pooling, summarise

CLASSES, WIDTH = 8, 32
LAYOUT = Layout([WIDTH], [1.0])
SIZES = [30, 20, 12, 8, 5, 3, 2, 2]


class World:
    """A clip is its class's centre and noise. A class's words lie near its centre."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.centres = self.rng.normal(size=(CLASSES, WIDTH))
        self.words = unit(self.centres + 0.5 * self.rng.normal(size=self.centres.shape)).astype("float32")
        self.test_labels = np.repeat(np.arange(CLASSES), 200)
        self.test = self.clips(self.test_labels)

    def clips(self, labels, shift=0):
        steps = self.centres[labels] + shift + 2 * self.rng.normal(size=(len(labels), WIDTH))
        return summarise(steps[:, None].astype("float32"), pooling(1))

    def training(self, sizes=SIZES, added=(), shows=None, shift=0):
        real = np.repeat(np.arange(CLASSES), sizes)
        added = np.array(added, int)
        features = self.clips(real)
        if len(added):
            features = np.concatenate([features, self.clips(added if shows is None else shows, shift)])
        labels = np.concatenate([real, added])
        rows = np.arange(len(labels))
        return TrainingClips(features, labels, rows, rows >= len(real), np.ones(len(labels)), CLASSES)

    def fit(self, clips, words=None):
        wordings = [] if words is None else [Wording("name", slice(0, WIDTH), words, 15.0)]
        return fit_probe(clips, LAYOUT, wordings, seed=0)

    def accuracy(self, probe):
        return 100 * np.mean(probe.linear(self.test).argmax(1) == self.test_labels)


def mean_over_worlds(score):
    return np.mean([score(World(seed)) for seed in range(4)])


@pytest.mark.parametrize("clips", [6, 40])
def test_ridge_is_the_least_squares_solution_with_few_clips_or_many(clips):
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(clips, 9)).astype("float32"), np.arange(clips) % 3
    weights, shifted, shift = rng.uniform(0.5, 2, clips), np.arange(clips) % 2 == 0, np.ones(9, "float32")
    (fit,) = fit_ridge(features, np.arange(clips), labels, weights, 4, [0.7], (shifted, shift))
    design = np.c_[features - np.outer(shifted, shift), np.ones(clips)]
    targets = np.eye(4)[labels] - np.average(np.eye(4)[labels], 0, weights)
    system = design.T * weights @ design + np.diag([0.7] * 9 + [0])
    expected = np.linalg.solve(system, design.T * weights @ targets)
    assert np.vstack([fit.weight, fit.bias]) == pytest.approx(expected, abs=1e-4) and not fit.weight[:, 3].any()


def test_worked_numbers():
    assert balanced(np.array([0, 0, 0, 1, 1]), np.array([1, 1, 1, 1, 0.0])).tolist() == pytest.approx(
        [2 / 3] * 3 + [2, 0]
    )
    steps = np.array([[[2.0, 0], [4, 8]]])
    assert summarise(steps, pooling(2))[0] == pytest.approx([0.6, 0.8, 0.2, 0.8])
    assert summarise(steps[:, ::-1], pooling(2))[0] == pytest.approx([0.6, 0.8, -0.2, -0.8])
    assert calibration_error([0.95, 0.95, 0.55, 0.55], [1, 1, 0, 0]) == pytest.approx((0.1 + 1.1) / 4)
    confidence = np.array([0.99, 0.9, 0.8, 0.7, 0.6, 0.55])
    answers = np.c_[confidence, 1 - confidence]
    assert threshold(answers, np.array([0, 0, 0, 1, 1, 1])) == 0.8
    labels, share = torch.tensor([0, 1]), torch.tensor([[0.75], [0.5]])
    targets = move.mixed_targets(labels, torch.tensor([1, 0]), share, torch.tensor([0.0, 1.0]))
    assert targets.tolist() == [[1, 0.125], [0.75, 0.25]]
    assert move.sampled_frames(torch.tensor([0, 0.4, 1]), 8).sum(1).tolist() == [3, 5, 8]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=60), st.integers(0, 9))
def test_a_source_is_in_one_fold(clips, seed):
    labels, sources = np.array(clips).T
    folds = grouped_folds(labels, sources, seed)
    assert len(set(zip(sources, folds, strict=True))) == len(set(sources))
    assert len(set(folds)) == min(5, len(set(sources))) or len(set(labels)) > 1


def test_good_words_help_and_shuffled_ones_do_no_harm():
    def gain(world, order):
        state = world.rng.bit_generator.state
        plain = world.accuracy(world.fit(world.training()))
        world.rng.bit_generator.state = state
        return world.accuracy(world.fit(world.training(), world.words[order])) - plain

    assert mean_over_worlds(lambda world: gain(world, np.arange(CLASSES))) > 8
    assert mean_over_worlds(lambda world: gain(world, np.roll(np.arange(CLASSES), 1))) > -1


def test_probabilities_are_calibrated():
    def error(world):
        answers = special.softmax(world.fit(world.training([30] * CLASSES), world.words).linear(world.test), 1)
        return calibration_error(answers.max(1), answers.argmax(1) == world.test_labels)

    assert mean_over_worlds(error) < 0.05


def test_a_class_with_no_clip_is_known_by_its_words():
    world = World()
    probe = world.fit(world.training([20] * 7 + [0]), world.words)
    assert np.mean(probe.linear(world.test[-200:]).argmax(1) == 7) > 0.4


def test_a_generators_offset_is_found_and_clips_of_the_wrong_class_are_not_trusted():
    world = World()
    added = np.repeat(np.arange(4, CLASSES), 25)
    shift = 2 * world.rng.normal(size=WIDTH)
    shifted, alike = world.training(added=added, shift=shift), world.training(added=added)
    rows = np.arange(len(alike.labels))
    assert unit(generator_offset(shifted, rows)[:WIDTH]) @ unit(shift) > 0.8
    assert np.linalg.norm(generator_offset(alike, rows)) < 0.1

    real = world.accuracy(world.fit(world.training()))
    assert world.accuracy(world.fit(alike)) > real + 5
    swapped = world.fit(world.training(added=added, shows=np.where(added == 4, 0, added)), world.words)
    assert swapped.trust[4] < 0.1 and min(swapped.trust[5:]) > 0.5


def test_one_source_or_one_clip_a_class_still_gives_a_model():
    world = World()
    one_source = world.training()
    one_source.sources[:] = 0
    assert world.fit(one_source).held_out is None
    assert world.accuracy(world.fit(world.training([1] * CLASSES), world.words)) > 50


@given(st.lists(st.floats(0.01, 3), max_size=40), st.floats(0.2, 5))
def test_windows_cover_a_recording_and_each_holds_a_frame(gaps, window):
    times = np.cumsum([0, *gaps])
    edges, spans = windows(times, window)
    assert edges[0] == 0 and edges[-1] > times[-1] and len(edges) == len(spans) + 1
    assert all(((times > span.start - 1e-3) & (times < span.end)).any() for span in spans)
