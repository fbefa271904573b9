import random
import shutil
from collections import Counter

import pytest
from support import AWKWARD_NAME, COUNTS, draw_clip

from gen2balance.config import Dataset
from gen2balance.data import benchmarks
from gen2balance.data.manifest import Manifest
from gen2balance.data.probe import Facts, Prober
from gen2balance.data.survey import survey
from gen2balance.names import digest


@pytest.fixture
def folder(tmp_path, videos):
    return shutil.copytree(videos, tmp_path / "videos")


def look(folder, old=None, pool=None, prober=None, **settings):
    dataset = Dataset(**{"train": "train", "test": "test"} | settings)
    return survey(dataset, pool, folder.joinpath, old or Manifest([]), prober or Prober(folder / "memory.json"))


def test_counts_and_groups(folder):
    found = look(folder)
    assert (found.errors, found.manifest.counts) == ([], COUNTS)
    assert found.manifest.groups == {"running": "head", "waving": "few", AWKWARD_NAME: "few"}


def test_every_bad_video_is_listed_at_once_and_none_is_replaced(folder):
    (folder / "train/running/0.mp4").write_bytes(b"not a video")
    (folder / "train/running/1.mp4").write_bytes(b"")
    (folder / "test/waving/9.mp4").symlink_to("nowhere")
    errors = "\n".join(look(folder).errors)
    assert all(name in errors for name in ("running/0.mp4", "running/1.mp4", "9.mp4: the file is missing"))
    skipped = look(folder, skip_unreadable=True)
    assert (skipped.errors, skipped.manifest.counts["running"], len(skipped.notes)) == ([], 3, 3)


def test_known_videos_are_not_opened_again_but_changed_ones_are(folder, monkeypatch):
    first = look(folder).manifest
    draw_clip(folder / "train/running/0.mp4", number=99)
    opened, examine = [], Prober._examine
    monkeypatch.setattr(Prober, "_examine", lambda self, path: opened.append(path) or examine(self, path))
    assert look(folder, first).manifest.clips != first.clips
    assert opened == [str(folder / "train/running/0.mp4")]


def test_a_leak_is_an_error(folder):
    shutil.copy(folder / "test/waving/0.mp4", folder / "pool/waving/copy.mp4")
    (folder / "train/running/0.mp4").rename(folder / "train/running/v_Run_g01_c01.mp4")
    (folder / "test/running/0.mp4").rename(folder / "test/running/v_Run_g01_c02.mp4")
    same_file, same_source = look(folder, pool="pool").errors
    assert "copy.mp4 is the same file as" in same_file and "is cut from the same video as" in same_source


def test_classes_are_matched_across_case_and_spacing_or_named(folder):
    (folder / "test/running").rename(folder / "test/Run ning")
    shutil.rmtree(folder / "test/waving")
    found = look(folder)
    assert not found.errors and {clip.label for clip in found.manifest.split("test")} == {"running", AWKWARD_NAME}
    assert "left out of the averages: waving" in found.notes[0]
    draw_clip(folder / "test/walking/0.mp4", number=50)
    assert "no training clips: walking" in look(folder).errors[0]


def test_one_folder_gets_a_seeded_split_that_keeps_copies_together(folder):
    for clip in list((folder / "pool").glob("*/*")):
        shutil.copy(clip, clip.with_stem(f"copy{clip.stem}"))
    found, again, other = (look(folder, train="pool", test=None, seed=seed) for seed in (0, 0, 1))
    assert not found.errors and found.manifest.clips == again.manifest.clips != other.manifest.clips
    assert Counter(clip.label for clip in found.manifest.split("test")) == dict.fromkeys(COUNTS, 2)


def test_validation_never_reads_the_test_set(folder):
    shutil.rmtree(folder / "test")
    found = look(folder, train="pool", validation=0.4, ratio=3)
    assert not found.errors and sorted(found.manifest.counts.values()) == [1, 2, 3]
    assert len(found.manifest.split("test")) == 6 and "dataset.test is not scored on." in found.notes


def test_the_order_of_a_list_changes_nothing(folder):
    rows = [f"{path.relative_to(folder)}\t{path.parent.name}" for path in (folder / "train").glob("*/*")]
    manifests = []
    for seed in (1, 2):
        (folder / "list.tsv").write_text("\n".join(random.Random(seed).sample(rows, len(rows))))
        manifests.append(look(folder, train="list.tsv").manifest)
    assert manifests[0] == manifests[1] and manifests[0].counts == COUNTS


def test_absent_videos_leave_the_manifest_standing_unless_the_setting_changed(folder):
    saved = look(folder).manifest
    saved.save(folder / "manifest.json")
    shutil.rmtree(folder / "train")
    found = look(folder, Manifest.load(folder / "manifest.json"))
    assert (found.errors, found.manifest.clips, set(found.absent)) == ([], saved.clips, {"train", "test", "unused"})
    assert "does not exist" in look(folder, saved, train="typo").errors[0]


class Trusting(Prober):
    def videos(self, paths):
        return {path: Facts(digest(path, 64), seconds=10) for path in paths}


@pytest.mark.data
@pytest.mark.parametrize(
    ("benchmark", "train", "test"),
    [
        ("ucf-lt", "ucf101/trainlist01.txt", "ucf101/testlist01.txt"),
        ("ucf-lt", "release/UCF-LT/balanced/train.csv", "release/UCF-LT/real/test.csv"),
        ("k100-lt", "release/K100-LT/real/train.csv", "release/K100-LT/real/test.csv"),
        ("rareact", "release/RareAct-K100-LT/real/train.csv", "release/RareAct-K100-LT/real/test.csv"),
    ],
)
def test_a_benchmark_has_its_published_counts_and_no_leak(data, tmp_path, benchmark, train, test):
    found = look(
        data / "annotations",
        prober=Trusting(tmp_path / "m"),
        benchmark=benchmark,
        train=train,
        test=test,
        root=str(tmp_path),
    )
    published = benchmarks.classes(benchmark)
    assert found.errors == []
    assert found.manifest.counts == {row.name: row.clips for row in published}
    assert found.manifest.groups == {row.name: row.group for row in published}
    assert {clip.label for clip in found.manifest.split("test")} == {row.name for row in published}
    if benchmark == "ucf-lt":
        train_groups, test_groups = (
            {c.path.split("_")[-2] for c in found.manifest.split(s)} for s in ("train", "test")
        )
        assert not train_groups & test_groups
