import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import random_models
import torch
from diffusers import DiffusionPipeline, FlowMatchEulerDiscreteScheduler
from safetensors.torch import load_file, save_file

from gen2balance import video
from gen2balance.clipdir import ClipDir
from gen2balance.config import Generator, Prompts
from gen2balance.errors import UserError
from gen2balance.store import Space, Store
from gen2balance.synthesis import diffusers_adapter, guard, loading, produce, rules, weights
from gen2balance.synthesis import wan as wan_module
from gen2balance.synthesis.generators import BACKENDS, collection, recipe_of

SMALL = {"width": 32, "height": 32, "frames": 5}


def load(model, tmp_path, prompts=("a cat", "a dog"), **settings):
    return loading.load(recipe_of(Generator(model=str(model), **SMALL | settings)), prompts, Store(tmp_path))


def test_the_default_recipe_is_the_papers_and_its_name_never_changes():
    recipe = recipe_of(Generator())
    assert (recipe.width, recipe.height, recipe.frames, recipe.steps, recipe.guidance, recipe.shift) == (
        832,
        480,
        65,
        50,
        5,
        3,
    )
    assert collection("k100-lt", Prompts(), Generator()) == "k100-lt.exemplars.paper-5999949b"


def test_what_names_a_collection():
    def name(prompts=None, **generator):
        return collection("d", Prompts(**prompts or {}), Generator(**generator))

    same = [
        name({"model": "m", "writer": "local"}),
        name(seed=1),
        name(model="/x/Wan2.1-T2V-14B-Diffusers"),
        name(guidance=5, steps=50),
    ]
    other = [
        name(),
        name({"tier": "naive"}),
        name({"label": "x"}),
        name(label="x"),
        name(shift=5),
        name(preset="fast"),
        name(preset="24gb"),
    ]
    assert set(same) == {name()} and len(set(other)) == len(other)


def test_paper_matches_the_stock_pipeline_whatever_its_neighbours(wan, tmp_path):
    stock = DiffusionPipeline.from_pretrained(wan)
    expected = stock("a dog", width=32, height=32, num_frames=5, generator=torch.Generator().manual_seed(7)).frames[0]
    among = load(wan, tmp_path)
    other, frames = among.render("a cat", 7), among.render("a dog", 7)
    assert np.abs(frames - 255 * expected).max() <= (0.51 if among.device.type == "cpu" else 40)
    assert np.array_equal(frames, load(wan, tmp_path, ["a dog"]).render("a dog", 7))
    assert not np.array_equal(frames, other) and among.pipeline.text_encoder is None


def test_fast_merges_the_published_layout_and_visits_the_distilled_timesteps(wan, tmp_path):
    base = DiffusionPipeline.from_pretrained(wan).transformer
    lora = {
        k.removeprefix("diffusion_model."): v for k, v in random_models.lora(base, tmp_path / "l.safetensors").items()
    }
    fast, seen = load(wan, tmp_path, preset="fast", lora=str(tmp_path / "l.safetensors")), []
    fast.pipeline.transformer.register_forward_pre_hook(
        lambda m, a, k: seen.append(float(k["timestep"])), with_kwargs=True
    )
    fast.render("a cat", 0)
    assert seen == pytest.approx([1000, 937.5, 833.3, 625], abs=1.1)
    before, after = base.state_dict(), fast.pipeline.transformer.cpu().float().state_dict()
    expected = {
        "blocks.1.attn2.to_out.0.weight": lora["blocks.1.cross_attn.o.lora_up.weight"]
        @ lora["blocks.1.cross_attn.o.lora_down.weight"],
        "blocks.0.ffn.net.0.proj.bias": lora["blocks.0.ffn.0.diff_b"],
        "blocks.0.norm2.weight": lora["blocks.0.norm3.diff"],
        "proj_out.bias": lora["head.head.diff_b"],
    }
    for name, change in expected.items():
        torch.testing.assert_close(
            after[name] - before[name], change, atol=1e-6 if fast.device.type == "cpu" else 1e-2, rtol=0
        )


def test_the_distilled_solver_is_euler():
    ours = wan_module.scheduler({}, recipe_of(Generator(preset="fast")))
    euler = FlowMatchEulerDiscreteScheduler(shift=5)
    ours.set_timesteps(4)
    euler.set_timesteps(sigmas=[1, 0.75, 0.5, 0.25])
    ends = []
    for solver in (ours, euler):
        x = torch.linspace(-1, 1, 8).view(1, 1, 8)
        for step in solver.timesteps:
            x = solver.step(x.sin() + 0.3, step, x).prev_sample
        ends.append(x)
    torch.testing.assert_close(*ends, atol=2e-3, rtol=0)


def test_a_lora_that_does_not_fit_is_refused(wan, tmp_path):
    random_models.lora(random_models.wan(heads=4).transformer, tmp_path / "l.safetensors")
    with pytest.raises(UserError, match="does not fit"):
        load(wan, tmp_path, preset="fast", lora=str(tmp_path / "l.safetensors"))


def test_the_shift_reaches_the_scheduler(wan, tmp_path):
    schedulers = [load(wan, tmp_path, shift=shift).pipeline.scheduler for shift in (3, 5)]
    [scheduler.set_timesteps(4) for scheduler in schedulers]
    assert [int(scheduler.timesteps[2]) for scheduler in schedulers] == [750, 833]


def test_a_text_encoder_saved_untied_still_tells_prompts_apart(wan, tmp_path):
    folder = shutil.copytree(wan, tmp_path / "untied") / "text_encoder"
    config = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))
    saved = {k: v.clone() for k, v in load_file(folder / "model.safetensors").items()}
    save_file(
        saved | {"encoder.embed_tokens.weight": torch.zeros_like(saved["shared.weight"])}, folder / "model.safetensors"
    )
    torch.testing.assert_close(load(folder.parent, tmp_path).embeddings, load(wan, tmp_path).embeddings)
    cat, dog = (load(folder.parent, tmp_path).embeddings[text] for text in ("a cat", "a dog"))
    assert cat.any() and not torch.equal(cat, dog)


def test_non_finite_frames_are_caught_before_they_become_bytes(wan, tmp_path):
    renderer = load(wan, tmp_path, steps=1)
    renderer.pipeline.transformer.proj_out.bias.data[0] = torch.nan
    with pytest.raises(guard.BadClip, match="not finite"):
        renderer.render("a cat", 0)


def test_no_weights_stay_mapped(wan, tmp_path):
    folder = shutil.copytree(wan, tmp_path / "wan")

    def mapped():
        return {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if str(folder) in line}

    ours = loading.read_pipeline(folder, torch.float32)
    assert not mapped()
    stock = DiffusionPipeline.from_pretrained(folder)
    assert len(mapped()) == 3
    for part in ("transformer", "text_encoder", "vae"):
        torch.testing.assert_close(getattr(ours, part).state_dict(), getattr(stock, part).state_dict())


def test_jobs_load_a_copy_of_half_the_size_that_gives_the_same_clip(wan, tmp_path, monkeypatch):
    monkeypatch.setitem(loading.DTYPES, "cpu", torch.bfloat16)
    store, recipe = Store(tmp_path), recipe_of(Generator(model=str(wan), steps=2, **SMALL))
    expected = loading.load(recipe, ["a cat"], store).render("a cat", 0)
    with monkeypatch.context() as patch:
        patch.setattr(loading, "free_space", lambda folder: Space(1000, None))
        loading.prepare(recipe, store)
        assert not list(store.model_copies.glob("*"))
    loading.prepare(recipe, store)
    (copy,) = store.model_copies.iterdir()
    assert weights.bytes_by_dtype(copy).total() < 0.6 * weights.bytes_by_dtype(wan).total()
    read, folders = loading.read_pipeline, []
    monkeypatch.setattr(loading, "read_pipeline", lambda folder, dtype: folders.append(folder) or read(folder, dtype))
    loading.prepare(recipe, store)
    assert np.array_equal(loading.load(recipe, ["a cat"], store).render("a cat", 0), expected) and folders == [copy]


@pytest.mark.slow
def test_with_no_compiler_the_canary_passes_and_100_classes_get_their_clips(lab, wan, no_compiler, monkeypatch, capsys):
    monkeypatch.setattr(wan_module, "COMPILED_ON", ("cpu", "cuda"))
    space = lab(B=2, generator={"backend": "diffusers", "model": str(wan), "steps": 2, **SMALL}).with_classes(100)
    space.build("clips")
    assert len(space.clips()) == 98 and capsys.readouterr().err.count("runs uncompiled") == 1
    space.made()


@pytest.mark.slow
def test_jobs_share_the_stores_compile_cache(lab, monkeypatch):
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    space = lab(B=2).with_flaky_generator()
    with open(space.root / "flaky.py", "a") as plugin:
        plugin.write("from torch._inductor.runtime.cache_dir_utils import cache_dir\nprint('Cache:', cache_dir())\n")
    assert f"Cache: {space.store}/cache/compiled" in space.run("snakemake clips")


def test_only_a_kernel_that_works_here_is_chosen():
    assert diffusers_adapter.fastest_kernel((1, 16, 2, 8), torch.device("cpu"), torch.float32) == "native"


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("WanPipeline", {"frames": 64}, "such as 61 or 65"),
        ("WanPipeline", {"width": 840}, "multiples of 16"),
        ("LTXPipeline", {"frames": 69}, "8k"),
        ("LTXPipeline", {"preset": "fast"}, "needs a Wan"),
        ("NewPipeline", {}, "generator.fps"),
    ],
)
def test_sizes_are_checked_before_loading(tmp_path, kind, settings, message):
    (tmp_path / "vae").mkdir()
    (tmp_path / "vae" / "config.json").write_text("{}")
    (tmp_path / "model_index.json").write_text(json.dumps({"_class_name": kind}))
    with pytest.raises(UserError, match=message):
        rules.check(tmp_path, recipe_of(Generator(**settings)))


def made(folder, tmp_path, **settings):
    clip_dir, recipe = (
        ClipDir(Store(tmp_path / "store").open(), "c", "n"),
        recipe_of(Generator(model=str(folder), steps=2, **settings)),
    )
    wanted = produce.Wanted(clip_dir, "n", {"000000": {"text": "a cat", "writer": "w", "model": "m"}})
    produce.produce([wanted], recipe, 0, BACKENDS[recipe.backend])
    return video.scan(clip_dir.path("000000"))


def test_another_video_pipeline(tmp_path):
    from diffusers import AutoencoderKLCogVideoX, CogVideoXDDIMScheduler, CogVideoXPipeline, CogVideoXTransformer3DModel
    from transformers import T5Config, T5EncoderModel

    torch.manual_seed(0)
    transformer = CogVideoXTransformer3DModel(
        2, 16, 4, 4, time_embed_dim=8, text_embed_dim=32, num_layers=1, sample_width=4, sample_height=4, sample_frames=9
    )
    vae = AutoencoderKLCogVideoX(block_out_channels=(8,) * 4, latent_channels=4, layers_per_block=1, norm_num_groups=2)
    encoder = T5EncoderModel(T5Config(vocab_size=64, d_model=32, d_ff=32, num_layers=1, num_heads=1))
    CogVideoXPipeline(random_models.tokenizer(), encoder, vae, transformer, CogVideoXDDIMScheduler()).save_pretrained(
        tmp_path / "cog"
    )
    clip = made(tmp_path / "cog", tmp_path, width=32, height=32, frames=9)
    assert len(clip) == 9 and clip.times[8] == pytest.approx(1)


def test_a_still_is_held_as_a_clip(tmp_path):
    from diffusers import AutoencoderKL, DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel

    torch.manual_seed(0)
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    unet = UNet2DConditionModel(
        block_out_channels=(32,), layers_per_block=1, cross_attention_dim=32, sample_size=32, **blocks
    )
    encoder = CLIPTextModel(
        CLIPTextConfig(vocab_size=64, hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=1)
    )
    tokenizer = random_models.tokenizer()
    tokenizer.model_max_length = 77
    parts = (AutoencoderKL(), encoder, tokenizer, unet, DDIMScheduler(steps_offset=1, clip_sample=False), None, None)
    StableDiffusionPipeline(*parts, requires_safety_checker=False).save_pretrained(tmp_path / "sd")
    clip = made(tmp_path / "sd", tmp_path, backend="stills", width=32, height=32)
    first, last = clip.read([0, 64]).astype(int)
    assert len(clip) == 65 and clip.times[16] == pytest.approx(1) and np.abs(first - last).mean() < 1
