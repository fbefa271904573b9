"""Snakemake, run as a user runs it."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import mocks
import pytest
from support import AWKWARD_NAME, COUNTS, draw_clip, wait_for

from gen2balance.features.layout import make_room
from gen2balance.names import slug
from gen2balance.store import Store
from gen2balance.training import checkpoint
from gen2balance.workspace import create

SLOW = {"generator": {"width": 320, "height": 240, "frames": 30}, "B": 14}


def stages(space, table, row):
    """The records of a row's checkpoints, first stage first."""
    return checkpoint.lineage(Store(space.store), space.stages(table, row)[-1].key)


@pytest.mark.slow
def test_the_papers_chain_from_gemini_through_wan_to_videomae(lab, server, wan):
    generator = {"backend": "diffusers", "model": str(wan), "width": 32, "height": 32, "frames": 5, "steps": 3}
    space = lab(B=2, generator=generator, prompts={"writer": "gemini", "base_url": server.url, "send_videos": True})
    assert space.jobs("results/table5.csv")["train"] == 7
    output = space.run("snakemake results/table5.csv")
    table = space.table("table5")
    assert list(table) == list("abcdefg") and "Plan: 1 clips to make" in output and "| g " in output
    assert list(table["g"])[:5] == ["row", "few", "tail", "head", "avg"] and float(table["a"]["avg"]) == 100
    (record,) = json.loads(next(space.root.glob("data/synthetic/*/*/records-*.json")).read_text())
    assert (record["class"], record["writer_model"], record["settings"]["steps"]) == (AWKWARD_NAME, mocks.MODEL, 3)
    assert record["seed"] and record["revision"] and record["prompt"].startswith("w")
    rows = {row: stages(space, "table5", row) for row in table}
    assert rows["d"][0] == rows["c"][0] and rows["g"][0] == rows["e"][0] and len(space.checkpoints()) == 7
    for row in "efg":
        for stage in rows[row]:
            assert (stage["stage"]["loss"], stage["stage"]["prior"]) == ("balanced_softmax", "real")
            assert dict(zip(stage["classes"], stage["counts"], strict=True)) == COUNTS
    for row in "dg":
        assert [stage["clips"] for stage in rows[row]] == [{"real": 8, "generated": 1}, {"real": 8, "generated": 0}]
    assert [len(rows[row][0]["curve"]) for row in "ef"] == [12, 16]
    assert "'=<b>" in (space.root / "results/per_class/table5/g.csv").read_text()
    space.set({"B": 3})
    assert "measured here on 1 clips" in space.json("gen2balance plan --json")["speed"]

    space.set({"B": 2})
    assert "Nothing to be done" in space.run("snakemake results/table5.csv")
    before = {path: path.stat().st_mtime_ns for path in space.root.glob("results/table5/*/metrics.json")}
    (lost := space.root / "results/table5/d/metrics.json").unlink()
    assert space.jobs("results/table5.csv") == {"row": 1, "table": 1} and space.jobs(
        str(lost.relative_to(space.root))
    ) == {"row": 1}
    space.run("snakemake results/table5.csv")
    assert [path for path, time in before.items() if path.stat().st_mtime_ns != time] == [lost]
    assert space.table("table5") == table


def test_nothing_is_made_twice_and_no_table_stays_stale(lab):
    space = lab()
    space.run("snakemake")
    made, trained, table = space.made(), space.checkpoints(), space.table()
    assert len(space.clips()) == 5

    space.commit()
    moved = space.videos.rename(space.videos.with_name("moved"))
    (moved / "train/running/0.mp4").rename(moved / "train/running/renamed.MP4")
    space.set({"dataset.train": str(moved / "train"), "dataset.test": str(moved / "test")})
    space.set({"prompts.model": "another", "generator.seed": 3, "max_gpu_hours": 5})
    space.run("echo >> Snakefile; touch results/quick/*/* data/*")
    assert "Nothing to be done" in space.run("snakemake")

    for command in (
        "snakemake -F",
        "snakemake --delete-all-output && snakemake",
        "git clean -xfd && rm -r results/quick* && snakemake",
    ):
        space.run(command)
        assert space.table() == table and space.checkpoints() == trained
        space.assert_kept(made)
    assert {path.read_bytes() for path in space.root.glob("data/synthetic/*/*/*.mp4")} == set(space.clips().values())
    assert "Invalid config" in space.run("snakemake --config B=9", status=None) and space.table() == table

    retrained = {"train": 1, "evaluate": 1, "row": 1, "table": 1, "all": 1}
    space.set({"train.lr": 0.2})
    assert space.jobs() == retrained
    space.set({"train.lr": 0.3})
    extra = draw_clip(moved / "train/waving/new.mp4", "waving", 50)
    assert space.jobs() == retrained | {"cache": 1}
    extra.rename(extra := moved / "train/running/new.mp4")
    assert space.jobs() == retrained | {"cache": 1}
    extra.unlink()
    (moved / "test/waving/0.mp4").rename(moved / "test/running/relabelled.mp4")
    assert space.jobs() == {"evaluate": 1, "row": 1, "table": 1, "all": 1}
    space.run("snakemake")
    assert float(space.table()["filled"]["avg"]) < float(table["filled"]["avg"])
    space.assert_kept(made)


def test_b_appends_and_a_new_recipe_or_profile_leaves_the_old_clips(lab):
    space = lab(B=3)
    space.run("snakemake profiles")
    assert len(list(space.root.glob("data/profiles/*/*.yaml"))) == 2 and not space.clips()
    space.run("snakemake clips")
    made = space.made()
    for target, new in ((9, 16), (5, 0)):
        space.set({"B": target})
        space.run("snakemake clips")
        made = space.assert_kept(made, new)
    assert space.json("gen2balance plan --json")["clips_needed"] == 7

    (profile,) = space.root.glob("data/profiles/*/waving.yaml")
    profile.write_text(profile.read_text().replace("the whole movement", "a raised hand"))
    space.run("snakemake clips")
    made, new = space.assert_kept(made, 3), space.made().keys() - made.keys()
    assert all("/waving." in name for name in new) and any(b"a raised hand" in made[name] for name in new)
    profile.unlink()
    assert not space.jobs("clips")

    space.set({"generator.frames": 13})
    assert space.jobs("clips") == {"generate": 2, "clips": 1}
    space.run("snakemake clips")
    space.assert_kept(made, 7)


def test_kills_and_rival_runs_make_each_clip_once(lab):
    space = lab(**SLOW)
    with space.background("snakemake clips"):
        wait_for(lambda: len(space.clips()) >= 3)
    early = space.clips()
    assert len(early) < 34
    with space.background("exec snakemake clips") as driver:
        wait_for(lambda: len(space.clips()) > len(early))
        driver.kill()  # Its jobs live on.
        with space.background("snakemake clips") as rival:
            space.run("snakemake clips")
            assert rival.wait() == 0
    assert len(space.clips()) == 34 and early.items() <= space.clips().items() <= {
        (k, v[0]) for k, v in space.made().items()
    }
    space.run("gen2balance verify")


def test_queued_jobs_keep_their_recipe_and_a_killed_training_goes_on(lab):
    space = lab(train__epochs=60)
    with space.background("snakemake"):
        wait_for(lambda: list(space.root.glob(".snakemake/gen2balance/*/table/*.json")))
        settings = (space.root / "params.yaml").read_text()
        (space.root / "params.yaml").write_text("B: [broken")
        wait_for(lambda: list(space.store.glob("cache/tokens/*/*.pack")) and len(space.clips()) == 5)
        (space.root / "params.yaml").write_text(settings)
        wait_for(
            lambda: (
                len(list(space.root.glob(".snakemake/gen2balance/*/cache/*[!n]"))) == 2
                and list(space.store.glob("claims/*"))
            )
        )
    assert not space.checkpoints()
    made = space.made()
    with space.background("snakemake") as rival:
        space.run("snakemake")
        assert rival.wait() == 0
    assert len(space.checkpoints()) == 1 and float(space.table()["filled"]["avg"]) == 100
    space.assert_kept(made)


@pytest.mark.slow
def test_a_failed_run_says_why_and_leaves_no_old_figure(lab):
    space = lab(B=0)
    space.run("snakemake")
    assert not space.clips()
    table = space.table()

    space.set({"train.lr": 1e30})
    assert "why jobs failed:\n  - The loss stopped being finite" in space.fails("snakemake")
    assert any("stopped being finite" in log.read_text() for log in space.root.glob("logs/*/train/*.log"))
    assert (
        not (space.root / "results/quick.csv").exists()
        and not (space.root / "results/quick/filled/metrics.json").exists()
    )
    space.set({"train.lr": 0.3})
    space.run("snakemake")
    assert space.table() == table

    space.set({"rows.quick.filled.method": "nonsense"})
    assert "asks for the method `nonsense`" in space.fails("snakemake")

    space.set({"rows.quick.filled.method": "real-prior", "evaluation.spatial_views": 2})
    (model,) = space.store.glob("checkpoints/models/*")
    os.chmod(model, 0o644)
    model.write_bytes(model.read_bytes()[:-4] + b"oops")
    assert "gen2balance verify --repair" in space.fails("snakemake")
    assert "is damaged" in space.run("gen2balance verify", status=2)
    space.run("gen2balance verify --repair && snakemake && gen2balance verify")


def test_a_damaged_clip_is_named_and_replaced_only_when_given_up(lab):
    space = lab(train__mode="exact")
    space.run("snakemake clips")
    clips, path = space.clips(), next(space.store.glob("synthetic/*/waving/000001.mp4"))
    path.chmod(0o644)
    path.write_bytes(b"rot")
    assert "000001.mp4: not a readable video" in (output := space.fails("snakemake")) and "gen2balance verify" in output
    assert "000001.mp4 is damaged" in space.run("gen2balance verify", status=2)
    space.run("gen2balance verify --repair")
    assert "dvc pull" in space.fails("snakemake clips")
    space.run("gen2balance verify --forget && snakemake clips && gen2balance verify")
    assert sorted(Path(name).stem for name in space.clips().keys() ^ clips.keys()) == ["000001", "000002"]


def test_guards_stop_a_run_before_it_spends(lab, wan):
    space = lab(
        generator={"backend": "diffusers", "model": str(wan), "width": 832, "height": 480, "frames": 65},
        max_gpu_hours=0.5,
    )
    assert (
        "5 clips to make: 0.7 GPU hours" in (output := space.fails("snakemake clips"))
        and "over max_gpu_hours" in output
    )
    space.set({"generator": {"backend": "pool", "pool": str(space.videos / "pool")}, "B": 7, "cache.disk_gb": 1e-6})
    assert "cache.disk_gb" in space.fails("snakemake")
    notes = json.loads(space.run("gen2balance check --json", status=2))["notes"]
    assert f"The pool has too few clips to fill these, which get what it has: {AWKWARD_NAME}." in notes
    assert not space.clips() and not space.checkpoints() and not space.made()


def test_the_papers_settings_with_nothing_supplied_say_what_is_missing(tmp_path):
    create.create(tmp_path, "k100-lt")
    done = subprocess.run(
        ["snakemake", "results/table5.csv"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert all(
        advice in done.stderr for advice in ("set dataset.root", "GEMINI_API_KEY", "needs a GPU", "22,473 clips")
    )


def test_each_local_gpu_gets_one_job_at_a_time(lab, pretend_gpu):
    space = lab(B=8, device="cpu")
    space.run("snakemake clips --cores 16 --set-threads generate=1")
    times = [[r["time"] for r in json.loads(path.read_text())] for path in space.store.glob("synthetic/*/*/records-*")]
    spans = sorted((min(made), max(made)) for made in times)
    assert len(spans) == 3 and spans[0][1] < spans[1][0] and spans[1][1] < spans[2][0]


def test_two_gpus_go_to_two_jobs(tmp_path):
    from gen2balance.pipeline import gpus

    with gpus.reserved(["0", "1"], Store(tmp_path)) as first, gpus.reserved(["0", "1"], Store(tmp_path)) as second:
        assert (first, second) == ("0", "1")


def test_b_below_every_class_trains_on_real_clips_alone(lab):
    space = lab(B=1)
    assert "not read" in space.fails("snakemake --config seeds=3")
    space.run("snakemake --config B=990", status=None)
    space.run("snakemake all scores results/report.html")
    assert not space.made() and float(space.table()["filled"]["avg"]) > 50
    assert "0 added" in (space.root / "results/report.html").read_text()


def test_check(lab):
    space = lab()
    found = space.json("gen2balance check --json")
    assert found["problems"] == [] and found["classes"]["waving"] == {"train": 2, "test": 4, "group": "few"}
    (space.videos / "train/waving/0.mp4").write_text("broken")
    assert "waving/0.mp4" in json.loads(space.run("gen2balance check --json", status=2))["problems"][0]
    assert "waving/0.mp4" in space.fails("snakemake") and not space.clips()


@pytest.mark.parametrize("excess", ["rows", "bytes", "classes", "file", "pixels"])
def test_input_over_a_limit_is_refused_in_little_memory(lab, excess):
    space = lab()
    listing, clip = space.videos / "list.csv", space.videos / "train/waving/big.y4m"
    if excess in ("rows", "classes"):
        listing.write_text("".join(f"{n}.mp4,c{n}\n" for n in range(1_000_002 if excess == "rows" else 10_001)))
    elif excess == "pixels":
        clip.write_text("YUV4MPEG2 W9000 H9000 F25:1 C420\nFRAME\n")
    else:
        (path := listing if excess == "bytes" else clip).touch()
        os.truncate(path, 51 * 10**9)
    if listing.exists():
        space.set({"dataset.train": str(listing)})
    assert "the limit of" in space.run("ulimit -d 2000000; gen2balance check", status=2)
    shutil.rmtree(space.videos)


def test_a_class_is_known_by_name_wherever_it_stands(lab):
    space = lab()
    space.run("snakemake clips")
    made = space.made()
    for split in ("train", "test"):
        (space.videos / split / "waving").rename(space.videos / split / "WAVING ")
        draw_clip(space.videos / split / "aardvark/0.mp4", number=77)
    space.run("snakemake clips")
    assert {name.split("/")[2] for name in space.assert_kept(made, 3).keys() - made.keys()} == {slug("aardvark")}


def test_the_cache_only_grows_with_b_and_other_settings_caches_make_room(lab):
    space = lab(B=2)
    space.run("snakemake")
    packs = {path: path.stat().st_mtime_ns for path in space.store.glob("cache/tokens/*/*")}
    space.set({"B": 3})
    space.run("snakemake --until cache")
    grown = {path: path.stat().st_mtime_ns for path in space.store.glob("cache/tokens/*/*")}
    views = [sum(len(path.read_bytes().partition(b"\n")[0].split()) for path in own) for own in (packs, grown)]
    assert views == [18, 22] and packs.items() <= grown.items()

    size = sum(path.stat().st_size for path in grown) / 1e9
    for budget, kept in ((2.1 * size, True), (1.9 * size, False)):
        space.set({"augment.flip": 0, "cache.disk_gb": budget})
        make_room(Store(space.store), space.plan().cache_gigabytes, budget)
        assert all(path.exists() == kept for path in grown)


@pytest.mark.slow
def test_a_refused_run_and_the_commands_that_only_look_change_no_file(lab):
    space = lab()
    space.run("dvc repro")
    space.commit()
    draw_clip(space.videos / "train/waving/new.mp4", "waving", 50)
    space.set({"B": 6, "cache.disk_gb": 1e-9})
    before = space.files()
    assert "This run cannot start" in space.fails("snakemake all scores results/report.html")
    assert "quick/filled: the real training clips changed" in space.run("gen2balance plan")
    assert "quick/filled: the real training clips changed" in space.run("snakemake -n")
    space.run("gen2balance check", status=2)
    assert space.files() == before

    space.set(
        {"generator": {"backend": "diffusers", "width": None, "height": None, "frames": None}, "max_gpu_hours": 0}
    )
    dvc_own = (".dvc/tmp", ".dvc/cache", "dvc.lock", "data/inputs", "data/manifest.json")
    before = space.files(*dvc_own)
    assert "over max_gpu_hours" in space.run("dvc repro", status=None)
    after = space.files(*dvc_own)
    for path in (space.root / "data/synthetic" / name for name in ("README.md", "metadata.jsonl")):
        assert after.pop(path)[0] == before.pop(path)[0]  # Written again, with the same bytes.
    assert after == before
    clip = space.videos / "test/waving/0.mp4"
    assert space.json(f"gen2balance predict results/quick/filled {clip} --json")[0]["label"] == "waving"


def test_a_plan_does_not_depend_on_the_order_of_its_targets(lab):
    space = lab(studies__scaling=[0, 3, 6])
    targets = ["results/table5.csv", "results/scaling.csv", "clips", "results/report.html", "results/main/crt"]
    plans = [space.plan(*targets[n:], *reversed(targets[:n])) for n in range(len(targets))]
    assert all(list(plan.graph.needs.items()) == list(plans[0].graph.needs.items()) for plan in plans)
    parts = [part for job in plans[0].graph.jobs.values() if job.kind == "generate" for part in job.parts]
    made = [(part.folder, clip) for part in parts for clip in part.ids]
    assert len(made) == len(set(made)) == 10


def test_a_users_own_rule_may_need_any_result_and_every_job_has_a_log(lab):
    space = lab(B=2)
    with open(space.root / "Snakefile", "a") as snakefile:
        snakefile.write(
            '\nrule mine:\n    input: "results/{table}.csv", "results/table5/a/metrics.json"\n'
            '    output: "{table}.txt"\n    shell: "cat {input} > {output}"\n'
        )
    space.run("snakemake quick.txt")
    assert "filled," in (space.root / "quick.txt").read_text()
    logs = list(space.root.glob("logs/*/*/*.log"))
    assert {log.parent.name for log in logs} == {
        "write_prompts",
        "generate",
        "cache",
        "train",
        "evaluate",
        "row",
        "table",
    }
    assert any("| filled" in log.read_text() for log in logs) and "logs" not in space.run("git status --short")
    assert "Runs one stage" in space.run("snakemake --list-rules")
