import io
import json
import tarfile
from collections import Counter

import pytest
from support import Lab

from gen2balance.clipdir import clip_dirs
from gen2balance.commands import plan as plan_command
from gen2balance.data import benchmarks
from gen2balance.errors import UserError
from gen2balance.planning import budget
from gen2balance.workspace import create
from gen2balance.workspace.folder import Workspace


def tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def workspace(folder, preset="k100-lt"):
    create.create(folder, preset)
    return Lab(folder)


def estimate(space, targets=(), hours=None):
    return plan_command.estimate(Workspace(space.root), targets, hours).as_dict()


def first(space, name, count):
    experiments = space.experiments()
    line = experiments.selector.fill(experiments.settings)[name].source
    return [line.clip_dir.path(clip).read_bytes() if clip in line.made else clip for clip in line.first(count)]


@pytest.mark.parametrize(
    ("preset", "target", "clips", "hours"),
    [
        ("k100-lt", 330, 22_473, 2458),
        ("k100-lt", 990, 84_561, 9248),
        ("ucf-lt", 121, 9195, 1006),
        ("rareact", 330, 29_623, 3240),
    ],
)
def test_a_benchmark_is_planned_with_no_videos(tmp_path, preset, target, clips, hours):
    space = workspace(tmp_path, preset)
    space.set({"B": target})
    plan = space.json("gen2balance plan --json")
    rendering = round(plan["gpu_hours"] - plan["loading_hours"])
    assert (plan["B"], plan["clips_needed"], plan["clips_missing"], rendering) == (
        target,
        clips,
        clips,
        hours,
    )
    fast = plan["presets"]["fast"]
    assert plan["cache_gb"] < 100 and fast["gpu_hours"] - fast["loading_hours"] < hours / 30
    assert list(plan["presets"]) == ["paper", "fast", "turbo"] and plan["presets"]["turbo"]["gpu_hours"] < hours / 130
    assert plan["gemini_dollars"] > 0
    hours = plan["gpu_hours"]
    within = space.json(f"gen2balance plan --hours {hours + 0.1} --json")
    assert within["B"] == target and budget.largest_fill(space.experiments(), hours - 0.1) == target - 1
    space.set({"B": 990})
    assert space.json("gen2balance plan --json")["gpu_hours"] < space.experiments().settings.max_gpu_hours


def test_a_plan_is_for_its_own_target_and_hours(tmp_path):
    space = workspace(tmp_path)
    counts = space.experiments().workspace.manifest.counts
    found = estimate(space, hours=100)
    assert (found["B"], found["clips_needed"]) == (35, sum(max(0, 35 - n) for n in counts.values()))
    study = estimate(space, ["results/table6.csv"], hours=100)
    space.set({"B": study["B"] + 1})
    assert study["gpu_hours"] <= 100 < estimate(space, ["table6"])["gpu_hours"]
    with pytest.raises(UserError, match="No B fits results/scaling"):
        estimate(space, ["scaling"], hours=100)
    space.set({"B": 330})
    targets = (
        "results/table5/a/metrics.json",
        "results/table5/g/metrics.json",
        "./results/table5/g/",
        "clips",
        "scores",
    )
    assert [estimate(space, [target])["clips_needed"] for target in targets] == [0, *[22_473] * 4]


def test_archives_that_share_names_import_in_any_order_and_stay_inside_the_store(tmp_path):
    space, release = workspace(tmp_path / "w"), tmp_path / "release"
    (release / "ucf clips").mkdir(parents=True)
    (release / "ucf clips" / "99_0.mp4").write_bytes(b"ucf")
    members = {f"99_{n}.mp4": f"k{n}".encode() for n in (10, 2, 0)} | {
        "../../99_3.mp4": b"k3",
        f"{tmp_path}/escape.txt": b"x",
    }
    tar(release / "K100LT_generated.tar", members)
    with tarfile.open(release / "K100LT_generated.tar", "a") as archive:
        link = tarfile.TarInfo("99_4.mp4")
        link.type, link.linkname = tarfile.SYMTYPE, str(space.root / "params.yaml")
        archive.addfile(link)
    assert "5 new clips" in (output := space.run(f"gen2balance import {release}")) and "No split file" in output
    name = benchmarks.classes("k100-lt")[99].name
    assert first(space, name, 5) == [b"k0", b"k2", b"k3", b"k10", "000000"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["release", "w"]

    (tmp_path / "train.csv").write_text("Kinetics-400/K100_generated_videos/99_10.mp4 99\n")
    tar(tmp_path / "prompts.tar", {"K100-LT/prompts.json": b'{"99_10": "ten"}', "UCF-LT/99.json": b'["zero"]'})
    space.run(f"gen2balance import {tmp_path}/train.csv {tmp_path}/prompts.tar")
    assert "5 clips already here" in space.run(f"gen2balance import {release}")
    assert first(space, name, 5) == [b"k10", b"k0", b"k2", b"k3", "000000"]
    prompts = {
        c: r[-1]["prompt"]
        for clip_dir in clip_dirs(space.experiments().workspace.store)
        for c, r in clip_dir.records().items()
    }
    assert (prompts["k100-99_10"], prompts["ucf-99_0"], prompts["k100-99_0"]) == ("ten", "zero", None)
    assert space.json("gen2balance plan --json")["clips_missing"] == 22_473 - 4
    space.run("gen2balance verify")


def test_a_cut_off_archive_keeps_its_whole_clips_and_blocks_generation_until_repeated(tmp_path):
    space, path = workspace(tmp_path / "w"), tmp_path / "K100LT_generated.tar"
    whole = tar(path, {f"99_{n}.mp4": bytes([n]) * 4000 for n in range(3)}).read_bytes()
    path.write_bytes(whole[:12_000])
    assert "is damaged" in space.fails(f"gen2balance import {path}") and len(space.clips()) == 2
    assert "did not finish" in space.fails("snakemake clips")
    path.write_bytes(whole)
    space.run(f"gen2balance import {path} && gen2balance verify")
    assert "did not finish" not in space.fails("snakemake clips") and len(space.clips()) == 3


@pytest.mark.data
def test_the_whole_release_gives_exactly_its_split(tmp_path, data):
    """benchmarks/release.py takes the same placeholders through a remote."""
    from release import listed_at_330, write_release

    space = workspace(tmp_path / "w")
    lists = data / "annotations/release/K100-LT/balanced_330"
    space.set({f"dataset.{split}": str(lists / f"{split}.csv") for split in ("train", "test")})
    assert "None of the" in space.run("gen2balance check", status=2)
    assert space.json("gen2balance plan --json")["clips_missing"] == 22_473
    space.set({"dataset.train": None, "dataset.test": None})
    write_release(tmp_path / "release")
    space.run(f"gen2balance import {tmp_path}/release {data}/annotations/release")
    listed = listed_at_330(data / "annotations/release")
    assert (
        len(listed) == 22_473
        and {clip for selection in space.experiments().listed_clips() for clip in selection.ids} == listed
    )
    held = json.loads((space.root / "data/ledger.json").read_text())["clips"]
    assert (sum(held.values()), Counter(name.partition(".")[0] for name in held)) == (
        140_000,
        {"k100-lt": 122, "ucf-lt": 101},
    )
    for settings in (
        {"B": 331},
        {"B": 990},
        {"B": 330, "dataset.benchmark": "rareact"},
        {"B": 121, "dataset": {"name": "ucf-lt", "benchmark": "ucf-lt"}},
    ):
        space.set(settings)
        assert "Nothing to be done" in space.run("snakemake clips")
    space.run("rm -rf .git data")
