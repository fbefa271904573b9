import csv
import datetime
import io
import json
import os
import tempfile
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gen2balance.data import benchmarks, listing, popularity, splits
from gen2balance.data.annotations import list_files, read_list
from gen2balance.data.entries import Entry
from gen2balance.data.finder import Finder
from gen2balance.data.groups import fill, groups
from gen2balance.errors import UserError
from gen2balance.names import Span

EXPECTED = [("a b/1.mp4", "jump rope"), ("c/2.AVI", "run")]


def listed(folder, text, name="list.csv", **options):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_list(folder / name, **options)


def read(folder, text, **options):
    return [entry[:2] for entry in listed(folder, text, **options).entries if entry.part != "test"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na b/1.mp4,jump rope\nc/2.AVI,run\n",
        "\ufeffMy clips;;\r\n;;\r\nClass;Notes;File Name\r\njump rope;x, y;a b\\1.mp4\r\n\r\nrun;;./c/2.AVI\r\n;;\r\n",
        "a b/1.mp4 jump rope\nc/2.AVI run",
        "jump rope\ta b/1.mp4\nrun\tc/2.AVI\n",
        'sep=,\n"a b/1.mp4", "jump rope"\n"c/2.AVI", run\n',
        "Datei|Klasse\na b/1.mp4|jump rope\nc/2.AVI|run\n",
        "path,label,split\na b/1.mp4,jump rope,Train\nx.mp4,run,test\nc/2.AVI,run,training\n",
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
        ("path,label,split\na.mp4,run,train\nb.mp4,run,trian\n", "split column says `trian` for b.mp4"),
        ("path,label,split\na.mp4,run,train\nb.mp4,run,\n", "split column says nothing"),
        ("a.mp4,1.0\nb.mp4,NaN\n", r"no class for:\s+- b\.mp4"),
        ("a.mp4 0\nb.mp4 0 1\n", "b.mp4 the label `0 1`.*one class"),
        ("path,label\na.mp4,run\nb.mp4,hop\nc.mp4,run;hop\n", "`run;hop`.*one class"),
        ('path,label\na.mp4,"{""choices"":[""run"",""hop""]}"\n', "one class"),
        ("path,label\na.mp4,run,hop\n", "line 2: `hop` lies beyond"),
        ("path,label,label 2\na.mp4,run,\nb.mp4,run,hop\n", "line 3.*one class"),
        ("a.mp4 0\nb.mp4 1\nc.mp4 -1\n", "label -1.*c.mp4"),
        ("path,label,start\na.mp4,run,3\n", "both `start` and `end`"),
        ("path,label,start_frame,end_frame\na.mp4,run,3,90\n", "`start_frame` and `end_frame` seem to mark segments"),
        ("path,label,start,end\na.mp4,run,3,\n", "line 2: the end `` is not a time"),
        ("path,label,start,end\na.mp4,run,3,2\n", "not after its start"),
        ("path;label;start;end\na.mp4;run;1,500;2,000\n", "a decimal or a thousand"),
        ("path,label,start,end\na.mp4,run,00:00:01:12,00:00:03:00\n", "not a time"),
    ],
)
def test_an_ambiguous_list_names_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


names = st.text("abZé日 ,;|\"'()#=", min_size=1, max_size=8).map(str.strip).filter(lambda name: name.strip("# "))


@given(st.lists(st.tuples(names, names), min_size=1, max_size=6), st.sampled_from(",;\t"), st.booleans(), st.booleans())
def test_any_spreadsheet_reads_back(pairs, separator, swapped, titled):
    rows, text = [(f"{path}.mp4", " ".join(f"x{label}".split())) for path, label in pairs], io.StringIO()
    lines = [row[::-1] if swapped else row for row in [("Path", "Label"), *rows]]
    csv.writer(text, delimiter=separator).writerows([["Clips", ""], []] * titled + lines)
    with tempfile.TemporaryDirectory() as folder:
        assert read(Path(folder), text.getvalue()) == rows


def test_numbers_take_their_names_from_beside_the_list(tmp_path):
    (tmp_path / "classInd.txt").write_text("1 jump rope\r\n2 run\r\n")
    assert read(tmp_path, "a b/1.mp4 1\nc/2.AVI 2\n") == EXPECTED
    with pytest.raises(UserError, match="no name for the labels 3"):
        read(tmp_path, "a.mp4 3\n")


@pytest.mark.parametrize(
    ("columns", "cells", "span"),
    [
        ("start;end", "1,5;4", (1.5, 4)),
        ("Start Time (s);Stop Time (s)", "61;62.25", (61, 62.25)),
        ("time_start;time_end", "1:01;01:00:02.5", (61, 3602.5)),
        ("onset;offset", "00:00:01,500;2s", (1.5, 2)),
        ("startMs;endMs", "1500;4000", (1.5, 4)),
        ("begin;duration", "1.0E+01;2", (10, 12)),
        ("start;end", ";", None),
    ],
)
def test_segments_under_their_usual_names(tmp_path, columns, cells, span):
    found = listed(tmp_path, f"path;label;{columns}\na.mp4;run;{cells}\n")
    assert ([entry.span for entry in found.entries], found.notes) == ([span], [])


def test_titles_comments_and_unused_columns_are_named(tmp_path):
    columns, lines = listed(tmp_path, "My clips\npath,label,mood\n# b.mp4,hop\na.mp4,run,glad\n").notes
    assert "not used: mood" in columns and "1 (`My clips`), 3 (`# b.mp4 hop`)" in lines


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"jump rope": 0, "run": 1}'),
        ("a.json", '{"run": "1", "jump rope": "0"}'),
        ("a.json", '["jump rope", "run"]'),
        ("a.json", '{"model_type": "vit", "id2label": {"0": "jump rope", "1": "run"}}'),
        ("a.json", '[{"id": 1, "name": "run"}, {"id": 0, "name": "jump rope"}]'),
        ("a.txt", "jump rope\r\nrun\r\n\r\n"),
        ("a.txt", "My classes\n0 jump rope\n1 run\n"),
        ("a.txt", "jump rope 0\nrun 1\n"),
        ("a.csv", "run;1\njump rope;0\n"),
        ("a.csv", """id,key,instances,category\n0,jump rope,"['skip', 'hop']",leap\n1,run,['jog'],move\n"""),
    ],
)
def test_class_maps_in_the_fields_layouts(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert read(tmp_path, "a b/1.mp4,0.0\nc/2.AVI,1.0\n", names=tmp_path / name) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"classes": {"first": ["run"]}}', "Class names are read from"),
        ("a.json", "7", "Class names are read from"),
        ("a.json", "[[0], [1]]", "Class names are read from"),
        ("a.csv", "0,run,move\n1,hop,leap\n", "line 1.*not plain which cell"),
        ("a.txt", "0 run\n0 hop\n", "both `run` and `hop`"),
        ("a.txt", "1 run\n2 hop\n", "no name for the labels -1, 0 .* counts from 1 to 2"),
        ("a.txt", "run\n\nhop\n", "gap above line 3"),
    ],
)
def test_a_class_map_in_doubt_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        read(tmp_path, "a.mp4 0\nb.mp4 1\nc.mp4 -1\n", names=tmp_path / name)


def test_the_paths_tell_whether_a_list_counts_from_0(tmp_path):
    (tmp_path / "classInd.txt").write_text("1 clap\n2 hop\n3 run\n4 wave\n")
    assert read(tmp_path, "hop/a.mp4 1\nrun/b.mp4 2\n") == [("hop/a.mp4", "hop"), ("run/b.mp4", "run")]
    with pytest.raises(UserError, match="another class than the video's own folder"):
        read(tmp_path, "hop/a.mp4 4\nrun/b.mp4 1\n")


def test_a_workbook_with_a_sheet_for_each_split(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Filmed in May"])
    for part, row in (("Train", ["a.mp4", 1.0, datetime.time(0, 1, 2), 64.5]), ("Test", ["b.mp4", 2, None, None])):
        sheet = book.create_sheet(part)
        for cells in (["File", "Class", "Start", "End"], [], row):
            sheet.append(cells)
    book.save(tmp_path / "a.xlsx")
    found = read_list(tmp_path / "a.xlsx")
    assert [entry[:5] for entry in found.entries] == [
        ("a.mp4", "1", "", "train", (62, 64.5)),
        ("b.mp4", "2", "", "test", None),
    ]
    assert "the sheet Sheet lists no videos" in found.notes[0]
    with pytest.raises(UserError, match="not a readable Excel workbook"):
        listed(tmp_path, "path,label", "b.xlsx")


def test_something_something(tmp_path):
    touch(tmp_path, "videos/7.webm", "videos/77.webm")
    record = {"id": "7", "label": "lifting a cup", "template": "Lifting [something]", "placeholders": ["a cup"]}
    for name, text in (("train.json", json.dumps([record])), ("test-answers.csv", "7;Lifting something\n")):
        (entry,) = map(Finder(tmp_path), listed(tmp_path, text, name).entries)
        assert entry[:2] == ("videos/7.webm", "Lifting something")
    touch(tmp_path, "copies/7.mp4")
    with pytest.raises(UserError, match=r"`7` may be copies/7\.mp4, videos/7\.webm"):
        Finder(tmp_path)(Entry("7", "a"))


def test_epic_kitchens(tmp_path):
    touch(tmp_path, "P01/videos/P01_01.MP4")
    (tmp_path / "EPIC_100_verb_classes.csv").write_text("id,key,instances,category\n3,open,['open'],access\n")
    (tmp_path / "EPIC_100_noun_classes.csv").write_text("id,key,instances,category\n8,door,['door'],furniture\n")
    text = (
        "narration_id,participant_id,video_id,narration_timestamp,start_timestamp,stop_timestamp,start_frame,"
        "stop_frame,narration,verb,verb_class,noun,noun_class\n"
        "P01_01_0,P01,P01_01,00:00:01.089,00:00:00.14,00:00:03.37,8,202,unlock gate,unlock,3,gate,8\n"
    )
    for column, name in ((None, "open"), ("noun_class", "door")):
        (entry,) = map(Finder(tmp_path), listed(tmp_path, text, label_column=column).entries)
        assert (entry.path, entry.label, entry.span) == ("P01/videos/P01_01.MP4", name, (0.14, 3.37))


def test_names_give_sources_only_where_they_are_a_data_sets(tmp_path):
    names = ["camera_left_240101_120000", "camera_left_000101_120000", "AAAAAAAAAA1_000040_000050"]
    names += ["A_Film_brush_hair_u_nm_np1_le_goo_0", "A_Film_brush_hair_h_cm_np2_fr_med_12"]
    text = "".join(f"{name}.avi,brush hair\n" for name in names) + "A_Film_run_f_cm_np1_ba_bad_3.avi,run\n"
    assert [entry.source for entry in listed(tmp_path, text).entries] == ["", "", "AAAAAAAAAA1", *["hmdb51:a_film"] * 3]


def test_the_listed_cut_of_a_kinetics_video_is_taken(tmp_path):
    touch(tmp_path, "v/AAAAAAAAAA1_000000_000010.mp4", "v/AAAAAAAAAA1_000040_000050.mp4", "v/AAAAAAAAAA2.mkv")
    text = "label,youtube_id,time_start,time_end\na,AAAAAAAAAA1,40,50\na,AAAAAAAAAA1,20,30\na,AAAAAAAAAA2,40,50\n"
    assert [(e.path, e.span) for e in map(Finder(tmp_path), listed(tmp_path, text).entries)] == [
        ("v/AAAAAAAAAA1_000040_000050.mp4", None),
        ("AAAAAAAAAA1.mp4", Span(20, 30)),
        ("v/AAAAAAAAAA2.mkv", Span(40, 50)),
    ]


def test_a_name_is_found_however_its_accents_are_composed(tmp_path):
    touch(tmp_path, "cafe\u0301/\u00e9t\u00e9.mp4")
    assert Finder(tmp_path)(Entry("caf\u00e9/e\u0301te\u0301.mp4", "a")).path == "cafe\u0301/\u00e9t\u00e9.mp4"


def test_split_folders_and_folders_of_frames(tmp_path):
    touch(tmp_path, "Train/run/1.h264", "Train/run/thumbs/1.jpg", "Train/run/thumbs/2.jpg", "val/run/1.dav")
    touch(tmp_path, "test/run/v/img_1.jpg", "test/run/v/img_2.jpg", "test/hop/1.xyz", "spare/run/1.mp4")
    found = listing.list_folder(tmp_path)
    assert {(entry.path, entry.label, entry.part) for entry in found.entries} == {
        ("Train/run/1.h264", "run", "train"),
        ("val/run/1.dav", "run", "validation"),
        ("test/run/v", "run", "test"),
        ("test/hop/1.xyz", "hop", "test"),
    }
    frames, spare, thumbnails = found.notes
    assert "test/run/v" in frames and "spare/run/1.mp4" in spare and "Train/run/thumbs" in thumbnails
    assert [entry.label for entry in listing.list_folder(tmp_path / "Train").entries] == ["run"]


def test_train_may_be_a_class(tmp_path):
    touch(tmp_path, "train/1.mp4", "bus/day 1/1.mp4")
    found = listing.list_folder(tmp_path)
    assert [entry.label for entry in found.entries] == ["bus", "train"]
    assert "inner folders are merged into the class above them: bus/day 1" in found.notes[0]


def test_a_folder_that_cannot_be_listed_or_a_dangling_link_stops_the_run(tmp_path, monkeypatch):
    touch(tmp_path, "run/1.mp4", "hop/1.mp4")
    (tmp_path / "wave").symlink_to("/unmounted/wave")
    scandir = os.scandir

    def refusing(path):  # The superuser may list any folder.
        if str(path).endswith("hop"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    with pytest.raises(UserError, match=r"(?s)wave is a link to /unmounted/wave.*hop cannot be listed: Permission"):
        listing.list_folder(tmp_path)


def test_folders_skip_stray_files(tmp_path):
    for name in ("run/1.MOV", "run/day 2/2.webm", "run/.DS_Store", "run/._1.MOV", "run/notes.txt", ".git/x.mp4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert [entry[:2] for entry in listing.list_folder(tmp_path).entries] == [
        ("run/1.MOV", "run"),
        ("run/day 2/2.webm", "run"),
    ]
    assert "do not end like a video are not used: run/notes.txt." in listing.list_folder(tmp_path).notes[1]
    (tmp_path / "Run").mkdir()
    (tmp_path / "Run" / "3.mp4").touch()
    with pytest.raises(UserError, match="differ only by case"):
        listing.list_folder(tmp_path)


def test_public_clips_are_found_as_downloaded_and_others_are_never_substituted(tmp_path):
    files = ["UCF-101/HandstandPushups/v_HandStandPushups_g01_c01.avi", "k/x/AAAAAAAAAA1_000010_000020.mp4", "b/1.mp4"]
    for name in files:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    text = "UCF/videos_mp4/v_HandstandPushups_g01_c01.mp4 a\nKinetics-400/videos_val/AAAAAAAAAA1.mp4 b\na/1.mp4 c\n"
    (tmp_path / "list.csv").write_text(text)
    found = map(Finder(tmp_path), read_list(tmp_path / "list.csv").entries)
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
    entries = [Entry(f"{n}.mp4", label, f"s{source}") for n, (label, source) in enumerate(clips)]
    train, held = splits.hold_out(entries, 0.3, 0)
    assert not {e.source for e in train} & {e.source for e in held}
    assert {e.label for e in train} == {e.label for e in entries} and sorted(train + held) == sorted(entries)
    assert sorted(splits.hold_out(rng.sample(entries, len(entries)), 0.3, 0)[1]) == sorted(held)


def test_a_large_source_is_not_held_out_where_small_ones_will_do():
    entries = [Entry(f"{n}.mp4", "a", "large" if n < 12 else f"s{n}") for n in range(20)]
    assert {len(splits.hold_out(entries, 0.2, seed)[1]) for seed in range(20)} == {4}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9)), min_size=1, max_size=40), st.integers(2, 5))
def test_every_fold_leaves_every_class_a_clip_to_train_on(clips, folds):
    entries = [Entry(f"{n}.mp4", label, f"s{source}") for n, (label, source) in enumerate(clips)]
    dealt = splits.deal(entries, folds, 0, {})
    for fold in range(1, folds + 1):
        assert {e.label for e in entries if dealt.get(e.source) != fold} == {e.label for e in entries}
    assert splits.deal(entries[::-1], folds, 0, {}) == dealt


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
        assert Counter(e.label for e in read_list(file).entries) == {row.name: row.clips for row in published}
        assert json.loads(file.with_name("train_freq.json").read_text()) == [row.clips for row in published]
        assert len(read_list(file.with_name("test.csv")).entries) == tests
    mapping = json.loads((folder / "misc" / "lt_mapping.json").read_text())
    assert {k.lower(): v.replace("fewshot", "few") for k, v in mapping.items()} == {
        r.name.lower(): r.group for r in published
    }
    common = [row for row in published if row.group != "rareact"]
    assert groups({row.name: row.clips for row in common}) == {row.name: row.group for row in common}


@pytest.mark.data
def test_official_lists(data):
    folder = data / "annotations"
    train, test = (read_list(folder / "ucf101" / f"{s}list01.txt").entries for s in ("train", "test"))
    assert (len(train), len(test)) == (9537, 3783)
    assert all(entry.path.startswith(f"{entry.label}/") for entry in train + test)
    for split, count in (("train", 70), ("test", 30)):
        files = list_files(folder / "hmdb51" / "*_test_split1.txt")
        entries = [entry for file in files for entry in read_list(file).entries if entry.part == split]
        assert all(entry.source.startswith("hmdb51:") for entry in entries)
        assert Counter(entry.label for entry in entries) == dict.fromkeys(("climb", "golf", "punch"), count)
    kinetics = read_list(folder / "kinetics400" / "kinetics-400_val.csv").entries
    assert (len(kinetics), len({entry.label for entry in kinetics})) == (19906, 400)
    assert kinetics[0][:5] == ("0wR5jVB-WPk.mp4", "abseiling", "0wR5jVB-WPk", "validation", (417, 427))
