"""Paid clips, people's judgements and real videos in a team's hands: the ways in which each was once lost or leaked."""

import json
import os
import shutil
import stat
from pathlib import Path

import pytest
import random_models
from support import AWKWARD_NAME, released_workspace

from gen2balance import cli, config, hub
from gen2balance.clipdir import clip_dirs
from gen2balance.commands import export
from gen2balance.config import Generator, Prompts
from gen2balance.errors import UserError, explained
from gen2balance.features.layout import make_room
from gen2balance.files import file_hash
from gen2balance.pipeline.models import load
from gen2balance.prompts.log import prompt_logs
from gen2balance.store import Store
from gen2balance.synthesis.generators import collection, recipe_of
from gen2balance.workspace import links
from gen2balance.workspace.folder import Workspace

SHARE = "dvc repro -q && gen2balance push && git add -A && git commit -qm share"


def contents(space):
    return set(space.clips().values())


def used(space):
    return [Path(e.path).read_bytes() for e in space.examples(space.stages("quick", "filled")[0]) if e.generated]


def judge(space, path, verdict="reject"):
    with open(space.root / "data/verdicts.csv", "a") as file:
        file.write(f"{'/'.join(path.with_suffix('').parts[-3:])},{verdict}\n")


def overwrite(path, data):
    path.chmod(0o644)
    path.write_bytes(data)


def take_from(space, other):
    """As a pull would, without DVC."""
    links.adopt(Workspace(space.root), other.root)


def command(space, monkeypatch, *words):
    monkeypatch.chdir(space.root)
    return cli.main(words)


@pytest.mark.slow
def test_two_clones_that_both_generate_merge_to_the_union(lab, server, tmp_path):
    """docs/sharing.md's procedure, as it is written. The mock writes other prompts each time."""
    one = lab(B=3, prompts={"writer": "gemini", "tier": "profile", "base_url": server.url})
    one.run(f"dvc remote add -d shared {tmp_path}/remote && {SHARE}")
    two = one.clone("two")
    two.run("dvc pull")
    for space, target in ((one, 4), (two, 5)):
        space.set({"B": target, "generator.seed": target})
        space.build()
    rejected = next(one.store.glob("synthetic/*/waving/000001.mp4"))
    unwanted, union = rejected.read_bytes(), contents(one) | contents(two)
    judge(one, rejected)
    one.run(SHARE), two.run(SHARE)
    assert len(union) == 3 + 2 + 4

    assert "CONFLICT" in two.run("git pull --no-rebase", status=None)
    assert "Choose the settings" in two.fails("gen2balance merge")
    two.run("git checkout --ours params.yaml && gen2balance merge")
    requests = len(server.requests)
    two.run(SHARE)
    one.run(f"git pull -q {two.root} main && gen2balance merge && gen2balance verify && gen2balance verify --remote")
    assert "Nothing to be done" in one.run("snakemake")
    assert one.clips() == two.clips() and contents(one) == union and len(server.requests) == requests
    assert used(one) == used(two) and unwanted not in used(one) and len(used(one)) == 6
    logs = [prompt_logs(Store(space.store)) for space in (one, two)]
    written = [[prompt["text"] for log in own for prompt in log.prompts() + log.spares()] for own in logs]
    made_from = [r[0]["prompt"] for folder in clip_dirs(Store(one.store)) for r in folder.records().values()]
    assert written[0] == written[1] and sorted(written[0]) == sorted(made_from)


def test_a_prompt_that_a_merge_displaces_is_used_before_another_is_bought(lab, server):
    one, two = (lab(name, prompts={"writer": "gemini", "tier": "diversity", "base_url": server.url}) for name in "ab")
    one.build("prompts"), two.build("prompts")
    take_from(one, two)
    one.set({"B": 6})
    requests = len(server.requests)
    one.build("prompts")
    assert len(server.requests) == requests + 1  # For `running`, which had none.
    assert sum(map(len, prompt_logs(Store(one.store)))) == 10


def test_no_table_outlives_the_clips_that_it_was_made_from(lab, monkeypatch):
    one, two = lab("one"), lab("two", generator__seed=1)
    one.build(), two.build()
    assert one.table()["filled"]["key"] == two.table()["filled"]["key"] and not contents(one) & contents(two)
    take_from(one, two)
    assert {job.kind for job in one.plan().graph.jobs.values()} == {"cache", "train", "evaluate", "row", "table"}

    next(two.store.glob("synthetic/*/waving/000000.mp4")).unlink()
    next(two.root.glob("data/synthetic/*/waving/000000.mp4")).unlink()
    command(two, monkeypatch, "verify", "--forget")
    two.build("clips")
    assert {"cache", "train"} <= {job.kind for job in two.plan().graph.jobs.values()}


def test_clips_that_were_never_pulled_are_given_up_under_their_own_ids(lab, monkeypatch):
    space = lab()
    space.build()
    for folder in (space.store / "synthetic", space.root / "data/synthetic"):
        shutil.rmtree(folder)
    command(space, monkeypatch, "verify", "--forget")
    space.set({"generator.seed": 1})
    space.build()
    assert len(space.checkpoints()) == 2 and len(space.clips()) == 5


def test_two_pins_of_one_model_are_noticed_and_settled_alike(lab, capsys):
    one, two = lab("one"), lab("two")
    for space, commit in ((one, "a" * 40), (two, "b" * 40)):
        Store(space.store).put_json(hub._pin(Store(space.store), "o/m"), {"model": "o/m", "revision": commit})
        links.publish(Workspace(space.root))
    take_from(one, two), take_from(two, one)
    assert "pinned o/m to different commits" in capsys.readouterr().err
    assert Workspace(one.root).model_key("o/m") == Workspace(two.root).model_key("o/m") != "o/m"


def test_a_pool_stays_private_unless_it_is_published(lab):
    space = lab()
    space.set({"generator": {"backend": "pool", "pool": str(space.videos / "pool")}})
    space.build()
    assert all(e.path.startswith(str(space.videos)) for e in space.examples(space.stages("quick", "filled")[0]))
    assert not list(space.root.rglob("*.mp4")) and "pool" not in (space.root / "data/ledger.json").read_text()

    space.set({"generator.publish_pool": True})
    space.build("clips")
    published = {path.read_bytes() for path in space.root.glob("data/synthetic/*/*/*.mp4")}
    assert published == set(used(space)) and len(published) == 5
    deleted = Path(space.examples(space.stages("quick", "filled")[0])[-1].path)
    private = deleted.read_bytes()
    deleted.unlink()
    space.build("clips")
    assert private not in {path.read_bytes() for path in space.root.glob("data/synthetic/*/*/*.mp4")}

    space.experiments().workspace.manifest.save(space.root / "data/manifest.json")
    shutil.rmtree(space.videos / "pool")  # As in a colleague's clone, which has only the published copies.
    space.build()
    space.set({"generator.publish_pool": False})
    links.publish(Workspace(space.root))
    assert not list(space.root.glob("data/synthetic/*/*/*")) and len(space.clips()) == 6


@pytest.mark.slow
def test_a_shared_store_publishes_and_frees_only_each_projects_own(lab, tmp_path, monkeypatch):
    one, two = (lab(name, store=str(tmp_path / "store"), dataset__name=name) for name in ("one", "two"))
    one.store = two.store = tmp_path / "store"
    one.run("snakemake"), two.run("snakemake"), one.run("gen2balance publish")
    assert [path.name[:4] for part in ("prompts", "synthetic") for path in one.root.glob(f"data/{part}/*")] == [
        "one."
    ] * 2
    assert len(one.checkpoints()) == 2 and len(list(one.root.glob("results/checkpoints/*/*"))) == 2
    assert "two." not in (one.root / "data/ledger.json").read_text() + (one.root / "data/CARD.md").read_text()
    command(one, monkeypatch, "gc", "--yes")
    assert len(one.checkpoints()) == 2


def test_a_renamed_class_keeps_its_clips_and_verdicts(lab, monkeypatch, capsys):
    space = lab()
    space.run("snakemake")
    judge(space, next(space.store.glob("synthetic/*/waving/000000.mp4")))
    made, before = space.made(), used(space)

    def rename(old, new):
        for split in ("train", "test"):
            (space.videos / split / old).rename(space.videos / split / new)

    rename("waving", "hand-waving")
    for stopped in ("snakemake", "gen2balance plan", "gen2balance check"):
        assert "gen2balance rename waving hand-waving" in space.fails(stopped)
    assert command(space, monkeypatch, "rename", "wavng", "hand-waving") == 2
    assert command(space, monkeypatch, "rename", "waving", "hand-waving") == 0
    space.build()
    assert sorted(used(space)) == sorted(before) and len(before) == 4 and space.made() == made

    rename("hand-waving", "Hand-Waving")
    trained = space.checkpoints()
    space.run("snakemake")
    assert "Hand-Waving" in load(space.root / "results/quick/filled").classes and space.checkpoints() == trained

    shutil.rmtree(space.videos / "train" / AWKWARD_NAME), shutil.rmtree(space.videos / "test" / AWKWARD_NAME)
    capsys.readouterr()
    for name in ("check", "status"):
        command(space, monkeypatch, name)
        assert "3 clips of lab.exemplars.sketch-" in capsys.readouterr().out
    assert space.json("gen2balance status --json")["clips_left"] == 0


def test_what_crosses_into_the_store_is_checked(lab, monkeypatch, capsys):
    one, two = lab("one"), lab("two")
    one.build("clips")
    shutil.copytree(one.root / "data/synthetic", two.root / "data/synthetic")
    clip = next(two.root.glob("data/synthetic/*/waving/000000.mp4"))
    whole = clip.read_bytes()
    overwrite(clip, whole[: len(whole) // 2])
    for folder in clip.parents[:3]:
        (folder / "notes.txt").write_text(f"mine, in {folder.name}")
    assert command(two, monkeypatch, "verify") == 2 and len(two.clips()) == 4
    assert "only partly copied" in capsys.readouterr().err
    assert command(two, monkeypatch, "publish") == 0 and len(list(two.store.glob("refused/**/*notes.txt"))) == 3
    clip.write_bytes(whole)
    assert command(two, monkeypatch, "verify") == 0 and two.clips() == one.clips()


def test_a_clip_overwritten_in_place_is_never_versioned_and_comes_back(lab, tmp_path):
    space = lab(B=3)
    space.run(f"dvc remote add -d shared {tmp_path}/remote && dvc repro -q clips && gen2balance push")
    clips, lock = space.clips(), (space.root / "dvc.lock").read_text()
    clip = next(space.root.glob("data/synthetic/*/waving/*.mp4"))
    overwrite(clip, clip.read_bytes()[::-1])
    assert "not as they were made" in space.fails("gen2balance push")
    assert "not as they were made" in space.fails("dvc repro clips") and (space.root / "dvc.lock").read_text() == lock

    space.run("dvc commit -q -f clips && dvc push -q")  # As an earlier release would have let it.
    assert "is not the clip that was recorded on the remote" in space.run("gen2balance verify --remote", status=2)
    assert "does not match a record" in space.run(
        "gen2balance verify --repair && dvc pull -q clips && gen2balance plan"
    )
    assert len(space.clips()) == 2
    (space.root / "dvc.lock").write_text(lock)
    space.run("dvc pull -q -f clips && gen2balance verify")
    assert space.clips() == clips


def test_two_loras_with_one_file_name_are_never_mixed(lab, wan, tmp_path):
    loras = [tmp_path / run / "pytorch_lora_weights.safetensors" for run in ("run1", "run2", "copy")]
    transformer = random_models.wan().transformer
    for file in loras:
        file.parent.mkdir()
        random_models.lora(transformer, file)
    shutil.copy(loras[0], loras[2])
    generator = {"backend": "diffusers", "model": str(wan), "width": 32, "height": 32, "frames": 5, "steps": 1}
    one, two = (
        lab(name, B=2, generator=generator | {"lora": str(file)}) for name, file in zip("ab", loras, strict=False)
    )
    one.build("clips"), two.build("clips")
    one.set({"generator.lora": str(loras[1])})
    assert "were made with other weights of that name" in one.plan().problems[0]
    one.set({"generator.lora": str(loras[2])})
    assert not one.plan().problems

    take_from(one, two), take_from(two, one)
    assert len(one.clips()) == 2 and used(one) == used(two) and "different weights" in one.plan().notes[0]
    assert sorted(bool(space.plan().problems) for space in (one, two)) == [False, True]


def test_a_presets_lora_can_be_dropped_and_offloading_keeps_the_clips():
    assert recipe_of(Generator(preset="fast")).lora and recipe_of(Generator(preset="fast", lora="None")).lora is None
    for backend in ("diffusers", "stills", "own.py:Own"):
        small = Generator(backend=backend, offload="blocks")
        assert recipe_of(small).offload == "blocks"
        assert collection("d", Prompts(), small) == collection("d", Prompts(), Generator(backend=backend))
    assert collection("d", Prompts(), Generator(preset="24gb")) == "d.exemplars.24gb-5f642fa8"
    assert "generator.offload" in explained(MemoryError()) and "24gb" not in explained(MemoryError())


def test_a_row_is_named_after_who_wrote_its_prompts_and_never_silently_equals_its_neighbour(lab):
    space = lab(studies={"classes": ["waving"], "writers": {"again": {"writer": "template"}}})
    space.build("prompts")
    space.set({"prompts.writer": "openai"})
    assert [row.name for row in space.experiments().rows("writers")] == ["template", "again"]
    space.set({"B": 5})
    assert space.experiments().rows("writers")[0].name == "openai-and-template"
    for key, value, label in (("prompts.writer", "local", "prompts.label"), ("generator.seed", 1, "generator.label")):
        space.set({"rows.quick.other": {"set": {key: value}}})
        with pytest.raises(UserError, match=f"A row sets {key} to {value} .* {label} of its own"):
            space.plan()
        space.set({"rows.quick.other": {"set": {key: value, label: "other"}}})
        assert space.plan().bill.clips_missing == 14


def test_judgements_outlive_dvc_exp_apply_and_git_clean_and_only_a_person_undoes_them(lab):
    space = lab(B=3)
    (space.root / "data/study").mkdir()
    (space.root / "data/study/key.json").write_text("{}")
    (answers := space.root / "data/study/rater-a.csv").write_text("trial,verdict\n")
    space.commit()
    space.run("dvc exp run -q -n before")
    clip = next(space.store.glob("synthetic/*/*kick*/000000.mp4"))
    judge(space, clip)
    (profile,) = space.root.glob("data/profiles/*/waving.yaml")
    original = profile.read_text()
    profile.write_text(original.replace("the whole movement", "a raised hand"))

    def in_effect():
        paths = " ".join(e.path for e in space.examples(space.stages("quick", "filled")[0]))
        return str(clip) not in paths, "/waving." in paths

    space.run("dvc exp apply before")
    assert in_effect() == (True, True)
    answers.write_text("trial,verdict\n1,accept\n")
    space.run("gen2balance plan && dvc exp apply before && git clean -qxfd data && gen2balance publish")
    assert in_effect() == (True, True) and "a raised hand" in profile.read_text() and "1,accept" in answers.read_text()
    assert ",reject" in (space.root / "data/verdicts.csv").read_text()
    profile.write_text(original)
    (space.root / "data/verdicts.csv").write_text("clip,verdict\nlab.typo/waving/000000,reject\n")
    assert in_effect() == (False, False) and "such as lab.typo/waving/000000" in space.plan().notes[0]


def test_a_clone_does_not_train_without_a_colleagues_verdicts(lab):
    one = lab("one")
    one.build("clips")
    one.commit()
    two = one.clone("two")
    take_from(two, one)
    judge(one, next(one.store.glob("synthetic/*/waving/000000.mp4")))
    links.publish(Workspace(one.root))
    one.commit()
    two.run("git pull -q")
    assert "Verdicts or corrections" in two.plan().problems[0]


def test_a_renamed_row_leaves_no_metrics_and_an_export_is_readable(lab, tmp_path):
    space = lab(B=0)
    space.build()
    space.set({"rows": {"quick": {"renamed": {"method": "real-prior"}}}})
    space.build()
    assert not list(space.root.glob("results/**/filled*"))
    export.run(space.root / "results/quick/renamed", tmp_path / "model")
    assert len({stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "model").iterdir()}) == 1


def test_a_running_experiments_cache_is_not_evicted(tmp_path):
    store = Store(tmp_path)
    store.put(view := store.token_cache("theirs") / "00" / "view.0", b"tokens")
    with store.running("other", ["theirs"]):
        make_room(store, {"mine": 1}, disk_gb=1)
        assert view.exists()
    store.put_json(tmp_path / "runs" / "killed", ["theirs"])
    make_room(store, {"mine": 1}, disk_gb=1)
    assert not view.exists()


def test_a_second_user_of_a_store_is_told_what_to_do_and_a_group_keeps_its_access(lab, tmp_path, monkeypatch):
    (store := tmp_path / "store").mkdir()
    space = lab(store=str(store))
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"chmod -R g\+rwX"):
        patch.setattr(os, "access", lambda path, mode: path != store)  # Root may write anywhere.
        space.plan()
    store.chmod(0o775)
    space.run("umask 022 && snakemake clips")
    assert all(path.stat().st_mode & stat.S_IWGRP for path in store.rglob("*") if path.is_dir())


def test_init_says_that_it_nests_and_empty_settings_are_refused(lab):
    space = lab()
    assert f"a git repository of its own, inside {space.root}" in space.run("gen2balance init inner --preset small")
    (space.root / "params.yaml").write_text("# nothing\n")
    with pytest.raises(UserError, match="is empty"):
        config.load(space.root / "params.yaml")


@pytest.mark.slow
def test_gc_frees_what_nothing_uses_for_good_and_never_a_clip(lab):
    space = lab(B=2)
    space.run("dvc exp run -q -n first")
    (first,) = space.checkpoints()
    space.set({"augment.flip": 0})
    space.run("dvc repro -q")
    space.commit()
    made, before = space.made(), space.files()
    listed = space.run("gen2balance gc </dev/null")
    assert first in listed and listed.count("cache/tokens/") == 1 and space.files() == before
    with Store(space.store).running("other", []):
        assert "under way" in space.fails("gen2balance gc --yes")
    space.run("gen2balance gc --yes && dvc checkout -q -f")
    assert "Nothing to be done" in space.run("snakemake") and first not in space.checkpoints()
    assert len(space.checkpoints()) == len(list(space.store.glob("cache/tokens/*"))) == 1 and space.made() == made
    assert "Nothing to be done" in space.run("dvc exp apply first && snakemake")


def test_a_format_1_stores_rivals_and_remade_clips_are_migrated(tmp_path):
    space = released_workspace(tmp_path)
    store = Store(space.store)
    (kicking,) = (folder for folder in clip_dirs(store) if "sketch" in folder.collection and folder.name == "kicking")
    (rival := tmp_path / "rival.mp4").write_bytes(b"another clone's clip")
    sha256, rejected = file_hash(rival), kicking.path("000001").read_bytes()
    store.put(store.root / f"rivals/synthetic/{kicking}/{sha256[:8]}-000001.mp4", rival.read_bytes())
    store.put(store.root / f"forgotten/{kicking}/000003", b"")
    other = {"time": 2e9, "prompt": "other", "settings": {}}
    kicking.put_records([other | {"id": "000001", "sha256": sha256}, other | {"id": "000003", "sha256": "0" * 64}])
    before = contents(space)
    space.run("gen2balance upgrade && gen2balance verify")
    trained_on = {Path(e.path).read_bytes() for e in space.examples(space.stages("defaults", "sketch")[0])}
    assert contents(space) == before | {rival.read_bytes()} and rival.read_bytes() in trained_on
    assert rejected not in trained_on
    assert json.loads((store.root / "format.json").read_text()) == {"format": 2}
