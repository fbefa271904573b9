"""Every table, built once in one workspace, and what can be done with its models."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest
import random_models
import torch
import transformers
from support import AWKWARD_NAME, Lab

from gen2balance.commands import export
from gen2balance.data import benchmarks
from gen2balance.features import weights
from gen2balance.pipeline import models
from gen2balance.planning import tables
from gen2balance.report import formats
from gen2balance.workspace import create

pytestmark = pytest.mark.xdist_group("tables")


def build(space, *names):
    space.build(*(f"results/{name}.csv" for name in names))
    return space.table(names[0])


@pytest.fixture(scope="module")
def space(tmp_path_factory, videos, videomae):
    folder = tmp_path_factory.mktemp("tables")
    random_models.backbone("dinov2", folder / "dino")
    tokenizer = random_models.tokenizer()
    tiny = random_models.TINY | {"intermediate_size": 32}
    text, vision = (
        tiny | {"vocab_size": 64, "eos_token_id": 1, "bos_token_id": 2},
        tiny | {"image_size": 32, "patch_size": 16},
    )
    for part in (
        transformers.CLIPModel(transformers.CLIPConfig(text_config=text, vision_config=vision)),
        tokenizer,
        transformers.CLIPImageProcessor(),
    ):
        part.save_pretrained(folder / "clip")
    studies = {
        "classes": ["Waving"],
        "scaling": [0, 3, 6],
        "held_back": 2,
        "writers": {"again": {"writer": "template"}},
    }
    scoring = {"image_model": str(folder / "dino"), "text_model": str(folder / "clip")}
    lab = Lab.create(
        folder / "w",
        videos,
        videomae,
        {"studies": studies | {"backbones": {"dino": {"model": str(folder / "dino")}}}, "scoring": scoring},
    )
    lab.set({"generator.pool": str(lab.videos / "pool")})
    build(lab, "table5")
    return lab


def new_clips(space, before):
    return sorted("/".join(name.split("/")[1:3]) for name in space.clips().keys() - before.keys())


def test_table6_makes_three_tiers_for_the_chosen_classes_and_reuses_row_g(space):
    clips, trained = space.clips(), space.checkpoints()
    table = build(space, "table6")
    assert list(table) == ["naive", "diversity", "profile", "exemplars"]
    assert [re.sub(r"\.sketch-\w+", "", name) for name in new_clips(space, clips)] == [
        f"lab.{tier}/waving" for tier in ("diversity", "naive", "profile") for _ in range(2)
    ]
    experiments = space.experiments()
    assert (
        experiments.experiment("table6", "exemplars").runs[0].test_key
        == experiments.experiment("table5", "g").runs[0].test_key
    )
    assert len(space.checkpoints()) == len(trained) + 6
    for row in table.values():
        assert float(row["frechet_dino"]) > float(row["frechet_dino_floor"]) and -1 < float(row["alignment_clip"]) < 1
        assert row["focus"] and not {"fvd", "viclip"} & row.keys()


def test_the_generation_tables_make_each_clip_once(space):
    clips, made = space.clips(), space.made()
    assert space.json("gen2balance plan scaling --json")["clips_missing"] == 5
    scaling = build(space, "scaling")
    space.assert_kept(made, 5)
    assert [(row["B"], row["clips"]) for row in scaling.values()] == [("0", "0"), ("3", "3"), ("6", "10")]
    assert "<svg" in (space.root / "results/scaling.svg").read_text()
    clips = space.clips()
    assert list(build(space, "table4", "presets", "writers")) == ["none", "repeated", "pool", "stills", "video"]
    assert list(space.table("presets")) == ["paper", "fast", "turbo"]
    assert list(space.table("writers")) == ["template", "again"]
    assert space.table("table4")["pool"]["clips"] == "5"
    assert len(new_clips(space, clips)) == 5 + 2 + 2 + 2


def test_the_baselines_share_the_ce_run_and_say_what_is_left_out(space):
    trained = space.checkpoints()
    table = build(space, "main", "further")
    assert list(table) == [
        "ce",
        "bsce",
        "crt",
        "logit-adjustment",
        "livt",
        "lmr",
        "ewb-fdr",
        "sariyildiz",
        "li",
        "gen2balance",
    ]
    assert "Row ce-full is left out: dataset.full is not set" in (space.root / "results/main.md").read_text()
    ce, firsts = space.stages("table5", "a")[0].key, []
    for row in ("ce", "logit-adjustment", "crt", "lmr"):
        firsts.append(space.stages("main", row)[0].key)
    assert firsts == [ce] * 4 and trained.items() <= space.checkpoints().items()
    for row in ("sariyildiz", "li"):
        first, second = space.stages("main", row)
        assert all(e.generated for e in space.examples(first)) and not any(e.generated for e in space.examples(second))
    assert all(float(row["avg"]) > 60 for row in [*table.values(), *space.table("further").values()])
    assert "logit-adjustment &" in (space.root / "results/main.tex").read_text()


def test_the_other_studies(space):
    forgetting = build(space, "forgetting", "backbones", "parity", "filters")
    experiments = space.experiments()
    run = experiments.experiment("forgetting", "stage1-generated").runs[0]
    held = space.examples(run.test)
    assert len(held) == 4 and not {e.uid for e in held} & {e.uid for e in space.examples(run.stages[0])}
    assert [row["versus"] for row in forgetting.values()] == ["", "stage1-real", "", "stage1-generated"]
    assert [row["mode"] for row in space.table("parity").values()] == ["exact", "cached"]
    assert len(space.table("backbones")) == 4 and list(space.table("filters")) == ["none", "drop", "weight"]


def test_published_figures_stand_beside_ours_on_a_benchmark(tmp_path):
    create.create(tmp_path, "k100-lt")
    experiments = Lab(tmp_path).experiments()
    rows = {row.name: row.info for row in experiments.table("main").rows}
    assert len(rows) == 11 and (rows["ce"]["published_avg"], rows["gen2balance"]["published_B"]) == (54.8, 990)
    sizes = {
        group: sum(row.group == group for row in benchmarks.classes("k100-lt")) for group in ("few", "tail", "head")
    }
    for info in rows.values():
        assert sum(info[f"published_{group}"] * size for group, size in sizes.items()) / 100 == pytest.approx(
            info["published_avg"], abs=0.11
        )
    assert len(tables.study_classes(experiments.settings, experiments.workspace.manifest)) == 10


def test_text_stays_text_in_every_format():
    rows = [{"row": "=a_b|<i>&", "avg": -1.5, "mode": "cached", "seeds": 1}]
    assert formats.as_csv(rows).splitlines()[1] == "'=a_b|<i>&,-1.5,cached,1"
    assert r"=a_b\|\<i\>\&" in formats.as_markdown(
        "t", rows, []
    ) and r"=a\_b\textbar{}\textless{}i\textgreater{}\&" in formats.as_latex("t", rows)


def test_predict_reproduces_the_rows_predictions(space):
    run = space.experiments().experiment("table5", "g").runs[0]
    stored = json.loads((space.store / f"checkpoints/results/{run.test_key}.json").read_text())
    classes = space.experiments().clip_sets.classes
    found = {
        p["video"]: p["label"] for p in space.json(f"gen2balance predict results/table5/g {space.videos}/test --json")
    }
    assert found == {
        e.path: classes[label] for e, label in zip(space.examples(run.test), stored["predicted"], strict=True)
    }
    assert 100 * sum(Path(video).parent.name == label for video, label in found.items()) / 12 == pytest.approx(
        float(space.table("table5")["g"]["avg"]), abs=0.01
    )


def test_an_export_needs_no_workspace_and_loads_in_transformers(space, tmp_path):
    space.run(f"gen2balance export results/table5/g {tmp_path}/model")
    clip = shutil.copy(space.videos / "test" / AWKWARD_NAME / "0.mp4", tmp_path / "-clip.mp4")
    (tmp_path / "broken.mp4").touch()
    output = Lab(tmp_path).run("gen2balance predict model --csv --top 2 -- -clip.mp4 broken.mp4 2>errors", status=2)
    (line,), own = csv.DictReader(io.StringIO(output)), models.load(space.root / "results/table5/g").predict(clip)
    assert (line["video"], line["label"], float(line["probability"])) == (
        "'-clip.mp4",
        f"'{own.label}",
        pytest.approx(own.probability, abs=1e-3),
    )
    assert (
        "broken.mp4" in (tmp_path / "errors").read_text()
        and "\\<b\\>kick" in (tmp_path / "model/README.md").read_text()
    )
    assert "not empty" in space.fails(f"gen2balance export results/table5/a {tmp_path}/model")

    theirs, loading = transformers.AutoModelForVideoClassification.from_pretrained(
        tmp_path / "model", output_loading_info=True
    )
    ours, pixels = models.load(space.root / "results/table5/g"), torch.randn(2, 4, 3, 32, 32)
    trunk = weights.load_trunk(ours.backbone, ours.config)
    torch.testing.assert_close(theirs(pixels).logits, ours.top.cpu()(trunk(pixels)), atol=1e-4, rtol=1e-4)
    assert not any(loading.values()) and list(theirs.config.id2label.values()) == ours.classes


def test_another_backbone_exports_too(space, tmp_path):
    build(space, "backbones")
    export.run(row := space.root / "results/backbones/dino-gen2balance", tmp_path / "model")
    clip = space.videos / "test/waving/0.mp4"
    assert models.load(tmp_path / "model").predict(clip) == models.load(row).predict(clip)


@pytest.mark.data
def test_every_awkward_file_trains_and_predicts(lab, data):
    space = lab(B=0)
    shutil.copytree(data / "awkward", space.videos / "train/awkward", copy_function=shutil.copyfile)
    build(space, "quick")
    assert space.experiments().workspace.manifest.counts["awkward"] == 9
    found = space.json(f"gen2balance predict results/quick/filled {data}/awkward --json")
    assert len(found) == 9 and sum(prediction["label"] == "awkward" for prediction in found) > 9 / 2
