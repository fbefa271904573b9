"""The best table, its models, its advice and a budget's rounds, in a workspace."""

import csv
import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import random_models
from support import AWKWARD_NAME, COLOURS, draw_clip, wait_for

from gen2balance import cli, video
from gen2balance.commands import export
from gen2balance.commands.plan import estimate
from gen2balance.data.descriptions import read_descriptions
from gen2balance.errors import UserError
from gen2balance.pipeline.models import load
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.results import Results
from gen2balance.planning.selection import missing_clips
from gen2balance.prompts.log import prompt_logs
from gen2balance.report.advice import Advice
from gen2balance.store import Store
from gen2balance.workspace.folder import Workspace

ENCODER = """
import torch

WORDS = {"red": [1.0, 0, 0], "green": [0, 1.0, 0], "blue": [0, 0, 1.0]}

class Colour:
    frames = 4

    def embed(self, frames):
        return frames.float().mean((1, 2)) - 60

    def embed_texts(self, texts):
        return torch.tensor([next((WORDS[word] for word in WORDS if word in text), [1.0, 1, 1]) for text in texts])
"""
DESCRIBED = {"running": "a red thing", "waving": "a green thing", AWKWARD_NAME: "a blue thing"}
BEST = "results/best.csv"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return [str(random_models.encoder(kind, folder / kind)) for kind in ("siglip", "xclip", "vjepa2")]


def write_table(path, header, rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([header, *rows])


@pytest.fixture
def coloured(lab):
    """A workspace whose encoder sees colours, and whose descriptions name them."""

    def make(name="w", **settings):
        space = lab(name, tables=["best"], **settings)
        (space.root / "colour.py").write_text(ENCODER)
        write_table(space.root / "classes.csv", ["class", "description"], DESCRIBED.items())
        space.set({"encoders": ["colour.py:Colour"], "dataset.descriptions": "classes.csv"})
        return space

    return make


def kinds(plan):
    return Counter(job.kind for job in plan.graph.jobs)


def rounds_of(space):
    return [json.loads(path.read_text()) for path in sorted(space.store.glob("synthetic/*/round-*.json"))]


def settle(space, target=BEST):
    """As the driver does, without Snakemake."""
    while space.plan(target).round:
        space.build(target)
    space.build(target)


def test_the_free_rows_generate_nothing_and_nothing_is_embedded_twice(coloured):
    space = coloured()
    space.build("results/best/zero-shot/metrics.json", "results/best/real/metrics.json")
    assert not space.clips() and not list(space.store.glob("prompts/*"))
    space.build(BEST)
    table = space.table("best")
    assert [(row, line["avg"], line["versus"]) for row, line in table.items()] == [
        ("zero-shot", "100.0", "real"),
        ("real", "100.0", ""),
        ("filled", "100.0", "real"),
    ]
    assert table["filled"]["clips"] == "5" and not space.plan(BEST).graph.jobs
    space.set({"seeds": [1], "B": 3})
    assert kinds(space.plan(BEST)) == {"head": 2, "row": 3, "table": 1}
    space.set({"seeds": [0], "B": 5})
    (embed,) = (job for job in space.plan(BEST).graph.jobs.values() if job.kind == "embed")
    assert not embed.texts and not any(clips.real for clips in embed.clips)
    space.set({"B": 4})
    (space.root / "colour.py").write_text(ENCODER + "# A comment.\n")
    assert not space.plan(BEST).graph.jobs
    (space.root / "colour.py").write_text(ENCODER.replace("- 60", "- 61"))
    assert kinds(space.plan(BEST))["head"] == 3


def test_with_no_gpu_or_no_text_the_other_rows_are_built(lab, tiny):
    space = lab(encoders=tiny[2:], generator={"backend": "diffusers"})
    assert {row.name: row.absent for row in space.experiments().table("best").rows} == {
        "zero-shot": "none of `encoders` reads text",
        "real": "",
        "filled": "its clips are not made, and generating them needs a GPU, which this machine lacks",
    }
    assert not space.plan(BEST).blockers


def test_a_class_needs_only_a_description(coloured):
    space = coloured(B=2)
    shutil.rmtree(space.videos / "train/waving")
    space.build(BEST)
    with open(space.root / "results/per_class/best/real.csv") as file:
        assert [(line["train"], line["accuracy"]) for line in csv.DictReader(file)][-1] == ("0", "100.0")
    assert space.table("best")["filled"]["clips"] == "3"
    assert space.stages("quick", "filled")[0].classes == [AWKWARD_NAME, "running"]
    space.set({"dataset.train": None})
    space.build(BEST)
    assert {row: line["avg"] for row, line in space.table("best").items()} == {"zero-shot": "100.0", "filled": "100.0"}


def test_descriptions_as_people_save_them(coloured, tmp_path):
    file = tmp_path / "d.csv"
    file.write_text('My classes\n\nNotes;Description;Class\nx;"a; b";Push_Up\n;;\n', encoding="utf-8-sig")
    notes = []
    assert read_descriptions(file, notes) == {"Push_Up": "a; b"} and "Notes" in notes[0]
    for text, fault in (("a,b,c", "in quotes"), ("a,b\nA,c", "a second time"), (",b", "names no class")):
        file.write_text(f"class,description\n{text}\n")
        with pytest.raises(UserError, match=fault):
            read_descriptions(file, [])
    space = coloured()
    write_table(space.root / "classes.csv", ["class", "description"], [("runing", "red")])
    with pytest.raises(UserError, match="describes `runing`, which has no clips, and not `running`"):
        space.plan(BEST)
    space.set({"dataset.descriptions": "profiles"})
    with pytest.raises(UserError, match="Run `snakemake profiles`"):
        space.plan(BEST)
    space.build("profiles")
    (head,) = space.experiments().experiment("best", "real").heads
    assert "People doing the activity known as running" in head.inputs.wordings.flat()


def test_a_model_takes_paths_bytes_and_frames_and_says_when_it_is_stale(coloured, tmp_path, capsys, monkeypatch):
    space = coloured(B=0)
    space.build(BEST)
    model, clip = load(space.root / "results/best/real"), space.videos / "test/waving/0.mp4"
    frames = video.scan(clip).read(range(12))
    answers = list(model.predict_all([clip, clip.read_bytes(), frames, b"no video", frames[0]]))
    assert {(answer.label, answer.probability, answer.sure) for answer in answers[:3]} == {
        ("waving", answers[0].probability, True)
    }
    assert str(answers[3]).startswith("<bytes>: not a readable") and "must be uint8" in str(answers[4])
    assert not model.predict(np.full_like(frames, 128)).sure and not model.stale

    names = ["running", "waving", "running"]
    video.write(
        tmp_path / "long.mp4", np.uint8([np.full((32, 32, 3), COLOURS[n]) for n in names for _ in range(50)]), 25
    )
    spans = model.timeline(tmp_path / "long.mp4")
    assert [span.label for span in spans] == names
    assert [span.end for span in spans] == pytest.approx([2, 4, 6], abs=0.33) and spans[0].start == 0
    monkeypatch.chdir(space.root)
    capsys.readouterr()
    assert cli.main(["predict", "results/best/real", str(tmp_path / "long.mp4"), "--timeline", "--csv"]) == 0
    assert [line["label"] for line in csv.DictReader(capsys.readouterr().out.splitlines())] == names

    draw_clip(space.videos / "train/waving/new.mp4", "waving", 7)
    assert "is stale" in load(space.root / "results/best/real").stale and "is stale" in capsys.readouterr().err
    with pytest.raises(UserError, match="An export holds no code"):
        export.run(space.root / "results/best/real", tmp_path / "model")


@pytest.mark.slow
def test_exports_answer_as_the_table_did_and_onnx_needs_no_torch(lab, tiny, tmp_path):
    space = lab(encoders=tiny, B=0, train__precision="fp32")
    space.build("results/heads.csv")
    video.write(
        tall := tmp_path / "tall.mp4", np.random.default_rng(0).integers(256, size=(5, 90, 50, 3), dtype="uint8"), 5
    )
    for row in ("real", "move"):
        (head,) = space.experiments().experiment("heads", row).heads
        clips = [example.path for example in head.tested.examples(Store(space.store))]
        tested = json.loads(Store(space.store).result(head.test_key).read_text())
        export.run(space.root / "results/heads" / row, tmp_path / row)
        answers = list(load(tmp_path / row).predict_all([*clips, tall]))
        assert [answer.probability for answer in answers[:-1]] == pytest.approx(tested["confidence"], abs=1e-3)
        assert not any(str(tmp_path.parent).encode() in file.read_bytes() for file in (tmp_path / row).glob("*.*"))

        export.run(space.root / "results/heads" / row, folder := tmp_path / f"{row}-onnx", onnx=True)
        barred = "import sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'pydantic', 'scipy', 'PIL']))"
        script = (
            f"{barred}; import predict, gen2balance; assert '-onnx' in gen2balance.__file__; predict.main(sys.argv[1:])"
        )
        output = subprocess.check_output([sys.executable, "-c", script, *clips, tall], cwd=folder, text=True)
        lines = list(map(json.loads, output.splitlines()))
        assert [line["label"] for line in lines] == [answer.label for answer in answers]
        assert [line["probability"] for line in lines] == pytest.approx([a.probability for a in answers], abs=0.02)


def test_folds_and_a_final_fit_serve_frozen_rows(coloured):
    space = coloured(B=0)
    space.set({"dataset": {"train": str(space.videos / "test"), "test": None, "folds": 2, "final_fit": True}})
    space.set({"dataset.look_alikes": False})
    space.build(BEST)
    model = load(space.root / "results/best/real")
    assert model.about["counts"] == [4, 4, 4] and not model.stale and space.table("best")["real"]["avg"] == "100.0"


def test_advice_names_a_mislabelled_clip_and_may_be_to_generate_nothing(coloured):
    space = coloured(B=12)
    for name in COLOURS:
        for number in range(10, 20):
            draw_clip(space.videos / "train" / name / f"{number}.mp4", name, number)
    space.set({"dataset.look_alikes": False})
    space.run("snakemake results/advice.csv")
    assert load(space.root / "results/best/real").predict(space.videos / "test/waving/0.mp4").label == "waving"
    with open(space.root / "results/advice.csv") as file:
        *classes, total = csv.DictReader(file)
    assert "Generate nothing" in total["recommendation"] and {line["accuracy"] for line in classes} == {"100.0"}
    assert estimate(Workspace(space.root)).advice == total["recommendation"] and not space.clips()
    draw_clip(space.videos / "train/waving/odd.mp4", "running", 99)
    assert "advice.csv` generates nothing" in estimate(Workspace(space.root)).advice
    space.build("results/advice.csv", "results/report.html")
    for file in ("advice.csv", "report.html"):
        assert "waving/odd.mp4 looks like running" in (space.root / "results" / file).read_text()


def hard(coloured, name="w", **settings):
    """Its encoder scrambles the colours, so no class is recognised."""
    space = coloured(name, B=8, **settings)
    (space.root / "colour.py").write_text(ENCODER.replace(".mean((1, 2)) - 60", ".sum((1, 2)).sin()"))
    space.set({"dataset.descriptions": None, "dataset.look_alikes": False})
    return space


@pytest.mark.parametrize(("gpus", "loadings"), [(0, 1), (2, 2)])
def test_the_advice_has_the_price_that_the_plan_will_ask(coloured, gpus, loadings):
    space = hard(coloured, generator={"backend": "diffusers", "preset": "turbo"})
    space.build("results/advice.csv")
    experiments = space.experiments()
    experiments = Experiments(experiments.workspace, replace(experiments.machine, local_gpus=gpus))
    advice = Advice(experiments.workspace.store, Results(experiments).advice().advice)
    assert sum(map(bool, advice.make)) > 1
    sizes = {
        name: count + more
        for name, count, more in zip(advice.spec.classes, advice.spec.counts, advice.make, strict=True)
    }
    advised = Experiments(experiments.workspace.with_settings({"fill.classes": sizes}), experiments.machine)
    bill = advised.prices.bill(missing_clips(advised.selector.fill(advised.settings).values()))
    assert bill.loading_hours == pytest.approx(loadings * 170 / 3600, abs=1e-4)
    assert advice.lines()[-1]["gpu_hours_turbo"] == pytest.approx(bill.gpu_hours, abs=1e-3)


def test_a_budget_is_spent_in_recorded_rounds_and_a_larger_one_appends(coloured):
    space = hard(coloured, fill={"budget": 4})
    plan = space.plan(BEST)
    assert plan.bill.clips_missing == 4 and kinds(plan) == {"embed": 1, "round": 1}
    settle(space)
    first, made = rounds_of(space), space.made()
    assert [len(own["order"]) for own in first] == [2, 2] and len(space.clips()) == 4
    assert space.table("best")["filled"]["budget"] == "4" and not space.plan(BEST).graph.jobs
    assert Counter(first[0]["order"] + first[1]["order"])["running"] < 2  # It has most real clips.

    shutil.rmtree(space.videos / "test/running")  # Test clips play no part.
    space.set({"fill.budget": 6})
    settle(space)
    assert rounds_of(space)[:2] == first
    space.assert_kept(made, new_clips=2)
    space.set({"fill.budget": 3})
    settle(space, "results/budget.csv")
    clips = {row: line["clips"] for row, line in space.table("budget").items()}
    assert clips == {"real": "0"} | {f"{way}-{n}": str(n) for n in (1, 2, 3) for way in ("level", "rounds")}
    assert (space.root / "results/budget.svg").exists()


def test_a_rejected_clip_is_replaced_within_the_budget(coloured):
    space = hard(coloured, fill={"budget": 3, "classes": {"Running": 0, "waving": 0, AWKWARD_NAME: 3}})
    settle(space)
    assert len(space.clips()) == 2 and not rounds_of(space)[-1]["order"]
    for number, clips in ((0, 3), (1, 3)):
        clip = sorted(space.clips())[number]
        with open(space.root / "data/verdicts.csv", "a") as file:
            file.write(f"{clip.removeprefix('synthetic/')},reject\n")
        settle(space)
        assert len(space.clips()) == clips
    space.set({"fill.classes": {"runing": 1}})
    with pytest.raises(UserError, match="data set lacks: runing"):
        space.plan(BEST)


def test_hours_plan_a_budget(lab):
    space = lab(
        B=100, fill={"budget": 1}, generator={"backend": "diffusers", "width": None, "height": None, "frames": None}
    )
    found = estimate(Workspace(space.root), ["quick"], hours=3)
    assert found.bill.clips_missing == found.budget > 10 and 3 - 394 / 3600 < found.bill.gpu_hours <= 3


@pytest.mark.slow
def test_rounds_in_one_run_end_alike_after_kills_and_under_dvc(coloured, tmp_path):
    whole, killed = (hard(coloured, name, fill={"budget": 5}) for name in ("whole", "killed"))
    whole.commit()
    whole.run("dvc repro")
    assert "Running stage 'clips'" not in whole.run("dvc repro") and len(rounds_of(whole)) == 3
    for reached in (
        lambda: rounds_of(killed),
        killed.clips,
        lambda: rounds_of(killed)[1:],
        lambda: killed.checkpoints(),
    ):
        with killed.background("snakemake"):
            wait_for(reached)
        shutil.rmtree(killed.store / "claims", ignore_errors=True)  # In place of waiting for the leases to lapse.
    killed.run("snakemake")
    assert rounds_of(killed) == rounds_of(whole) and killed.clips() == whole.clips() and killed.made()
    assert killed.table("best") == whole.table("best")
    whole.run(f"dvc remote add -d r {tmp_path}/remote && dvc repro -q && gen2balance push")
    whole.commit()
    assert "Nothing to be done" in whole.clone("clone").run("dvc pull -q && snakemake")


def test_a_trial_is_shown_and_counts_toward_the_budget(coloured, videomae):
    space = hard(coloured, fill={"budget": 3}, scoring__image_model=str(videomae))
    assert "Did you mean `running`" in space.fails("gen2balance try runing")
    output = space.run("gen2balance try Running -n 2")
    assert "2. Quality" in output and "A clip took" in output and len(space.clips()) == 2
    assert (space.root / "results/trials/running/2.html").read_text().count('id="clip-') == 5
    made = space.made()
    settle(space)
    space.assert_kept(made, new_clips=1)


def written(space):
    return {log.name: [prompt["text"] for prompt in log.prompts()] for log in prompt_logs(Store(space.store))}


def test_the_users_own_world_and_prompts(coloured):
    context = "a fixed ceiling camera in a warehouse"
    space = coloured(B=30, prompts={"context": context, "axes": {"people": ["a worker"], "company": "off"}})
    space.build("prompts")
    for text in written(space)["waving"]:
        assert text.startswith("A worker, waving") and context in text and "a green thing" in text
        assert not any(word in text for word in ("park", "handheld", "friend", "alone", ", ,"))

    own = coloured("own", prompts={"writer": "gemini", "tier": "profile", "file": "mine.csv"})
    write_table(own.root / "mine.csv", ["Prompt", "Class"], [(f"{n}, {name}", name) for name in COLOURS for n in "abc"])
    own.build("clips")  # With no key.
    assert (
        written(own)["waving"] == ["a, waving", "b, waving"]
        and "4 prompts of prompts.file wait" in own.plan(BEST).notes[-1]
    )


def test_a_hosted_writer_is_told_the_context_the_description_and_the_gap(coloured, server):
    only_one = {"budget": 2, "classes": {"running": 0, "waving": 0}}
    space = hard(coloured, fill=only_one, prompts={"writer": "gemini", "tier": "profile", "base_url": server.url})
    write_table(space.root / "classes.csv", ["class", "description"], [(AWKWARD_NAME, "a swift blow")])
    space.set({"prompts.context": "a barn's camera", "dataset.descriptions": "classes.csv"})
    settle(space)
    profile, first, *_, last = (json.dumps(request) for request in server.requests)
    assert "a swift blow" in profile and "All the footage is from a barn" in first and "in a park" not in first + last
    assert "takes this action for" in first and "Earlier captions already cover" not in first
    assert "Earlier captions already cover" in last
