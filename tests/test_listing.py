import csv
import io
import json
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gen2balance.data import benchmarks, listing, popularity, splits
from gen2balance.data.groups import fill, groups
from gen2balance.errors import UserError

EXPECTED = [("a b/1.mp4", "jump rope"), ("c/2.AVI", "run")]


def read(folder, text, split="train", name="list.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return [entry[:2] for entry in listing.read_list(folder / name, split)]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na b/1.mp4,jump rope\nc/2.AVI,run\n",
        "\ufeffMy clips;;\r\n;;\r\nClass;Notes;File Name\r\njump rope;x, y;a b\\1.mp4\r\n\r\nrun;;./c/2.AVI\r\n;;\r\n",
        "a b/1.mp4 jump rope\nc/2.AVI run",
        "jump rope\ta b/1.mp4\nrun\tc/2.AVI\n",
        'sep=,\n"a b/1.mp4", "jump rope"\n"c/2.AVI", run\n',
        "Datei|Klasse\na b/1.mp4|jump rope\nc/2.AVI|run\n",
        "path,label,split\na b/1.mp4,jump rope,Train\nx.mp4,run,test\nc/2.AVI,run,train\n",
    ],
)
def test_lists_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.mp4,\n", "line 2: the class is empty"),
        ("a.mp4,300,run\n", "head them `path` and `label`"),
        ("a.mp4 run\nb.mp4\n", "gives no class"),
        ("", "lists no videos"),
        ("path,label\na.mp4,run\n".encode("utf-16"), "not UTF-8"),
        ("path,label,split\na.mp4,run,one\nb.mp4,run,two\n", "split column"),
    ],
)
def test_an_ambiguous_list_names_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


names = st.text("abZé日 ,;|\"'()#=", min_size=1, max_size=8).map(str.strip).filter(lambda name: name.strip("# "))


@given(st.lists(st.tuples(names, names), min_size=1, max_size=6), st.sampled_from(",;\t"), st.booleans(), st.booleans())
def test_any_spreadsheet_reads_back(pairs, separator, swapped, titled):
    rows, text = [(f"{path}.mp4", label) for path, label in pairs], io.StringIO()
    lines = [row[::-1] if swapped else row for row in [("Path", "Label"), *rows]]
    csv.writer(text, delimiter=separator).writerows([["Clips", ""], []] * titled + lines)
    with tempfile.TemporaryDirectory() as folder:
        assert read(Path(folder), text.getvalue()) == rows


def test_numbers_take_their_names_from_beside_the_list(tmp_path):
    (tmp_path / "classInd.txt").write_text("1 jump rope\r\n2 run\r\n")
    assert read(tmp_path, "a b/1.mp4 1\nc/2.AVI 2\n") == EXPECTED
    with pytest.raises(UserError, match="no name for the labels 3"):
        read(tmp_path, "a.mp4 3\n")


def test_folders_skip_stray_files(tmp_path):
    for name in ("run/1.MOV", "run/day 2/2.webm", "run/.DS_Store", "run/._1.MOV", "run/notes.txt", ".git/x.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [entry[:2] for entry in listing.read_folder(tmp_path)] == [("run/1.MOV", "run"), ("run/day 2/2.webm", "run")]
    (tmp_path / "Run").mkdir()
    (tmp_path / "Run" / "3.mp4").touch()
    with pytest.raises(UserError, match="differ only by case"):
        listing.read_folder(tmp_path)


def test_public_clips_are_found_as_downloaded_and_others_are_never_substituted(tmp_path):
    files = ["UCF-101/HandstandPushups/v_HandStandPushups_g01_c01.avi", "k/x/AAAAAAAAAA1_000010_000020.mp4", "b/1.mp4"]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    text = "UCF/videos_mp4/v_HandstandPushups_g01_c01.mp4 a\nKinetics-400/videos_val/AAAAAAAAAA1.mp4 b\na/1.mp4 c\n"
    (tmp_path / "list.csv").write_text(text)
    found = map(listing.Finder(tmp_path), listing.read_list(tmp_path / "list.csv", "train"))
    assert [entry.path for entry in found] == [*files[:2], "a/1.mp4"]


def test_worked_groups():
    assert groups(dict(zip("abcde", (50, 30, 20, 19, 5), strict=True))) == dict(
        zip("abcde", ("head", "head", "tail", "few", "few"), strict=True)
    )


@given(st.dictionaries(st.text(max_size=3), st.integers(1, 500), min_size=1), st.none() | st.integers(0, 600))
def test_the_fill_reaches_b_and_cuts_nothing(counts, target):
    level = max(counts.values()) if target is None else target
    assert {name: counts[name] + n for name, n in fill(counts, target).items()} == {
        k: max(n, level) for k, n in counts.items()
    }


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=1, max_size=40), st.randoms())
def test_a_held_out_split_keeps_sources_together_and_ignores_order(clips, rng):
    entries = [listing.Entry(f"{n}.mp4", label, f"s{source}") for n, (label, source) in enumerate(clips)]
    train, held = splits.hold_out(entries, 0.3, 0)
    assert not {e.source for e in train} & {e.source for e in held}
    assert {e.label for e in train} == {e.label for e in entries} and sorted(train + held) == sorted(entries)
    assert sorted(splits.hold_out(rng.sample(entries, len(entries)), 0.3, 0)[1]) == sorted(held)


def test_a_long_tail_has_its_ratio():
    assert sorted(splits.long_tail(dict.fromkeys("abc", 100), 100, 0).values()) == [1, 10, 100]


def test_popularity_from_captions_or_counts(tmp_path):
    assert splits.reorder((100, 10, 5), {"a": 3, "b": 50, "c": 7}, dict.fromkeys("abc", 100)) == {
        "b": 100,
        "c": 10,
        "a": 5,
    }
    classes = ["skiing (not slalom)", "HighJump", "ski"]
    (tmp_path / "captions").write_text("A man Skiing, skiing\nthe high jump final\nskiing again\n")
    assert popularity.hits(tmp_path / "captions", classes) == {"skiing (not slalom)": 2, "HighJump": 1}
    (tmp_path / "captions").write_text("id,name\n31,ski\n32,a ski lift\n33,ski and high jump\n")
    assert popularity.hits(tmp_path / "captions", classes) == {"ski": 3, "HighJump": 1}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("class;count\nhighjump;1.200\nski;7\n", ""),
        ("Mentions\n\nrank,class,count\n1,high jump,1.2E+03\n2,yoga,9\n3,Ski,7.0\n", ""),
        ("1\u202f200\tHighJump\n7\tski\n", ""),
        ("high jump 1200\nski 7\n", ""),
        ("class,count\nHighJump,1,200\nski,7\n", "line 2: expected a class and a count"),
        ("HighJump,n/a\nski,7\n", "line 1: the count `n/a`"),
        ("HighJump,12.000\nski,7\n", "line 1: the count `12.000`"),
        ("HihgJump,1200\nski,7\n", "no count for HighJump"),
    ],
)
def test_a_table_of_counts_is_read_rightly_or_refused(tmp_path, text, fault):
    (file := tmp_path / "counts").write_text(text)
    if fault:
        with pytest.raises(UserError, match=fault):
            popularity.hits(file, ["HighJump", "ski"])
    else:
        assert popularity.hits(file, ["HighJump", "ski"]) == {"HighJump": 1200, "ski": 7}


@pytest.mark.data
@pytest.mark.parametrize(
    ("benchmark", "folder", "tests"),
    [("k100-lt", "K100-LT", 4952), ("ucf-lt", "UCF-LT", 3783), ("rareact", "RareAct-K100-LT", 5605)],
)
def test_the_authors_splits_give_the_published_counts_and_groups(data, benchmark, folder, tests):
    folder, published = data / "annotations" / "release" / folder, benchmarks.classes(benchmark)
    for file in folder.glob("*/train.csv"):
        assert Counter(e.label for e in listing.read_list(file, "train")) == {row.name: row.clips for row in published}
        assert json.loads(file.with_name("train_freq.json").read_text()) == [row.clips for row in published]
        assert len(listing.read_list(file.with_name("test.csv"), "test")) == tests
    mapping = json.loads((folder / "misc" / "lt_mapping.json").read_text())
    assert {k.lower(): v.replace("fewshot", "few") for k, v in mapping.items()} == {
        r.name.lower(): r.group for r in published
    }
    common = [row for row in published if row.group != "rareact"]
    assert groups({row.name: row.clips for row in common}) == {row.name: row.group for row in common}


@pytest.mark.data
def test_official_lists(data):
    folder = data / "annotations"
    train, test = (listing.read_list(folder / "ucf101" / f"{s}list01.txt", s) for s in ("train", "test"))
    assert (len(train), len(test)) == (9537, 3783)
    assert all(entry.path.startswith(f"{entry.label}/") for entry in train + test)
    for split, count in (("train", 70), ("test", 30)):
        entries = [
            e
            for file in listing.list_files(folder / "hmdb51" / "*_test_split1.txt")
            for e in listing.read_list(file, split)
        ]
        assert Counter(entry.label for entry in entries) == dict.fromkeys(("climb", "golf", "punch"), count)
    kinetics = listing.read_list(folder / "kinetics400" / "kinetics-400_val.csv", "test")
    assert (len(kinetics), len({entry.label for entry in kinetics})) == (19906, 400)
    assert ("034KeIezQZ8.mp4", "hurling (sport)", "034KeIezQZ8") in kinetics
