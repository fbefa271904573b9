"""Each family of encoder, tiny and random in its published layout, against its own library."""

import numpy as np
import pytest
import random_models
import torch
import torch.nn.functional as F
import transformers
from support import draw_clip

from gen2balance import video
from gen2balance.config import FrozenModel, Settings
from gen2balance.errors import UserError
from gen2balance.features.layout import Example
from gen2balance.scoring import embeddings
from gen2balance.scoring.embeddings import Embeddings, embed_clips
from gen2balance.scoring.encoders.base import embed_video
from gen2balance.scoring.encoders.libraries import open_pretrained


def smooth_frames(count, height=48, width=80):
    coarse = torch.rand(count, 3, 6, 8, generator=torch.Generator().manual_seed(0))
    return (F.interpolate(coarse, (height, width), mode="bilinear") * 255).byte().permute(0, 2, 3, 1).numpy().copy()


def opened(kind, folder, precision="fp32", **options):
    if not folder.exists():
        random_models.encoder(kind, folder)
    return open_pretrained(folder, FrozenModel(model=str(folder), **options), precision)


@torch.no_grad()
def by_its_library(kind, folder, frames):
    """One vector for a clip, made as the model's own documentation shows."""
    if kind == "open_clip":
        import open_clip
        from PIL import Image

        model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
        pixels = torch.stack([transform(Image.fromarray(frame)) for frame in frames])
        return model.eval().encode_image(pixels, normalize=True).mean(0), pixels
    model = transformers.AutoModel.from_pretrained(folder).eval()
    if kind.startswith("videoprism"):
        shape = {"size": {"height": 32, "width": 32}, "do_normalize": False, "return_tensors": "pt"}
        pixels = transformers.AutoVideoProcessor.from_pretrained(folder)(frames, **shape).pixel_values_videos
        if kind == "videoprism":
            return model.get_video_features(pixels, interpolate_pos_encoding=True).pooler_output.flatten(), pixels[0]
        return model(pixels, interpolate_pos_encoding=True).last_hidden_state[0].mean(0), pixels[0]
    if kind == "vjepa2":
        pixels = transformers.AutoVideoProcessor.from_pretrained(folder)(
            frames, return_tensors="pt"
        ).pixel_values_videos
        return model.get_vision_features(pixels)[0].mean(0), pixels[0]
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(list(frames), return_tensors="pt").pixel_values
    if kind == "xclip":
        return model.get_video_features(pixels).pooler_output[0], pixels[0]
    if kind.startswith("dino"):
        return model(pixels).pooler_output.mean(0), pixels
    return F.normalize(model.get_image_features(pixels).pooler_output, dim=-1).mean(0), pixels


@pytest.mark.parametrize("kind", random_models.ENCODERS)
def test_an_encoder_gives_what_its_library_gives(kind, tmp_path):
    options = {"layers": 3} if kind == "vjepa2" else {}
    encoder = opened(kind, tmp_path / kind, **options)
    for shape in ((48, 80), (72, 40)):
        frames = smooth_frames(encoder.frames, *shape)
        expected, pixels = by_its_library(kind, tmp_path / kind, frames)
        assert (encoder.preprocess(torch.from_numpy(frames)) - pixels).abs().max() < 0.03  # Libraries round to bytes.
        steps = encoder.embed(frames).astype("float32")
        assert np.linalg.norm(steps.mean(0) - expected.numpy()) < 0.02 * expected.norm()
    in_bf16 = opened(kind, tmp_path / kind, "bf16", **options)
    assert np.linalg.norm(in_bf16.embed(frames) - steps) < 0.05 * np.linalg.norm(steps)
    reads_text = kind in ("siglip", "clip", "xclip", "videoprism", "open_clip")
    texts = in_bf16.embed_texts(["a b", "long words " * 50])
    assert texts.shape == (2, steps.shape[1] * reads_text) and (not reads_text or (texts[0] != texts[1]).any())


def test_a_wrong_kind_option_or_file_is_named(tmp_path, videomae):
    with pytest.raises(UserError, match="is a videomae model"):
        opened("videomae", videomae)
    with pytest.raises(UserError, match="does not take `frames`"):
        opened("xclip", tmp_path / "xclip", frames=2)
    assert opened("siglip", tmp_path / "siglip", frames=3, size=16).embed(smooth_frames(3)).shape == (3, 24)
    config = tmp_path / "siglip/config.json"
    config.write_text(config.read_text().replace('"num_hidden_layers": 1', '"num_hidden_layers": 2'))
    with pytest.raises(UserError, match="lacks 32 weights"):
        opened("siglip", tmp_path / "siglip")


def test_encoders_are_written_as_people_write_them():
    settings = Settings().changed({"encoders": "a/b, c/d"})
    assert settings.model_dump()["encoders"] == ["a/b", "c/d"]
    assert Settings().changed({"encoders": [{"model": "a/b", "frames": 2}]}).encoders[0].frames == 2
    with pytest.raises(UserError, match="did you mean `frames`"):
        Settings().changed({"encoders": [{"model": "a/b", "frame": 2}]})


def test_the_store_embeds_each_clip_once_and_outlives_a_fault_and_damage(tmp_path, monkeypatch):
    encoders = [opened("siglip", tmp_path / "siglip", frames=2), opened("vjepa2", tmp_path / "vjepa2")]
    clips = [Example(f"{n:016x}", str(draw_clip(tmp_path / f"a/b/{n}.mp4", number=n)), 0) for n in range(3)]
    expected = [encoder.embed(video.spread(clips[1].path, encoder.frames)) for encoder in encoders]
    assert all(map(np.array_equal, embed_video(encoders, clips[1].path), expected))

    def stores():
        return [Embeddings(lambda own=own: own, tmp_path / f"store{n}") for n, own in enumerate(encoders)]

    monkeypatch.setattr(embeddings, "SAVE_SECONDS", 0)
    with pytest.raises(video.Unreadable):
        embed_clips(stores(), [*clips[:2], clips[2]._replace(path="absent.mp4")])
    assert [len(store.index) for store in stores()] == [2, 2]
    damaged = stores()[1].index[clips[1].uid]
    damaged.write_bytes(damaged.read_bytes()[:-9])
    embed_clips(stores(), [clips[0]._replace(path="not needed"), *clips[1:]])
    assert all(map(np.array_equal, (store.read([c.uid for c in clips])[1] for store in stores()), expected))
