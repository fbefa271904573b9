"""DVC, with the ways in which it is known to delete or repeat work."""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from huggingface_hub import DatasetCard
from support import Lab, draw_clip

from gen2balance.files import file_hash
from gen2balance.workspace import create


def experiments(space):
    (_, baseline) = space.json("dvc exp show --json")[:2]
    return {e["name"]: e["revs"][0]["data"] for e in baseline["experiments"]}


def average(experiment):
    return experiment["metrics"]["results/quick.json"]["data"]["filled"]["avg"]


@pytest.mark.slow
def test_table_5_fits_a_screen_and_its_rows_share_two_charts(lab):
    space = lab(tables=["table5"], B=3, train={"epochs": 2, "stage2_epochs": 1})
    for size in (4, 3):  # In this process, which is quicker.
        space.set({"B": size})
        space.build("models")
    space.run("dvc exp run -n three && dvc exp run -n four -S B=4")
    header, *lines = csv.reader(space.run("dvc exp show --only-changed --csv --sort-by g.avg 2>/dev/null").splitlines())
    every = space.run("dvc exp show --csv 2>/dev/null").splitlines()[0].split(",")
    figures = [name for name in every if re.fullmatch(r"[a-g]\.\w+", name)]
    shown = space.run("dvc exp show --only-changed --md 2>/dev/null").splitlines()[0].strip("| ").split("|")
    assert {f"{row}.avg" for row in "abcdefg"} <= set(figures) <= set(header) and len(shown) <= 20, shown
    (four,) = (dict(zip(header, line, strict=True)) for line in lines if line[0] == "four")
    assert float(four["g.avg"]) == float(space.table("table5")["g"]["avg"]) and four["B"] == "4"
    plots = space.json("dvc plots show --json")
    assert plots["data"].keys() == {"results/per_class/table5.csv", "results/curves/table5.csv"}
    for (chart,) in plots["data"].values():
        assert {point["row"] for point in chart["content"]["data"]["values"]} == set("abcdefg")
        assert chart["content"]["encoding"]["color"]["field"] == "row"


@pytest.mark.slow
def test_the_demos_pulled_clips_load_with_datasets(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    create.create(tmp_path / "demo", "demo", ["B=4"])
    space = Lab(tmp_path / "demo")
    space.run(f"dvc remote add -d shared {tmp_path}/remote && dvc repro clips && gen2balance push")
    space.commit()
    other = space.clone("elsewhere")
    other.run("dvc pull clips")
    loaded = datasets.load_dataset(str(other.root / "data/synthetic"), cache_dir=str(tmp_path / "cache"))
    rows = loaded["train"].cast_column("video", datasets.Video(decode=False))
    records = [
        record for file in space.store.glob("synthetic/*/*/records-*") for record in json.loads(file.read_text())
    ]
    assert records and {file_hash(Path(row["video"]["path"])): (row["class"], row["prompt"]) for row in rows} == {
        record["sha256"]: (record["class"], record["prompt"]) for record in records
    }
    assert DatasetCard.load(other.root / "data/CARD.md").data.task_categories == ["video-classification"]
    assert "not used" not in other.run("gen2balance publish") and "up to date" in other.run("dvc status clips")


@pytest.mark.slow
def test_experiments_lose_and_repeat_nothing(lab):
    space = lab(B=3)
    space.run("snakemake")
    made, trained = space.made(), space.checkpoints()
    space.run("dvc exp run -n three")
    space.assert_kept(made)
    assert space.checkpoints() == trained and not (space.root / "results/table5.csv").exists()
    assert (space.root / next(iter(space.clips())).replace("synthetic", "data/synthetic")).stat().st_nlink == 3
    space.commit()
    assert space.run("dvc repro").count("didn't change, skipping") == 3

    space.set({"B": 4})
    space.run("snakemake clips")  # Clips that DVC has never seen, which its forced checkout deletes.
    made = space.assert_kept(made, 2)
    assert "unsaved" in space.run("dvc checkout", status=None)
    space.run("dvc checkout --force")
    assert len(list(space.root.glob("data/synthetic/*/*/*.mp4"))) == 3
    space.run("gen2balance publish && snakemake clips")
    space.assert_kept(made)
    assert "stopped being finite" in space.run("dvc exp run -S B=6 -S train.lr=1e30", status=None)
    made = space.assert_kept(made, 5)
    assert not (space.root / "results/quick.csv").exists()
    space.run("dvc exp run -n six -S B=6 -S train.lr=0.3")
    space.assert_kept(made)
    assert space.table()["filled"]["B"] == "6"

    metrics = "results/quick.json"
    assert {"filled.avg", "filled.few", "filled.head"} <= space.json("dvc metrics diff --all --json")[metrics].keys()
    assert average(experiments(space)["six"]) == float(space.table()["filled"]["avg"])

    space.run("dvc exp apply three")
    assert len(list(space.root.glob("data/synthetic/*/*/*.mp4"))) == 3 and space.table()["filled"]["B"] == "3"
    space.run("dvc gc --workspace --force")
    trained = space.checkpoints()
    space.run("dvc exp run -n back -S B=6")
    space.assert_kept(made)
    assert space.checkpoints() == trained and space.table()["filled"]["B"] == "6"
    assert len(list(space.root.glob("data/synthetic/*/*/*.mp4"))) == 10

    key = space.table()["filled"]["key"]
    draw_clip(space.videos / "test/waving/new.mp4", "waving", 60)
    space.run("dvc repro")
    assert space.table()["filled"]["key"] != key
    space.assert_kept(made)


@pytest.mark.slow
def test_temporary_and_queued_experiments_share_the_store(lab):
    space = lab(B=3)
    shutil.move(space.videos, space.root / "data/real")  # Ignored by git, so absent from an experiment's copy.
    space.set({"dataset.train": "data/real/train", "dataset.test": "data/real/test"})
    space.commit()
    space.run("dvc exp run --temp -n temp -S B=4")
    made = space.made()
    assert len(space.clips()) == 5
    try:
        space.run("dvc exp run --queue -S B=5,6 && dvc exp run --run-all --jobs 2")
    finally:
        space.run("dvc queue stop --kill")
    made = space.assert_kept(made, 5)
    found = experiments(space)
    assert sorted(e["params"]["params.yaml"]["data"]["B"] for e in found.values()) == [4, 5, 6]
    assert all(average(e) > 50 for e in found.values())
    space.run("dvc exp apply temp")
    assert "Nothing to be done" in space.run("snakemake")
    space.assert_kept(made)


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def remote(request, tmp_path, monkeypatch):
    """The commands that add a remote."""
    if request.param == "folder":
        yield f"dvc remote add -d shared {tmp_path}/remote"
        return
    import boto3
    from moto.server import ThreadedMotoServer

    for name, value in {
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = "http://{}:{}".format(*server.get_host_and_port())
    boto3.client("s3", endpoint_url=url).create_bucket(Bucket="clips")
    yield f"dvc remote add -d shared s3://clips/x && dvc remote modify shared endpointurl {url}"
    server.stop()


def test_a_clone_pulls_and_needs_no_generator_or_key(lab, remote, server, wan, tmp_path, monkeypatch):
    model = shutil.copytree(wan, tmp_path / "tiny-wan")
    generator = {"backend": "diffusers", "model": str(model), "width": 32, "height": 32, "frames": 5, "steps": 2}
    space = lab(B=3, generator=generator, prompts={"writer": "gemini", "tier": "profile", "base_url": server.url})
    space.run(f"{remote} && dvc repro")
    space.commit()
    (folder,) = (str(path.relative_to(space.root)) for path in space.root.glob("data/synthetic/*/waving"))
    space.run(f"dvc push {folder} && dvc push")  # The first push makes the second skip the other classes.
    assert "missing on the remote" in space.run("gen2balance verify --remote", status=2)
    space.run("gen2balance push && gen2balance verify --remote")
    shutil.rmtree(model)
    monkeypatch.delenv("GEMINI_API_KEY")
    requests, other = len(server.requests), space.clone("elsewhere")

    assert "dvc pull" in other.fails("snakemake")
    other.run(f"dvc pull {folder}")
    assert [path.parent.name for path in other.root.glob("data/synthetic/*/*/*.mp4")] == ["waving"]
    assert "dvc pull" in other.fails("snakemake clips") and "dvc pull" in other.run("gen2balance verify", status=2)
    other.run("dvc pull")
    assert "Nothing to be done" in other.run("snakemake")
    assert other.run("dvc repro").count("didn't change, skipping") == 3 and not other.run("git status --short")
    assert other.made() == space.made() and "3 clips in 2 classes" in (other.root / "data/CARD.md").read_text()

    assert (
        other.json(f"gen2balance predict results/quick/filled {space.videos}/test/waving/0.mp4 --json")[0]["label"]
        == "waving"
    )

    other.set({"B": 2})
    other.run("snakemake")
    assert other.table()["filled"]["B"] == "2" and len(other.checkpoints()) == 2
    assert other.made() == space.made() and len(server.requests) == requests


def test_a_damaged_clip_comes_back_from_the_remote(lab, tmp_path):
    space = lab(B=3)
    space.run(f"dvc remote add -d shared {tmp_path}/remote && dvc repro clips && dvc push")
    made, path = space.made(), next(space.store.glob("synthetic/*/waving/*.mp4"))
    path.chmod(0o644)
    path.write_bytes(b"rot")
    space.run("gen2balance verify --repair && dvc pull clips && gen2balance verify")
    space.assert_kept(made)
    assert json.loads((space.root / "data/ledger.json").read_text())["format"] == 2
