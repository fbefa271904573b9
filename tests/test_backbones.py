import numpy as np
import pytest
import random_models
import torch
import transformers
from safetensors.torch import load_file, save_file

from gen2balance.config import Backbone
from gen2balance.errors import UserError
from gen2balance.features import vit, weights
from gen2balance.features.backbones import BackboneConfig, read_config
from gen2balance.features.vit import Top, Trunk, drop_path_mask


def ours(folder, frames=4, size=32, **options):
    config = read_config(folder, Backbone(frames=frames, size=size))
    return weights.load_trunk(folder, config), weights.load_top(folder, config, 2, **options)


def pixels(frames=4, size=32):
    return torch.randn(2, frames, 3, size, size, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("frames", [4, 8, 32])
def test_videomae_equals_transformers_at_any_length(videomae, tmp_path, frames):
    model = transformers.VideoMAEForVideoClassification.from_pretrained(
        videomae, use_mean_pooling=True, num_frames=frames
    )
    torch.nn.init.normal_(model.fc_norm.weight)
    model.save_pretrained(tmp_path)
    trunk, top = ours(tmp_path, frames, with_head=True)
    torch.testing.assert_close(top(trunk(pixels(frames))), model(pixels(frames)).logits, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["vjepa2", "dinov2", "vit"])
def test_trunk_plus_top_equals_transformers(tmp_path, kind):
    model, (trunk, top) = random_models.backbone(kind, tmp_path), ours(tmp_path)
    expected = model(pixels(), skip_predictor=True) if kind == "vjepa2" else model(pixels().flatten(0, 1))
    torch.testing.assert_close(
        top.states(trunk(pixels())).flatten(0, 1), expected.last_hidden_state, atol=1e-4, rtol=1e-4
    )


def test_the_trained_block_has_transformers_gradients_and_one_output_with_or_without_them(videomae, tmp_path):
    model = transformers.VideoMAEForVideoClassification.from_pretrained(videomae, use_mean_pooling=True)
    model.save_pretrained(tmp_path)
    trunk, top = ours(tmp_path, with_head=True)
    with torch.no_grad():
        tokens = trunk(pixels())
        plain = top(tokens)
    torch.testing.assert_close(top(tokens), plain, atol=1e-5, rtol=1e-4)
    top(tokens).square().sum().backward()
    model(pixels()).logits.square().sum().backward()
    theirs = model.videomae.encoder.layer[-1]
    for mine, other in ((top.block.norm1, theirs.layernorm_before), (top.block.fc1, theirs.intermediate.dense)):
        for name in ("weight", "bias"):
            torch.testing.assert_close(getattr(mine, name).grad, getattr(other, name).grad, atol=1e-7, rtol=1e-3)


def test_real_dinov2_equals_transformers():
    from gen2balance import hub

    folder = hub.locate("facebook/dinov2-small", download=True)
    (trunk, top), views = ours(folder, 1, 112), pixels(1, 112)
    expected = transformers.AutoModel.from_pretrained(folder)(views[:, 0]).last_hidden_state
    torch.testing.assert_close(top.states(trunk(views))[:, 0], expected, atol=1e-3, rtol=1e-3)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.cosine_similarity(top.features(trunk(views)), expected.mean(1)).min() > 0.995


def test_vjepa2_tokens_keep_their_positions(tmp_path):
    random_models.backbone("vjepa2", tmp_path)
    trunk, top = ours(tmp_path)
    tokens, order = trunk(pixels()), torch.stack([torch.randperm(32) for _ in range(2)])[:, None]
    shuffled = tokens.take_along_dim(order[..., None], 2)
    torch.testing.assert_close(top.features(shuffled, order), top.features(tokens), atol=1e-5, rtol=1e-4)
    assert not torch.allclose(top.features(shuffled), top.features(tokens), atol=1e-4)


def test_the_published_bias_names_arrive_and_fc_norm_starts_fresh(videomae):
    saved, (trunk, top) = load_file(videomae / "model.safetensors"), ours(videomae)
    for block, number in ((trunk.blocks[0], 0), (top.block, 2)):
        for layer, name in ((block.query, "q_bias"), (block.value, "v_bias")):
            assert layer.bias.any() and torch.equal(
                layer.bias, saved[f"videomae.encoder.layer.{number}.attention.attention.{name}"]
            )
    assert (top.norm.weight == 1).all() and not top.norm.bias.any()


@pytest.mark.parametrize("key", ["layer.0.attention.attention.q_bias", "layer.2.output.dense.weight"])
def test_a_missing_key_is_an_error(tmp_path, key):
    random_models.backbone("videomae", tmp_path)
    saved = load_file(tmp_path / "model.safetensors")
    save_file(
        {k: v.clone() for k, v in saved.items() if k != f"videomae.encoder.{key}"}, tmp_path / "model.safetensors"
    )
    with pytest.raises(UserError, match="no weights of the right shape for 1 keys"):
        ours(tmp_path)


def test_a_shape_that_cannot_work_is_refused(videomae):
    with pytest.raises(UserError, match=r"backbone\.frames of 2"):
        ours(videomae, frames=3)


@pytest.mark.parametrize("at_once", [1, 3 * 20**2, 2**21])
def test_attention_a_few_heads_at_a_time_equals_torchs(monkeypatch, at_once):
    monkeypatch.setattr(vit, "SCORES_AT_ONCE", at_once)
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 20, 4, 8).bfloat16().transpose(2, 3)
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())
    torch.testing.assert_close(vit._attend(q, k, v).float(), expected, atol=0.03, rtol=0.02)


def test_the_papers_parameter_counts():
    with torch.device("meta"):
        trunk, top = (
            sum(p.numel() for p in part.parameters()) for part in (Trunk(BackboneConfig()), Top(BackboneConfig(), 100))
        )
    assert (top, trunk + top) == (7_165_540, 86_304_100)


def test_drop_path_rises_with_depth_and_keeps_the_mean():
    drop_path = drop_path_mask(np.random.default_rng(0), 20_000, BackboneConfig(), 0.1)
    torch.testing.assert_close((drop_path == 0).float().mean((1, 2)), torch.linspace(0, 0.1, 12), atol=0.005, rtol=0)
    assert drop_path.mean() == pytest.approx(1, abs=0.002)
