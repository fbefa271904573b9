"""Which clips a workspace trains and scores on, from small videos of chosen colours."""

import csv
import json
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import leakage
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gen2balance import video
from gen2balance.config import Dataset
from gen2balance.data import survey as surveying
from gen2balance.data.manifest import Manifest
from gen2balance.data.probe import Prober
from gen2balance.names import seed_of

TINTS = [(128 + 12 * red, 128, 128 + 20 * blue) for red in (-4, -1, 1, 4) for blue in (-3, -1, 1, 3)]


def film(path, scene=0, frames=4):
    """Clips of one scene look alike, and no two are the same file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((frames, 16, 16, 3), TINTS[scene], np.uint8)
    pixels[1:] = np.random.default_rng(seed_of(*path.parts[-3:])).integers(256, size=(frames - 1, 1, 16, 3))
    video.write(path, pixels, 2, preset="ultrafast")


def look(folder, old=None, pool=None, **dataset):
    found = surveying.survey(
        Dataset(**{"train": "clips"} | dataset), pool, folder.joinpath, old or Manifest([]), Prober(folder / ".memory")
    )
    found.said = "\n".join(found.errors + found.notes)
    return found


def paths(found, split):
    return {clip.path for clip in found.manifest.split(split)}


def scenes(found, split):
    return {path.rpartition("-")[0] for path in paths(found, split)}


@pytest.fixture(scope="module")
def filmed(tmp_path_factory):
    """Two classes of ten scenes, each of two clips."""
    folder = tmp_path_factory.mktemp("filmed")
    for name in ("hop", "run"):
        for number in range(20):
            film(folder / f"clips/{name}/{number // 2}-{number}.mp4", number // 2)
    return folder


@pytest.fixture
def folder(filmed, tmp_path):
    return shutil.copytree(filmed, tmp_path / "own")


def write_list(folder, titles, cells, name="list.csv"):
    """A row for each clip. `cells` gives the further ones from its number."""
    clips = sorted(folder.glob("clips/*/*"))
    rows = [[path.relative_to(folder), path.parent.name, *cells(int(path.stem.split("-")[1]))] for path in clips]
    with open(folder / name, "w", newline="") as file:
        csv.writer(file).writerows([["path", "label", *titles], *rows])


def test_look_alikes_stay_together_unless_that_is_switched_off(folder):
    found = look(folder)
    assert len(paths(found, "test")) == 8 and not scenes(found, "test") & scenes(found, "train")
    apart = look(folder, look_alikes=False)
    assert scenes(apart, "test") & scenes(apart, "train")


def test_a_fixed_camera_is_still_split_and_the_risk_is_named(tmp_path):
    for number in range(10):
        film(tmp_path / f"clips/{'hop' if number < 5 else 'run'}/{number}.mp4")
    found = look(tmp_path)
    assert len(paths(found, "test")) == 2 and "Nearly all the clips of hop, run look alike" in found.said


def test_a_source_column_is_honoured_across_classes_and_in_the_pool(folder):
    write_list(folder, ["source"], lambda number: [f"day {number % 5}"])
    for day in range(5):
        film(folder / f"pool/{day}.mp4")
    (folder / "pool.csv").write_text("path,label,source\n" + "".join(f"pool/{n}.mp4,hop,day {n}\n" for n in range(5)))
    found = look(folder, train="list.csv", pool="pool.csv")
    (held,) = {clip.source for clip in found.manifest.split("test")}
    others = {f"day {n}" for n in range(5)} - {held}
    assert (
        {c.source for c in found.manifest.split("train")} == {c.source for c in found.manifest.split("pool")} == others
    )
    assert f"pool/{held[-1]}.mp4" in found.said and not found.errors


def test_train_validation_and_test_are_three_sets(folder):
    final, tuning = look(folder), look(folder, validation=0.25)
    assert paths(tuning, "unused") == paths(final, "test")
    assert paths(tuning, "test") | paths(tuning, "train") == paths(final, "train") and len(paths(tuning, "test")) == 8
    assert paths(look(folder, tuning.manifest), "test") == paths(final, "test")
    assert paths(look(folder, final.manifest, validation=0.25), "test") == paths(tuning, "test")


def test_val_rows_are_scored_on_or_named(folder):
    write_list(folder, ["split"], lambda number: ["val" if number < 2 else "test" if number < 6 else "training"])
    for test in (None, "list.csv"):
        found = look(folder, train="list.csv", test=test)
        assert (len(paths(found, "train")), len(paths(found, "test"))) == (28, 8)
        assert "The 4 validation clips of dataset.train are set aside" in found.said
        assert scenes(look(folder, train="list.csv", test=test, validation=0.1), "test") == {
            "clips/hop/0",
            "clips/run/0",
        }
    write_list(folder, ["split"], lambda number: ["val" if number < 2 else "train"])
    final, tuning = (look(folder, train="list.csv", validation=share) for share in (0, 0.2))
    assert len(paths(final, "test")) == 4 and paths(tuning, "test") and not paths(tuning, "test") & paths(final, "test")


@pytest.mark.parametrize("options", [{}, {"validation": 0.2}, {"folds": 3}, {"ratio": 2}])
def test_adding_videos_moves_no_old_clip(folder, options):
    first = look(folder, **options).manifest
    for number in range(20, 32):
        film(folder / f"clips/hop/{number - 16}-{number}.mp4", number - 16)
    next(folder.glob("clips/run/*")).rename(folder / "clips/run/renamed.mp4")
    first.save(folder / "manifest.json")
    found = look(folder, Manifest.load(folder / "manifest.json"), **options)
    parts = {clip.sha256: clip.part for clip in found.manifest.clips}
    assert all(parts[clip.sha256] == clip.part for clip in first.clips) and len(parts) == 52
    assert len(paths(found, "test")) > len(first.split("test")) and not scenes(found, "test") & scenes(
        found, "train"
    ) - {""}


def test_a_source_that_was_on_both_sides_is_moved_and_that_is_said(folder):
    write_list(folder, [], lambda number: [])
    first = look(folder, train="list.csv").manifest
    write_list(folder, ["source"], lambda number: [number % 4])
    found = look(folder, first, train="list.csv")
    assert not {c.source for c in found.manifest.split("train")} & {c.source for c in found.manifest.split("test")}
    assert "Clips change sides" in found.said and not found.errors


@pytest.mark.parametrize("options", [{}, {"ratio": 2}])
def test_a_format_1_manifest_keeps_its_split(folder, options):
    """Format 1 knew nothing of look-alikes, and left out the clips that a long tail did not take."""
    then = look(folder, look_alikes=False, **options).manifest
    origin = {"name", "descriptions", "full", "skip_unreadable", "label_column", "folds", "final_fit", "look_alikes"}
    origin = surveying.digest(Dataset(train="clips", **options).model_dump(exclude=origin))
    clips = [clip[:5] for clip in then.clips if clip.split != "unused"]
    saved = {"origins": {"train": origin, "test": origin}, "benchmark": "none", "reordered": False, "clips": clips}
    (folder / "manifest.json").write_text(json.dumps({"format": 1} | saved))
    old = Manifest.load(folder / "manifest.json")
    assert all(clip.source for clip in old.clips)
    for _ in range(2):
        found = look(folder, old, **options)
        assert all(paths(found, split) == {clip.path for clip in then.split(split)} for split in ("train", "test"))
        assert "look like clips that are trained on, but stay" in found.said
        old = found.manifest


def test_folds_test_every_clip_once_and_bar_its_siblings_in_the_pool(folder):
    film(folder / "pool/hop/3-40.mp4", 3)
    manifest = look(folder, pool="pool", folds=5).manifest
    folds = list(map(manifest.testing, manifest.folds))
    assert sorted(clip.path for fold in folds for clip in fold.split("test")) == sorted(c.path for c in manifest.scored)
    assert [Counter(clip.label for clip in fold.split("test")) for fold in folds] == [{"hop": 4, "run": 4}] * 5
    for fold in folds:
        assert bool(fold.barred) == ("hop/3-6.mp4" in {clip.path for clip in fold.split("test")})
    assert "do not fill 20 folds" in look(folder, folds=20, train="clips", ratio=20).said


def test_segments_are_clips_of_one_source(tmp_path):
    for name in "abc":
        film(tmp_path / f"{name}.mp4", frames=20)
    rows = [f"{name}.mp4,{label},{start},{start + 2}\n" for name in "abc" for label, start in (("hop", 1), ("run", 6))]
    (tmp_path / "list.csv").write_text("video,label,start,end\n" + "".join(rows))
    found = look(tmp_path, train="list.csv")
    first, second = found.manifest.split("test")
    assert first.source == second.source and len({clip.sha256 for clip in found.manifest.clips}) == 6
    whole = video.scan(tmp_path / second.path.partition("#")[0])
    assert np.array_equal(video.spread(found.path(second), 4), whole.read(range(12, 16)))
    (tmp_path / "list.csv").write_text("video,label,start,end\na.mp4,hop,1,3\na.mp4,run,6,8\na.mp4,run,30,90\n")
    said = look(tmp_path, train="list.csv").said
    assert "a.mp4#t=30.000,90.000: the video ends at 10 s" in said and "their own `source`" in said


def test_kinetics_times_cut_an_untrimmed_file_and_not_a_trimmed_one(tmp_path):
    film(tmp_path / "AAAAAAAAAA1.mp4", frames=120)
    film(tmp_path / "AAAAAAAAAA2.mp4", frames=19)
    (tmp_path / "a.csv").write_text("label,youtube_id,time_start,time_end\na,AAAAAAAAAA1,40,50\nb,AAAAAAAAAA2,40,50\n")
    assert paths(look(tmp_path, train="a.csv"), "train") == {"AAAAAAAAAA1.mp4#t=40.000,50.000", "AAAAAAAAAA2.mp4"}


def test_one_file_under_two_classes_is_refused(folder):
    shutil.copy(folder / "clips/hop/0-0.mp4", folder / "clips/run/copy.mp4")
    (error,) = look(folder).errors
    assert "copy.mp4" in error and "under both `hop` and `run`" in error


def test_an_edited_list_never_gives_the_old_manifest(folder):
    write_list(folder, [], lambda number: [])
    saved = look(folder, train="list.csv").manifest
    (folder / "clips").rename(folder / "elsewhere")
    assert look(folder, saved, train="list.csv").manifest == saved
    (folder / "list.csv").write_text((folder / "list.csv").read_text().replace("clips/", "klips/"))
    found = look(folder, saved, train="list.csv")
    assert not found.manifest.clips and "None of the 40 train videos is there" in found.errors[0]


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shelf")
    for number in range(5):
        film(folder / f"v{number}.mp4", number, frames=12)
    (folder / "broken.mp4").write_text("not a video")
    return folder, Prober(folder / ".memory")


FAULTS = {
    0: st.sampled_from(["gone.mp4", "broken.mp4", "# v0.mp4", "", "v0.mp4", "K100_generated_videos/1_2.mp4"]),
    1: st.sampled_from(["", "hop;run", "-1", "1.0", "Hop", "wave"]),
    2: st.sampled_from(["", "trian", "val", "test", "Training"]),
    3: st.sampled_from(["x", "9", "0:01", ""]),
}


@settings(max_examples=200)
@given(st.data(), st.booleans(), st.sampled_from([{}, {"validation": 0.3}, {"folds": 2}, {"ratio": 2}]))
def test_every_row_ends_in_the_manifest_or_in_a_message(shelf, data, final_fit, options):
    """A message names a row by its line, its path, or the class or part that it shares with others."""
    folder, prober = shelf
    rows = [[f"v{n // 2}.mp4", ("hop", "run")[n % 2], "train", str(n % 2 * 3), str(n % 2 * 3 + 2)] for n in range(10)]
    for row, column in data.draw(st.lists(st.tuples(st.integers(0, 9), st.sampled_from(list(FAULTS))), max_size=4)):
        rows[row][column] = data.draw(FAULTS[column])
    with tempfile.TemporaryDirectory() as scratch:
        (file := Path(scratch, "list.csv")).write_text("path,label,split,start,end\n" + "\n".join(map(",".join, rows)))
        dataset = Dataset(train=str(file), root=str(folder), skip_unreadable=True, final_fit=final_fit, **options)
        found = surveying.survey(dataset, None, Path, Manifest([]), prober)
    kept = {(clip.path, clip.label.lower()) for clip in found.manifest.clips}
    said = "\n".join(found.errors + found.notes)

    def is_named(line, path, label, part, start, end):
        is_set_aside = part in ("val", "test") and "clips of dataset.train are set aside" in said
        by_row = f"line {line}:" in said or f"{line} (`{path}" in said
        by_class = any("no training clips" in error and label in error for error in found.errors)
        return by_row or by_class or is_set_aside or (path.startswith("K100") and "released clips" in said)

    def is_kept(path, label, part, start, end):
        seconds = {"0:01": 1, "9": 9, "0": 0, "3": 3}.get(start)
        return seconds is not None and (f"{path}#t={seconds:.3f},{float(end):.3f}", label.lower()) in kept

    if found.manifest.clips:
        assert all(is_kept(*row) or is_named(line, *row) for line, row in enumerate(rows, 2))
    else:  # The run stops, and a row at fault is named.
        assert (
            any(f"line {line}:" in said or (row[0] or "?") in said for line, row in enumerate(rows, 2))
            or "no train" in said
        )
        assert found.errors


@pytest.mark.data
def test_held_out_jhmdb_clips_share_few_sources_with_training(data, tmp_path):
    truth, prober = data / "jhmdb/pool.csv", Prober(tmp_path / "memory")
    assert leakage.leaked(Dataset(train=str(truth)), truth, prober) == 0
    assert leakage.leaked(Dataset(train=str(data / "jhmdb/pool")), truth, prober) < 1 / 3
