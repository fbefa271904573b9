"""The worked values of each formula: counts (100, 10, 1) and logits (2, 1, 0), unless a test says otherwise."""

import numpy as np
import pytest
import torch

from gen2balance.config import Train
from gen2balance.data.per_class import accuracy_by_class
from gen2balance.errors import UserError
from gen2balance.evaluation import accuracy
from gen2balance.evaluation.predict import adjusted
from gen2balance.scoring import measures
from gen2balance.training import heads, losses, mixing, schedule
from gen2balance.training.methods import METHODS, scheduled

N, Z, Y = torch.tensor([100.0, 10, 1]), torch.tensor([[2.0, 1, 0]]).repeat(3, 1), torch.eye(3)


def close(values):
    return pytest.approx(values, abs=1e-5)


def test_cross_entropy():
    assert losses.ce(N)(Z, Y).tolist() == close([0.407606, 1.407606, 2.407606])


def test_balanced_softmax():
    assert losses.balanced_softmax(N)(Z, Y).tolist() == close([0.037432, 3.340017, 6.642602])
    assert losses.balanced_softmax(7 * N)(Z, Y).tolist() == close([0.037432, 3.340017, 6.642602])
    assert losses.balanced_softmax(torch.full((3,), 9))(Z, Y).tolist() == close(losses.ce(N)(Z, Y).tolist())
    with pytest.raises(UserError, match="has none"):
        losses.balanced_softmax(torch.tensor([3, 0]))


def test_logit_adjustment():
    assert adjusted(Z[0], N.tolist(), "additive", 1).tolist() == close([2.104360, 3.406945, 4.709530])
    assert adjusted(Z[0], N.tolist(), "additive", 0.25).argmax() == 0


def test_class_balanced_sampling():
    labels = np.repeat([0, 1, 2], [100, 10, 1])
    assert schedule.balanced_weights(labels)[[0, 100, 110]].tolist() == close([1 / 300, 1 / 30, 1 / 3])
    rng = np.random.default_rng(0)
    drawn = np.concatenate([batch for _ in range(50) for batch in schedule.epoch_batches(labels, "balanced", 37, rng)])
    assert len(drawn) == 50 * 111 and np.bincount(labels[drawn]) / len(drawn) == pytest.approx([1 / 3] * 3, abs=0.02)


def test_livt():
    targets = losses.smoothed(torch.tensor([2, 2]), 3, torch.tensor([0, 0.1]))
    assert losses.livt(N)(Z[:2], targets).tolist() == close([9.169919, 8.760063])
    bias = losses.livt(N)(torch.zeros(1, 3), torch.zeros(1, 3)) - losses.livt(N)(torch.zeros(3, 3), Y)
    assert bias.tolist() == close([2.207275, -2.312535, -4.700480])


def test_lmr():
    counts = torch.tensor([1000.0, 100, 10])
    shares, features = mixing.contributions(counts), torch.tensor([[1.0, 0, -1], [0, 1, -1], [2, 0, -2]])
    assert shares.tolist() == close([0.001, 0.165448, 0.6])
    assert mixing.contributions(counts, shift=0.1 / 0.25, high=0).tolist() == close([0, 0.089560, 0.6])
    assert mixing.contributions(torch.full((3,), 8.0)).tolist() == close([0.001] * 3)
    assert mixing.reconstruct(features, shares, counts > 20, torch.arange(3), eps=0)[2].tolist() == close(
        [1.173476, 0.226524, -1.4]
    )
    rebuilt = mixing.reconstruct(features, torch.ones(3), counts > 20, torch.arange(3), eps=0)[2]
    assert rebuilt[:2].tolist() == close([0.622459, 0.377541])
    assert torch.equal(mixing.reconstruct(features, shares, counts > 20, torch.zeros(3)), features)


def test_ewb():
    weights = heads.etf(3, 8, torch.Generator().manual_seed(0))
    torch.testing.assert_close(weights @ weights.T, 1.5 * torch.eye(3) - 0.5)
    assert losses.feature_penalty(torch.tensor([[3.0, 4]]), 0.01) == close(0.125)
    assert adjusted(torch.tensor([2, 1, 0.5]), N.tolist(), "multiplicative", 0.65).tolist() == close(
        [2.140375, 4.780353, 10.676525]
    )


def test_li():
    doubt = measures.entropy(np.array([[0.5, 0.25, 0.25]]))
    assert (doubt[0] * np.log(3), 0.3 * doubt[0]) == close((1.039721, 0.283918))
    targets = losses.smoothed(torch.tensor([0]), 3, torch.tensor(0.3 * doubt).float())
    assert targets[0].tolist() == close([0.810721, 0.094639, 0.094639])
    assert losses.ce(N)(Z[:1], targets).item() == close(0.691524)


def test_synaug_pairs_real_with_generated():
    generated = np.array([True, False, True, True, False])
    assert (generated[mixing.across(generated, np.random.default_rng(0))] != generated).all()


def test_the_papers_schedule():
    first, second = (scheduled(stage, Train()) for stage in METHODS["gen2balance"].stages)
    steps = schedule.steps_per_epoch(36_912, 84)
    rates = [
        schedule.learning_rate(n, first.epochs * steps, first.warmup_epochs * steps, first.lr, 84)
        for n in range(100 * steps)
    ]
    assert (steps, second.epochs, rates[0], rates.index(max(rates))) == (439, 35, 0, 5 * 439 - 1)
    assert (max(rates), rates[-1]) == pytest.approx((1.640625e-3, 1e-6 * 84 / 256), rel=1e-4)
    assert schedule.learning_rate(855, 5985, 855, second.lr, 84) == pytest.approx(1.640625e-4)


def test_accuracy_is_a_mean_over_classes():
    per_class = accuracy_by_class("aaab", [1, 1, 1, 0])
    assert accuracy.by_group(per_class, {"a": "head", "b": "few", "untested": "tail"}) == {
        "few": 0,
        "tail": None,
        "head": 100,
        "avg": 50,
    }
    assert accuracy.by_group({"a": 90, "b": 30, "c": 0}, {"a": "head", "b": "few", "c": "few"})["avg"] == 40


def test_intervals():
    assert accuracy.wilson(87, 100) == close((0.790196, 0.922428))
