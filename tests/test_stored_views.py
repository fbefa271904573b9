"""What brings a few stored views close to fresh ones: plain views, and noise on their tokens."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_training import DEVICES, Rig

from gen2balance.config import Augment, Settings
from gen2balance.features.augment import plain_view
from gen2balance.features.token_noise import TokenNoise
from gen2balance.planning.tables import table5
from gen2balance.training.methods import METHODS, scheduled
from gen2balance.workspace.presets import PRESETS


@given(st.integers(20, 120), st.integers(20, 120), st.integers(0, 1000), st.booleans())
def test_a_plain_view_is_a_large_upright_square_in_its_own_colours(height, width, seed, flips):
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    frames = torch.stack([rows, columns, torch.full_like(rows, 77)]).byte()[None]
    settings = Augment(operations=15, erase=1, flip=float(flips))
    (view,) = plain_view(frames, 256, settings, np.random.default_rng(seed), lambda pixels: pixels)
    down, across = float(view[0, -1, 0] - view[0, 0, 0]), float(view[1, 0, -1] - view[1, 0, 0])
    assert across == pytest.approx(-down if flips else down, abs=1e-3) and (view[2] - 77).abs().max() < 1e-3
    assert round(0.85 * min(height, width)) <= round(down) + 1 <= min(height, width)


@pytest.mark.parametrize("plain", [True, False])
def test_only_augmented_views_depend_on_the_augmentation_and_the_trunks_drop_path(videomae, videos, tmp_path, plain):
    def stored(name, **settings):
        rig = Rig(videomae, videos, tmp_path / name, cache__plain_views=plain, **settings)
        return rig.source(rig.train).table

    assert torch.equal(stored("a"), stored("b", augment__operations=4, train__drop_path=0.9)) == plain


@pytest.mark.parametrize("device", DEVICES)
def test_the_noise_follows_each_channels_spread_within_a_group(device):
    torch.manual_seed(0)
    between_groups = 100 * torch.randn(50, 2, 1, 3)
    sample = (between_groups + torch.randn(50, 2, 200, 3) * torch.tensor([1, 10, 0])).to(device)
    tokens = torch.zeros_like(sample)
    TokenNoise(sample, 0.5).add_to(tokens, np.random.default_rng(0))
    assert tokens.std((0, 1, 2)).tolist() == pytest.approx([0.5, 5, 0], rel=0.05, abs=1e-3)


@pytest.mark.parametrize(("step_views", "expected"), [(1, 1), (3, 3), (None, 2)])
def test_each_step_has_new_noise_and_the_stored_views_stay_as_they_are(
    videomae, videos, tmp_path, step_views, expected
):
    rig = Rig(videomae, videos, tmp_path, cache__step_views=step_views)
    source = rig.source([rig.train[0]._replace(views=1)])
    table = source.table.clone()
    first, second = source.batches([np.array([0])] * 2, 0, np.random.default_rng(0))
    assert len(first.tokens) == source.repeats == expected
    assert torch.equal(first.positions, second.positions) and not torch.equal(first.tokens, second.tokens)
    assert torch.equal(source.table, table)


@pytest.mark.parametrize(
    ("setting", "value", "is_cached_again"),
    [("plain_views", False, True), ("token_noise", 0.5, False), ("step_views", 4, False)],
)
def test_these_settings_rebuild_only_what_reads_them(lab, setting, value, is_cached_again):
    space = lab()
    before = [space.stages("parity", mode)[0] for mode in ("exact", "cached")]
    space.set({f"cache.{setting}": value})
    exact, cached = (space.stages("parity", mode)[0] for mode in ("exact", "cached"))
    assert exact.key == before[0].key and cached.key != before[1].key
    assert (cached.cache_key != before[1].cache_key) == is_cached_again


@pytest.mark.parametrize(
    ("preset", "mode", "one", "two"),
    [
        ("k100-lt", "cached", 50, 18),
        ("rareact", "cached", 50, 18),
        ("k100-lt", "exact", 100, 35),
        ("ucf-lt", "cached", 100, 35),
    ],
)
def test_only_cached_rows_on_kinetics_have_half_the_papers_epochs(preset, mode, one, two):
    train = Settings().changed(PRESETS[preset]).changed({"train.mode": mode}).train
    epochs = {name: [scheduled(stage, train).epochs for stage in method.stages] for name, method in METHODS.items()}
    assert epochs["gen2balance"] == epochs["sariyildiz"] == [one, two]
    assert epochs["real-prior-long"] == [one + two]
    assert epochs["crt"] == [one, 10]


def test_a_share_of_the_epochs_trains_cached_rows_again_and_the_table_says_how_many_ran(lab):
    space = lab()
    before = [space.stages("parity", mode)[0] for mode in ("exact", "cached")]
    space.set({"train.cached_epochs": 0.1})
    exact, cached = (space.stages("parity", mode) for mode in ("exact", "cached"))
    assert [stage.stage.epochs for stage in exact + cached] == [12, 4, 1, 1]
    assert exact[0].key == before[0].key and cached[0].key != before[1].key
    assert cached[0].cache_key == before[1].cache_key
    assert [row.info["epochs"] for row in table5(cached[0].settings, None).rows[-3:]] == [1, 2, "1+1"]


def test_a_setting_that_cached_rows_do_not_read_is_named(lab):
    space = lab(augment={"operations": 2, "min_area": 0.35, "flip": 0})

    def unread():
        return [note.split()[0] for note in space.plan().notes if "no effect" in note]

    assert unread() == []
    space.set({"augment.erase": 0.9, "train.repeats": 3})
    assert unread() == ["augment.erase", "train.repeats"]
    space.set({"cache": {"plain_views": False, "step_views": None}})
    assert unread() == []
