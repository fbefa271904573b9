"""Own data through a whole workspace: check, folds, the final fit and segments."""

import csv
import json
import os
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
from support import AWKWARD_NAME, COLOURS, draw_clip

from gen2balance import video
from gen2balance.commands import check
from gen2balance.config import Dataset
from gen2balance.data.manifest import Manifest
from gen2balance.data.probe import Prober
from gen2balance.data.survey import survey
from gen2balance.files import read_json
from gen2balance.jobs.row import result_of
from gen2balance.pipeline.models import load
from gen2balance.store import Store
from gen2balance.workspace.folder import Workspace

CE = {"quick": {"ce": {"method": "ce"}, "bsce": {"method": "bsce"}}}


def per_class(space, row):
    with open(space.root / f"results/per_class/quick/{row}.csv", newline="") as file:
        return {line["class"].removeprefix("'"): line for line in csv.DictReader(file)}


def test_folds_score_every_clip_and_the_final_fit_trains_on_them_all(lab, videos):
    dataset = {"train": str(videos / "pool"), "test": None, "folds": 2, "final_fit": True}
    space = lab(dataset=dataset, rows=CE, train__epochs=6)
    runs = space.experiments().experiment("quick", "ce").runs
    trained = [{example.uid for example in space.examples(run.stages[0])} for run in runs]
    tested = [{example.uid for example in space.examples(run.test)} for run in runs]
    assert [run.fold for run in runs] == [0, 1, None] and tested == [trained[1], trained[0], set()]
    assert trained[2] == trained[0] | trained[1] and len(trained[2]) == 15
    space.build("results/quick.csv")
    assert {name: line["test"] for name, line in per_class(space, "ce").items()} == dict.fromkeys(COLOURS, "5")
    assert "15 clips from 15 sources" in (space.root / "results/quick.md").read_text()
    assert float(space.table()["bsce"]["avg"]) > 60
    row = space.root / "results/quick/ce"
    assert read_json(result_of(row / "metrics.json", Store(space.store)))["about"]["counts"] == [5, 5, 5]
    assert next(load(row).predict_all([videos / "test/waving/0.mp4"])).label == "waving"


def test_segments_train_test_and_fill_a_published_pool(lab, videos, tmp_path):
    """Each recording shows every class in turn, so whole files could teach nothing."""
    for split, count in (("train", 2), ("test", 2), ("pool", 2)):
        rows = [["video", "label", "start", "end"]]
        for number in range(count):
            clips = [draw_clip(tmp_path / split / "x" / f"{n}.mp4", name, number) for n, name in enumerate(COLOURS)]
            frames = np.concatenate([video.spread(clip, 25) for clip in clips])
            video.write(tmp_path / f"{split}{number}.mp4", frames, 25)
            rows += [[f"{split}{number}.mp4", name, n, n + 1] for n, name in enumerate(COLOURS)]
        with open(tmp_path / f"{split}.csv", "w", newline="") as file:
            csv.writer(file).writerows(rows)
    generator = {"backend": "pool", "pool": str(tmp_path / "pool.csv"), "publish_pool": True}
    space = lab(dataset={split: str(tmp_path / f"{split}.csv") for split in ("train", "test")}, generator=generator)
    space.build("results/quick.csv")
    lines = per_class(space, "filled").values()
    assert [(line["accuracy"], line["test"], line["test_sources"]) for line in lines] == [("100.0", "2", "2")] * 3
    copies = list(space.store.glob("synthetic/*.pool/waving/*.mp4"))
    assert [len(video.scan(copy)) for copy in copies] == [25, 25]
    assert video.spread(copies[0], 3).mean((1, 2)).argmax(1).tolist() == [1, 1, 1]


def test_only_results_that_were_misread_get_new_keys(lab):
    space = lab(rows=CE)

    def revisions(overrides):
        space.set(overrides)
        return [name for name in space.stages("quick", "ce")[0].code if name.startswith("revision.")]

    assert revisions({"video.reader": "decord"}) == []
    assert revisions({"video.stride": 16}) == ["revision.short-clips"]
    assert revisions({"video.sampling": "stride"}) == []
    (space.videos / "train/waving/0.mp4").rename(space.videos / "train/waving/0.avi")
    assert revisions({}) == ["revision.decord-frames"] and revisions({"video.reader": "pyav"}) == []


def test_check_refuses_what_cannot_run_and_says_so_first(lab, videomae, tmp_path, monkeypatch, capsys):
    pickled, other = (shutil.copytree(videomae, tmp_path / name) for name in ("pickled", "other"))
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    (other / "config.json").write_text(json.dumps({"model_type": "timesformer"}))
    rows = {
        "method": {"method": "focall"},
        "key": {"set": {"train.epoch": 3}},
        "pickled": {"set": {"backbone.model": str(pickled)}},
        "other": {"set": {"backbone.model": str(other), "train.mode": "exact"}},
    }
    monkeypatch.chdir(lab(rows__unlisted=rows).root)
    assert check.run(as_json=False) == 2
    said = capsys.readouterr().out
    assert said.startswith("Problems:\n  - rows.unlisted.method: ")
    causes = ("method `focall`", "unknown key `epoch`", "pickled has no model.safetensors", "is a timesformer model")
    assert [cause for cause in causes if cause not in said] == []


def test_names_are_the_same_in_a_locale_that_is_not_utf_8(lab):
    space = lab()
    rows = [[path.relative_to(space.videos), path.parent.name] for path in space.videos.glob("test/*/*")]
    with open(space.videos / "test.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["path", "label"], *rows])
    space.set({"dataset.test": str(space.videos / "test.csv")})
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    done = subprocess.run(["gen2balance", "check", "--json"], cwd=space.root, env=ascii_only, capture_output=True)
    assert json.loads(done.stdout)["classes"][AWKWARD_NAME] == {"train": 1, "test": 4, "group": "few"}
    assert done.returncode == 0 and Workspace(space.root).manifest.counts[AWKWARD_NAME] == 1


@pytest.fixture
def case(data, tmp_path):
    def look(name, **dataset):
        folder = data / "cases" / name
        found = survey(Dataset(**dataset), None, folder.joinpath, Manifest([]), Prober(tmp_path / "memory"))
        found.classes = Counter(clip.label for clip in found.manifest.clips)
        return found

    return look


@pytest.mark.data
def test_reported_lists_and_folders(case):
    assert case("class-names-columns", train="train.txt", classes="verbs.csv").classes == {
        "take": 4,
        "put": 3,
        "wash": 2,
    }
    for names in ("label_map.txt", "config.json", "name_to_id.json", "name_to_str.json"):
        assert case("class-names-refused", train="train.txt", classes=names).classes == {
            "wave": 4,
            "jump": 3,
            "clap": 2,
        }
    for name in ("train.txt", "studio.csv"):
        assert "A clip has one class" in case("multi-label", train=name).errors[0]
    assert "inner folders are merged" in case("nested-classes", train="data").notes[0]
    assert case("rawframes", train="frames").classes == {"wave": 2, "clap": 2}
    assert case("rawframes", train="train.txt").classes == {"0": 2, "1": 2}
    assert case("zero-based-list", train="train.txt").classes == {"Biking": 3, "Drumming": 3, "Skiing": 3}
    for name in ("train.csv", "mixed.csv"):
        found = case("start-end-columns", train=name)
        assert not found.errors and [len(video.scan(found.path(clip))) for clip in found.manifest.clips] == ([16] * 12)
    found = case("untrimmed-kinetics", train="train.csv", root="videos")
    colours = {"red": 0, "green": 1}
    assert not found.errors and found.classes == {"red": 3, "green": 3}
    for clip in found.manifest.clips:
        file = video.scan(found.path(clip))
        assert (file.read(range(len(file))).mean((1, 2))[:, colours[clip.label]] > 200).all()
    found = case("untrimmed-kinetics/two-cuts", train="train.csv")
    assert [clip.path[-18:] for clip in found.manifest.clips] == ["_000040_000050.mp4"] * 6


@pytest.mark.data
def test_reported_videos(data):
    folder = data / "cases"
    assert video.spread(folder / "anamorphic/anamorphic.mp4", 1).shape == (1, 90, 160, 3)
    with pytest.raises(video.Unreadable, match=r"audio_cover\.mp4: it has a cover picture"):
        video.inspect(str(folder / "audio-with-cover/audio_cover.mp4"))
    for name in ("xvid.avi", "h264.avi", "prog.mpg", "prog.ts"):
        file = video.scan(folder / "decord-wrong-frames" / name)
        assert np.array_equal(file.read([0, 16, 32, 48], "decord"), file.read([0, 16, 32, 48]))
    file = video.scan(folder / "field-coded-mts/paff.MTS")
    assert len(file) == 50 and file.times[10] == pytest.approx(0.4) and file.read([10])[0, 0, 0, 0] == 51  # Luma 60.
    sdr, *converted = (video.spread(folder / "hdr" / name, 3).astype(int) for name in ("sdr.mp4", "hlg.mov", "pq.mov"))
    for frames in converted:
        assert np.ptp(frames, axis=3).mean() > 0.8 * np.ptp(sdr, axis=3).mean() and np.median(abs(frames - sdr)) < 15
