"""What users stored with a released version opens whole. These tests stay for every later release."""

import json
import shutil

import numpy as np
import pytest
import torch
from support import released_workspace

from gen2balance import config
from gen2balance.features import cache
from gen2balance.features.backbones import read_config
from gen2balance.features.packs import Packs
from gen2balance.pipeline.models import load
from gen2balance.store import Store
from gen2balance.training import checkpoint
from gen2balance.workspace import upgrade

TABLES = ["table5", "main", "further", "variants", "defaults"]
EVERYTHING = "all scores results/leaks.csv"
FIGURES = ("few", "tail", "head", "avg", "gain")


def figures(space):
    return {(name, row): [line.get(k) for k in FIGURES] for name in TABLES for row, line in space.table(name).items()}


def assert_same_answers(space):
    for model, expected in json.loads((space.root.parent / "predictions.json").read_text()).items():
        found = list(load(space.root / model).predict_all(space.root / answer["video"] for answer in expected))
        assert [answer.label for answer in found] == [answer["label"] for answer in expected]
        assert [answer.probability for answer in found] == pytest.approx([a["probability"] for a in expected], abs=1e-4)


def test_a_format_1_workspace_opens_whole_and_nothing_is_made_again(tmp_path):
    space = released_workspace(tmp_path)
    made, trained, tables = space.made(), space.checkpoints(), figures(space)
    settings, before = config.load(space.root / "params.yaml"), space.files(".dvc/tmp")
    for command in ("snakemake", "snakemake --profile slurm"):
        assert space.fails(command).splitlines()[-1] == f"gen2balance: {upgrade.ADVICE}"
    assert upgrade.ADVICE in space.fails("gen2balance check") and space.files(".dvc/tmp") == before
    assert upgrade.ADVICE in space.fails("dvc repro")
    assert_same_answers(space)

    space.run("gen2balance upgrade")
    assert "up to date" in space.run("gen2balance upgrade")
    changed = set(space.run("git diff --name-only HEAD -- . ':!data'").split())
    assert not list(space.root.glob("data/synthetic/*.pool/*/*")) and list(space.store.glob("synthetic/*.pool/*/*.mp4"))
    assert "/000001,reject" in (space.root / "data/verdicts.csv").read_text()
    space.run("rm -r data/verdicts.csv data/profiles")  # The store has them now.
    assert changed == {"Snakefile", "dvc.yaml", "params.yaml", *upgrade._COPIED_RULES}
    text = (space.root / "params.yaml").read_text()
    assert config.load(space.root / "params.yaml") == settings.changed({"cache": config.FORMAT_1_CACHE})
    assert "# Four overlapping colours." in text and "\n  focal:\n    stages:\n" in text
    assert space.jobs(EVERYTHING).keys() <= {"row", "table", "leaks", "all"}
    space.build(*(f"results/{table}.csv" for table in TABLES))
    space.run("snakemake summary.txt && dvc repro && gen2balance verify")
    assert (space.root / "summary.txt").read_text().split() == ["row", *"abcdefg"]
    assert figures(space) == tables and space.checkpoints() == trained
    assert {name: file for name, file in space.made().items() if "/correction-" not in name} == made
    assert_same_answers(space)

    (stage, _) = space.stages("defaults", "sketch")
    paths = " ".join(example.path for example in space.examples(stage))
    assert "kicking/000001" not in paths and "kicking/000002" in paths and "/waving." in paths
    space.set({"B": 9})
    assert "slurm_partition=my-gpus, runtime=240" in space.run("snakemake -n --profile slurm clips")


def test_an_upgrade_keeps_edits_of_the_copied_rules(tmp_path):
    space = released_workspace(tmp_path)
    for file, old, new in (
        (
            "workflow/rules/models.smk",
            'driver.threads("train")\n    resources:',
            "1\n    resources:\n        mem_mb=1234,",
        ),
        ("workflow/rules/results.smk", "rule table:", "# My tables.\nrule table:\n    priority: 5"),
        ("workflow/rules/clips.smk", "rule fetch:", 'rule hello:\n    shell:\n        "touch hello"\n\n\nrule fetch:'),
        ("Snakefile", "onsuccess:", 'onsuccess:\n    shell("touch notified")'),
    ):
        (space.root / file).write_text((space.root / file).read_text().replace(old, new))
    said = space.run("gen2balance upgrade")
    assert "Your `rule train` has moved" in said and "`rule table` no longer applies" in said
    assert "#     priority: 5" in (space.root / "Snakefile").read_text()
    space.set({"seeds": [1]})
    assert "mem_mb=1234" in space.run("snakemake hello results/table5/a/metrics.json")
    assert (space.root / "hello").exists() and (space.root / "notified").exists()


@pytest.mark.parametrize(
    ("benchmark", "epochs", "share"), [("ucf-lt", 100, 1), ("k100-lt", 100, 0.5), ("k100-lt", 8, 1)]
)
def test_an_upgraded_benchmark_takes_plain_views_and_its_presets_epochs(tmp_path, benchmark, epochs, share):
    space = released_workspace(tmp_path)
    file = space.root / "params.yaml"
    text = file.read_text().replace("benchmark: none", f"benchmark: {benchmark}").replace('"none"', benchmark, 1)
    file.write_text(text.replace("  epochs: 8", f"  epochs: {epochs}"))
    assert (config.load(file).dataset.benchmark, config.load(file).train.epochs) == (benchmark, epochs)
    assert "will be trained again" in " ".join(upgrade.apply(space.root).notes)
    assert "plain_views: true" in file.read_text() and config.load(file).cache.token_noise == 1
    assert config.load(file).train.cached_epochs == share


def test_plain_views_name_themselves_as_the_reason_to_train_again(tmp_path):
    space = released_workspace(tmp_path)
    upgrade.apply(space.root)
    space.set({"cache.plain_views": True})
    assert space.plan("results/table5/a/metrics.json").reasons == [
        "table5/a: cache.plain_views went from False to True."
    ]


def test_an_upgrade_gives_what_init_gives_and_survives_an_interruption(tmp_path):
    from gen2balance.workspace.create import template

    space = released_workspace(tmp_path)
    upgrade.apply(space.root)
    space.run(f"rm {upgrade.VERSION_FILE} && git checkout workflow/rules/models.smk")
    upgrade.apply(space.root)
    for name in ("Snakefile", "dvc.yaml", upgrade.VERSION_FILE):
        assert (space.root / name).read_text().startswith((template() / name).read_text())


def test_todays_code_gives_the_released_numbers(tmp_path):
    """The released tokens and checkpoints are the golden values. The rows cover every method, and both modes."""
    old, new = released_workspace(tmp_path / "old"), released_workspace(tmp_path / "new")
    for space in (old, new):
        upgrade.apply(space.root)
    for folder in (new.store / "checkpoints", new.store / "cache", new.root / "results"):
        shutil.rmtree(folder)
    new.build(*(f"results/{table}.csv" for table in TABLES))

    def stages(space):
        runs = [experiment.runs[0] for experiment in space.experiments().listed() if experiment.table != "defaults"]
        return list({stage.key: stage for run in runs for stage in run.stages}.values())

    assert len(stages(new)) == 25
    for then, now in zip(stages(old), stages(new), strict=True):
        golden, golden_record = checkpoint.read(Store(old.store).checkpoint(then.key))
        weights, record = checkpoint.read(Store(new.store).checkpoint(now.key))
        scored = now.quality or now.entropies  # Scores were made in bf16, which another machine may lack.
        assert record["curve"] == pytest.approx(golden_record["curve"], rel=0.02 if scored else 1e-4)
        assert np.abs(weights["head.weight"] - golden["head.weight"]).max() < (0.01 if scored else 1e-4)

    first = stages(new)[0]
    backbone = read_config(tmp_path / "new/models/videomae", first.settings.backbone)
    packs = Packs(Store(new.store).token_cache(first.cache_key))
    views = [view for view in Store(old.store).token_cache(first.cache_key).glob("*/*") if view.name in packs._places]
    assert len(views) == len(packs._places) > 70
    for view in views:
        golden_row = bytearray(view.read_bytes()[:-4])
        row = bytearray(len(golden_row))
        assert packs.read(view.name, memoryview(row))
        rows = (torch.frombuffer(data, dtype=torch.uint8)[None] for data in (row, golden_row))
        now, then = (cache.unpack(row, backbone, backbone.share(first.settings.cache.tokens)) for row in rows)
        torch.testing.assert_close(tuple(now), tuple(then), atol=0.02, rtol=0.01)  # One step of int8.

    accuracy = {row: float(line["avg"]) for row, line in (new.table("main") | new.table("table5")).items()}
    assert accuracy["ce"] < accuracy["logit-adjustment"] < accuracy["bsce"] < accuracy["gen2balance"] < accuracy["c"]
