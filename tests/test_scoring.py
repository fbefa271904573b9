import numpy as np
import pytest
import torch
from support import draw_clip
from torch.jit._script import script

from gen2balance import hub, video
from gen2balance.config import Filter, Scoring
from gen2balance.data.listing import list_folder
from gen2balance.errors import UserError
from gen2balance.evaluation import study
from gen2balance.features.layout import Example
from gen2balance.files import file_hash
from gen2balance.scoring import measures, questions, verdicts
from gen2balance.scoring.embeddings import Embeddings
from gen2balance.scoring.encoders import measuring
from gen2balance.scoring.encoders.base import embed_video
from gen2balance.scoring.registry import ENCODERS
from gen2balance.scoring.selection import select
from gen2balance.store import Store

X = np.array([[1.0, 0], [-1, 0], [0, 1], [0, -1]])


def test_the_frechet_distance():
    assert measures.frechet(X, 2 * X + (3, 4)) == pytest.approx(26.333333, abs=1e-5)
    a, b = np.random.default_rng(0).normal(size=(2, 5, 40))
    assert measures.frechet(a, b) == pytest.approx(measures.frechet(b, a)) and measures.frechet(a, a) == pytest.approx(
        0, abs=1e-9
    )


def test_alignment():
    assert measures.alignment(np.array([[3.0, 4], [1, 0]]), np.array([[1.0, 0], [1, 0]])) == pytest.approx(0.8)


def test_duplicates_are_found_within_a_class():
    assert measures.duplicates(np.array([[1, 0], [0, 1], [2, 0.01], [1, 0]]), [0, 0, 0, 1]) == {2: 0}


def test_the_filter_drops_weights_and_refills():
    clips = [
        Example("real", "", 0),
        *(Example(name, "", 0, generated=True) for name in ("poor", "copy", "kept", "good", "spare")),
    ]
    scores = {
        e.uid: {"quality": 0.1 if e.uid in ("poor", "kept") else 0.9, "duplicate_of": e.uid == "copy"} for e in clips
    }

    def chosen(action):
        kept, weights = select(clips, {0: 3}, scores, {"kept"}, Filter(action=action, threshold=0.5))
        return dict(zip((e.uid for e in kept), weights, strict=True))

    assert chosen("none") == {"real": 1, "poor": 1, "copy": 1, "kept": 1}
    assert chosen("weight") == {"real": 1, "poor": 0.2, "copy": 0.5, "kept": 1}
    assert chosen("drop") == {"real": 1, "kept": 1, "good": 1, "spare": 1}


def test_the_last_verdict_counts_however_the_file_was_saved(tmp_path):
    path = tmp_path / "v.csv"
    path.write_text('\ufeffMy review\r\nverdict;clip\r\nAccept;"a.b/c/1"\r\n;\r\nreject;a.b/c/1\r\nreject;a.b/c/2')
    verdicts.append(path, ["clip", "verdict"], ["a.b/c/2", "none"])
    assert verdicts.read(path) == {"a.b/c/1": "reject"}
    verdicts.append(path, [], ["a.b/c/2", "rejct"])
    with pytest.raises(UserError, match="line 8"):
        verdicts.read(path)


def test_the_blind_study():
    real, made = (
        {name: [f"{kind}{name}{n}" for n in range(size)] for name in "ab"} for kind, size in (("r", 70), ("g", 90))
    )
    trials = study.design(real, made, 250)
    assert sorted((t.label, t.shown) for t in trials if t.source == "real") == sorted(
        (t.label, t.shown) for t in trials if t.source != "real"
    )
    true = [str(n) for n, t in enumerate(trials) if t.source == "generated" and t.label == t.shown]
    yes, no = dict.fromkeys(true, "accept"), dict.fromkeys(true[:13], "reject")
    assert study.score(trials, [yes, yes | no, yes | no]) == [
        {"source": "generated", "label": "true", "clips": 100, "accepted": 87, "low": 79.0, "high": 92.2, "ties": 0}
    ]


class Network(torch.nn.Module):
    """Has the call signature of the I3D file, and reports what it was given."""

    def forward(self, x, rescale: bool = False, resize: bool = False, return_features: bool = False):
        assert return_features and not rescale and not resize
        return torch.cat([torch.tensor(x.shape).float(), x.mean((0, 2, 3, 4))])[None]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_i3d_runs_only_with_its_hash_and_gets_the_input_that_fvd_defines(tmp_path):
    script(Network()).save(file := tmp_path / "i3d.pt")
    video.write(tmp_path / "red.mp4", np.broadcast_to(np.uint8([255, 0, 0]), (20, 32, 64, 3)), 16)
    with pytest.raises(UserError, match=file_hash(file)):
        measuring.I3D(file, "0" * 64)
    assert embed_video([measuring.I3D(file, file_hash(file))], tmp_path / "red.mp4")[0][0] == pytest.approx(
        [1, 3, 16, 224, 224, 1, -1, -1], abs=0.03
    )


VICLIP = """
import torch, transformers
class Config(transformers.PretrainedConfig):
    model_type = "stand-in"
class Model(transformers.PreTrainedModel):
    config_class, tokenizer = Config, None
    def __init__(self, config):
        super().__init__(config)
        self.scale = torch.nn.Parameter(torch.ones(1))
        self.post_init()
    def get_vid_features(self, frames):
        return self.scale * torch.tensor([frames.shape])
    def get_text_features(self, text, tokenizer, memo):
        return self.scale * torch.tensor([[len(text)]])
"""


def test_viclips_code_runs_only_by_agreement(tmp_path, monkeypatch):
    from safetensors.torch import save_file

    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (tmp_path / "net.py").write_text(VICLIP)
    (tmp_path / "config.json").write_text(
        '{"model_type": "stand-in", "auto_map": {"AutoConfig": "net.Config", "AutoModel": "net.Model"}}'
    )
    save_file({"scale": torch.ones(1)}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="run_viclip_code"):
        measuring.ViCLIP(tmp_path, agreed=False)
    encoder = measuring.ViCLIP(tmp_path, agreed=True)
    assert embed_video([encoder], draw_clip(tmp_path / "a/b/c.mp4"))[0].tolist() == [[1, 8, 3, 224, 224]]
    assert encoder.embed_texts(["abc"]).tolist() == [[3]]


def embeddings(role, cache):
    hub.locate(ENCODERS[role].model(Scoring()), download=True)
    return Embeddings(lambda: ENCODERS[role].open(Scoring(), "auto", Store(cache)), cache / role)


def classes_in(folder):
    return sorted({entry.label for entry in list_folder(folder).entries})


def clips_in(folder, classes):
    return [
        Example(file_hash(folder / e.path)[:16], str(folder / e.path), classes.index(e.label))
        for e in list_folder(folder).entries
    ]


@pytest.mark.data
def test_measures_and_the_filter_on_real_wan_clips(data, tmp_path):
    from filtering import swapped_auroc

    classes = classes_in(data / "wan_k100/real")
    images, texts = embeddings("image_model", tmp_path), embeddings("text_model", tmp_path)
    made, real = (clips_in(data / "wan_k100" / kind, classes) for kind in ("generated", "real"))
    found = questions.distance(images, texts, classes, made[1::2], real[::2], real[1::2])
    shuffled = questions.distance(
        images, texts, classes, [e._replace(label=(e.label + 7) % 68) for e in made[1::2]], real[::2], real[1::2]
    )
    print(found, shuffled)
    assert found["distance"] > found["floor"] and found["alignment"] > shuffled["alignment"] + 0.02
    assert swapped_auroc(*(images.clips(clips) for clips in (made, real))) >= 0.85


@pytest.mark.data
def test_a_cropped_copy_of_a_test_clip_ranks_first(data, tmp_path):
    classes = classes_in(data / "ucf10/train")
    test, real = (clips_in(data / "ucf10" / split, classes)[::5] for split in ("test", "train"))
    pool, original = data / "ucf10/pool", video.scan(test[7].path)
    video.write(tmp_path / "copy.mp4", original.read(range(len(original)))[:, 12:-12, 16:-16], 25, crf=30)
    copy = Example("planted", str(tmp_path / "copy.mp4"), test[7].label)
    found = questions.leaks(embeddings("image_model", tmp_path), [*clips_in(pool, classes)[::4], copy], real, test)
    first, second = found["pairs"][:2]
    print(first, second, found["threshold"])
    assert (first["test"], first["generated"]) == (test[7].uid, "planted") and first["cosine"] > first["control"]
