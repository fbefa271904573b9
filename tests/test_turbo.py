import gc
import json
import shutil
import threading

import numpy as np
import pytest
import torch
from diffusers import WanPipeline
from fake_cuda import CUDA, fake_cuda
from safetensors.torch import load_file, save_file

from gen2balance import video
from gen2balance.clipdir import ClipDir, own_id
from gen2balance.config import FASTWAN, TINY_DECODER, WAN, Generator, Prompts
from gen2balance.doctor import random_models, trials
from gen2balance.errors import UserError
from gen2balance.store import Store
from gen2balance.synthesis import guard, loading, produce, rules, tiny_decoder, turbo
from gen2balance.synthesis.generators import Backend, backend_of, collection, recipe_of
from gen2balance.synthesis.sketch import Sketch
from gen2balance.synthesis.tiny_decoder import TinyDecoder

CPU = torch.device("cpu")
SMALL = {"preset": "turbo", "width": 32, "height": 32, "frames": 5, "tiny_decoder": "none"}
TRANSFORMER = "transformer/diffusion_pytorch_model.safetensors"


def save_as_fastwan(pipeline, folder):
    """As FastVideo publishes it: under a class that diffusers lacks, with a gate in each block for sparse attention."""
    pipeline.save_pretrained(folder)
    index = folder / "model_index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"_class_name": rules.FASTWAN_PIPELINE}))
    file = folder / "transformer" / "diffusion_pytorch_model.safetensors"
    weights = load_file(file, backend="pread")
    queries = {key: value for key, value in weights.items() if ".attn1.to_q." in key}
    gates = {key.replace("attn1.to_q", "to_gate_compress"): torch.randn_like(value) for key, value in queries.items()}
    save_file(weights | gates, file)
    return folder


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Each loading collects garbage, which would walk all of the libraries' objects."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="module")
def fastwan(tmp_path_factory):
    return save_as_fastwan(random_models.wan(), tmp_path_factory.mktemp("models") / "tiny-fastwan")


@pytest.fixture
def taehv(tmp_path):
    return random_models.taehv(tmp_path / "taew2_1.safetensors", (8, 8, 8, 8))


def load(model, tmp_path, prompts=("a cat", "a dog"), **settings):
    return loading.load(recipe_of(Generator(turbo_model=str(model), **SMALL | settings)), prompts, Store(tmp_path))


def wanted(clip_dir, numbers):
    entries = {own_id(n): {"text": f"prompt {n}", "writer": "w", "model": "m"} for n in numbers}
    return [produce.Wanted(clip_dir, "n", entries)]


def make(model, folder, numbers, **settings):
    generator = Generator(turbo_model=str(model), **SMALL | settings)
    clip_dir = ClipDir(Store(folder), "c", "n")
    produce.produce(wanted(clip_dir, numbers), recipe_of(generator), 0, backend_of(generator))
    return {clip: record for clip, (record,) in clip_dir.records().items()}


def edit(file, change):
    weights = load_file(file, backend="pread")
    change(weights)
    save_file(weights, file)


def test_each_preset_takes_its_own_model_and_the_decoder_names_nothing():
    assert recipe_of(Generator(preset="turbo", model="mine")).files == [FASTWAN, TINY_DECODER]
    assert recipe_of(Generator(turbo_model="mine")).files == [WAN]

    def name(**generator):
        return collection("d", Prompts(), Generator(**generator))

    assert (
        name(preset="turbo") == name(preset="turbo", tiny_decoder="none", model="mine") == "d.exemplars.turbo-e42e8549"
    )
    assert name(preset="turbo", turbo_model="mine") != name(preset="turbo")
    assert name(preset="fast", turbo_model="mine", tiny_decoder="none") == "d.exemplars.fast-ce6271e5"


def test_the_samplers_steps():
    """With v = x / 2 and noises of 2, -1 and 4, the estimates are 1, -0.514 x 0.6215 and 1.935302 x 0.739."""
    seen, noises = [], iter([2.0, -1.0, 4.0])

    def velocity(noisy, timestep):
        seen.extend([timestep, float(noisy)])
        return noisy / 2

    clean = turbo.sample(velocity, lambda: torch.tensor(next(noises)))
    assert seen == pytest.approx([1000, 2, 757, -0.514, 522, 1.935302], abs=1e-5)
    assert float(clean) == pytest.approx(1.430188, abs=1e-5)


def test_the_published_layout_loads_whole_but_for_the_sparse_kernels_gates(fastwan, tmp_path):
    saved = load_file(fastwan / TRANSFORMER)
    loaded = loading.read_pipeline(fastwan, torch.float32).transformer.state_dict()
    gates = {f"blocks.{n}.to_gate_compress.{part}" for n in (0, 1) for part in ("weight", "bias")}
    assert gates <= saved.keys()
    torch.testing.assert_close(dict(loaded), {key: saved[key] for key in saved.keys() - gates})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda weights: weights.pop("blocks.1.attn1.to_q.bias"), "lacks blocks.1.attn1.to_q.bias"),
        (lambda weights: weights.update({"blocks.0.scale": torch.ones(1)}), "unknown key blocks.0.scale"),
    ],
)
def test_any_other_key_left_over_is_refused(fastwan, tmp_path, change, message):
    edit(shutil.copytree(fastwan, tmp_path / "odd") / TRANSFORMER, change)
    with pytest.raises(UserError, match=message):
        load(tmp_path / "odd", tmp_path)


def test_settings_that_turbo_would_ignore_are_refused(fastwan):
    for settings, message in (
        ({"preset": "turbo", "steps": 8, "guidance": 5}, "generator.steps, generator.guidance to null"),
        ({"preset": "turbo", "tiny_decoder": f"{fastwan}/absent"}, "does not exist"),
        ({"model": str(fastwan)}, "belongs in generator.turbo_model"),
    ):
        with pytest.raises(UserError, match=message):
            backend_of(Generator(**settings)).check(recipe_of(Generator(**settings)))


def test_text_and_decoding_match_the_stock_pipeline(fastwan, tmp_path):
    prompts = ["a  cat &amp; a dog", "a long walk " * 9, "too long " * 70]
    renderer, stock = load(fastwan, tmp_path, prompts), WanPipeline.from_pretrained(fastwan)
    close = {"atol": 1e-4 if renderer.device == CPU else 0.2, "rtol": 0}
    for prompt in prompts:
        expected, _ = stock.encode_prompt(prompt, do_classifier_free_guidance=False, max_sequence_length=512)
        torch.testing.assert_close(renderer.text(prompt)["prompt_embeds"].cpu().float(), expected, **close)
    latents = renderer.denoise([(prompts[0], 3)]).cpu()
    replace_latents = {"callback_on_step_end": lambda *_: {"latents": latents}, "num_inference_steps": 1}
    expected = stock("a", width=32, height=32, num_frames=5, **replace_latents).frames[0]
    assert np.abs(renderer.render(prompts[0], 3) - 255 * expected).max() <= (0.51 if renderer.device == CPU else 40)


def test_a_clip_does_not_depend_on_its_batch(fastwan, tmp_path):
    together = make(fastwan, tmp_path / "a", range(5))
    regrouped = make(fastwan, tmp_path / "b", [0, 3, 4])
    assert len({record["sha256"] for record in together.values()}) == 5
    assert all(record["sha256"] == together[clip]["sha256"] for clip, record in regrouped.items())
    clip = video.scan(ClipDir(Store(tmp_path / "a"), "c", "n").path("000000"))
    assert len(clip) == 10 and clip.times[8] == pytest.approx(0.25)


def test_a_clips_place_in_its_batch_changes_only_the_rounding(fastwan, tmp_path):
    renderer = load(fastwan, tmp_path)
    _, second = renderer.denoise([("a cat", 0), ("a dog", 1)])
    first, _ = renderer.denoise([("a dog", 1), ("a cat", 0)])
    torch.testing.assert_close(first, second, atol=1e-5, rtol=0)


def test_a_batch_is_denoised_once_and_a_fault_in_one_clip_spares_the_other(fastwan, tmp_path):
    renderer, passes = load(fastwan, tmp_path), []
    alone = renderer.render("a dog", 1)
    renderer.pipeline.transformer.register_forward_hook(lambda _, inputs, output: passes.append(inputs[1].tolist()))
    renderer.embeddings["a cat"][:] = torch.nan
    renderer.start([("a dog", 1), ("a cat", 0)])
    with pytest.raises(guard.BadClip, match="not finite"):
        renderer.render("a cat", 0)
    assert np.array_equal(renderer.render("a dog", 1), alone)
    assert passes == [[1000, 1000], [757, 757], [522, 522]]


def test_jobs_that_overlap_in_batches_make_each_clip_once(tmp_path, monkeypatch):
    monkeypatch.setattr("gen2balance.hardware.cores", lambda: 4)
    recipe, seeds = recipe_of(Generator(backend="sketch", width=64, height=32, frames=5)), []

    class Batching(Sketch):
        batch_size, details = 3, {}

        def start(self, requests):
            seeds.extend(seed for _, seed in requests)

    clip_dir, backend = ClipDir(Store(tmp_path), "c", "n"), Backend(None, lambda *_: Batching(recipe, "running"))
    jobs = [(wanted(clip_dir, order), recipe, 0, backend) for order in (range(11), range(10, -1, -1), [5, 0])]
    threads = [threading.Thread(target=produce.produce, args=job) for job in jobs]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(seeds) == 11 and sorted(seeds) == sorted(record["seed"] for (record,) in clip_dir.records().values())


def test_the_tiny_decoder_on_worked_values(tmp_path):
    """One channel. The first block adds the frame before; the two doublings scale by 1 and 2, and by 1 and 3."""
    weights = {key: torch.zeros(shape) for key, shape in tiny_decoder.shapes((1, 1, 1, 1)).items()}
    for layer in ("1", "3.conv.2", "3.conv.4", "8", "14", "20"):
        weights[f"decoder.{layer}.weight"][0, 0, 1, 1] = 1
    weights["decoder.3.conv.0.weight"][0, 1, 1, 1] = 1
    weights["decoder.22.weight"][:, 0, 1, 1] = torch.tensor([0.01, -1, 1])
    for layer, scales in ((7, [9.0, 1.0]), (13, [1.0, 2.0]), (19, [1.0, 3.0])):
        weights[f"decoder.{layer}.conv.weight"] = torch.tensor(scales).view(-1, 1, 1, 1)
    save_file(weights, tmp_path / "t.safetensors")
    latents = torch.zeros(16, 2, 1, 1)
    latents[0, :, 0, 0] = 3 * torch.tensor([1 / 3, 2 / 3]).atanh()
    frames = TinyDecoder(tmp_path / "t.safetensors", CPU)(latents)
    expected = torch.tensor([[red, 0, 1] for red in (0.06, 0.03, 0.09, 0.06, 0.18)])
    torch.testing.assert_close(frames, expected[..., None, None].expand(5, 3, 8, 8))


@pytest.fixture
def agreeing(taehv, monkeypatch):
    """No random decoder is like another, so the model's own is made to give the tiny one's frames, 0.01 brighter."""
    edit(taehv, lambda weights: weights["decoder.22.weight"].mul_(12))
    sound = TinyDecoder(taehv, CPU)
    monkeypatch.setattr(turbo.Turbo, "_stock_decoder", lambda _, x: (sound(x.cpu()) + 0.01).to(x.device))
    return taehv


@pytest.mark.slow
def test_a_tiny_decoder_that_agrees_is_used_and_recorded(fastwan, tmp_path, agreeing):
    (record,) = make(fastwan, tmp_path / "a", [0], tiny_decoder=str(agreeing)).values()
    (stock,) = make(fastwan, tmp_path / "b", [0]).values()
    assert record["decoder"] == "taew2_1.safetensors" and record["decoder_psnr"] == pytest.approx(40, abs=0.5)
    assert stock["decoder"] == "stock" and stock["sha256"] != record["sha256"]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (lambda weights: weights["decoder.22.weight"].neg_(), "PSNR"),
        (lambda weights: weights["decoder.1.bias"].fill_(torch.nan), "not finite"),
        (lambda weights: weights.pop("decoder.8.weight"), "keys are not taew2_1's"),
        (lambda weights: weights.update({"decoder.1.weight": torch.ones(8, 48, 3, 3)}), "channels"),
    ],
)
def test_a_faulty_tiny_decoder_is_dropped_with_a_note(fastwan, tmp_path, agreeing, capsys, fault, reason):
    edit(agreeing, fault)
    renderer = load(fastwan, tmp_path, tiny_decoder=str(agreeing))
    assert renderer.tiny_decoder is None and reason in renderer.details["decoder_dropped"]
    assert "The tiny decoder is dropped" in capsys.readouterr().err


def test_after_a_drop_the_clips_are_the_stock_decoders(fastwan, tmp_path, taehv):
    (dropped,) = make(fastwan, tmp_path / "a", [0], tiny_decoder=str(taehv)).values()
    (stock,) = make(fastwan, tmp_path / "b", [0]).values()
    assert (dropped["decoder"], dropped["sha256"]) == ("stock", stock["sha256"]) and dropped["decoder_dropped"]


def test_a_flat_picture_does_not_pass_for_a_dim_clip_nor_one_bad_frame_among_good():
    dim = torch.linspace(0, 0.1, 32).expand(33, 3, 32, 32)
    assert tiny_decoder.compare(dim + 0.001, dim) == pytest.approx(60, abs=0.01)
    with pytest.raises(ValueError, match="contrast"):
        tiny_decoder.compare(torch.full_like(dim, 0.05), dim)
    with pytest.raises(ValueError, match=r"20\.0 dB"):
        tiny_decoder.compare(torch.cat([dim[:1] + 0.1, dim[1:]]), dim)


@pytest.mark.slow
def test_the_stock_decoder_goes_in_tiles_where_it_does_not_fit(fastwan, tmp_path, monkeypatch):
    renderer = load(fastwan, tmp_path)
    vae, decode = renderer.pipeline.vae, renderer.pipeline.vae.decode

    def on_a_small_gpu(latents):
        if not vae.use_tiling:
            raise torch.OutOfMemoryError
        return decode(latents)

    monkeypatch.setattr(vae, "decode", on_a_small_gpu)
    assert renderer.render("a cat", 0).shape == (5, 32, 32, 3) and renderer.details["tiled"]


@pytest.mark.slow
def test_jobs_load_a_bf16_copy_that_gives_the_same_clip(fastwan, tmp_path, monkeypatch):
    monkeypatch.setitem(loading.DTYPES, "cpu", torch.bfloat16)
    expected = load(fastwan, tmp_path).render("a cat", 0)
    loading.prepare(recipe_of(Generator(turbo_model=str(fastwan), **SMALL)), Store(tmp_path))
    assert len(list(Store(tmp_path).model_copies.iterdir())) == 1
    assert np.array_equal(load(fastwan, tmp_path).render("a cat", 0), expected)


@pytest.mark.slow
def test_on_a_pretend_gpu(fastwan, taehv, tmp_path, monkeypatch):
    monkeypatch.setattr("gen2balance.synthesis.wan.COMPILED_ON", ())
    with fake_cuda():
        renderer = load(fastwan, tmp_path, tiny_decoder=str(taehv))
        assert "device" not in renderer.details.get("decoder_dropped", "")
        assert renderer.render("a cat", 0).shape == (5, 32, 32, 3) and renderer.pipeline.transformer.device == CUDA
        renderer.tiny_decoder = TinyDecoder(taehv, CUDA)
        assert renderer.render("a cat", 0).shape == (5, 32, 32, 3)


@pytest.mark.slow
def test_the_doctor_times_both_decoders(tmp_path):
    paths = [path for path, _, _ in trials.turbo(tmp_path, CPU)]
    assert paths == ["turbo: set-up", "turbo: clip, tiny decoder", "turbo: clip, stock decoder"]


@pytest.mark.slow
def test_a_workspace_is_offered_turbo_first_and_fills_with_it(lab, fastwan, taehv):
    files = {"turbo_model": "../fastwan", "tiny_decoder": f"../{taehv.name}"}
    space = lab(generator=SMALL | files | {"backend": "diffusers"})
    shutil.copytree(fastwan, space.root.with_name("fastwan"))
    assert list(json.loads(space.run("gen2balance plan --json"))["presets"]) == ["turbo", "fast", "paper"]
    assert "effect on accuracy is unmeasured" in space.run("gen2balance plan")
    tried = space.run("gen2balance try waving -n 1")
    assert "effect on accuracy is unmeasured" in tried and "The tiny decoder is dropped" in tried
    space.build("clips")
    assert len(space.clips()) == 5 and all(".turbo-" in name for name in space.clips())
    space.made()
