"""The examples of docs/extending.md, run as they are written."""

import json
import re
from pathlib import Path

import pytest
from support import EditedPackage

from gen2balance.errors import UserError
from gen2balance.files import parse_yaml
from gen2balance.store import Store
from gen2balance.training import checkpoint

PAGE = (Path(__file__).parent.parent / "docs" / "extending.md").read_text()


def example(space, name):
    """Writes the page's file into the workspace, and applies the settings that follow it."""
    code, settings = re.search(rf"```python\n(# {name}\n.*?)```.*?```yaml\n(.*?)```", PAGE, re.S).groups()
    assert len(code.splitlines()) < 40
    (space.root / name).write_text(code)
    space.set(parse_yaml(settings, "docs"))
    return code


def trained_again(space):
    return sum(job.kind == "train" for job in space.plan().graph.jobs.values())


def test_a_loss_with_options_and_several_seeds(lab):
    space = lab()
    code = example(space, "focal.py")
    space.set({"seeds": [0, 1], "dataset.full": str(space.videos / "pool")})
    space.set({"rows.quick": {"focal": {"method": "focal"}, "full": {"method": "ce-full"}}})
    space.build()
    table = space.table()
    assert (table["focal"]["seeds"], table["focal"]["avg"], table["focal"]["avg_std"]) == ("2", "100.0", "0.0")
    assert float(table["full"]["gain_low"]) <= float(table["full"]["gain"]) <= float(table["full"]["gain_high"])
    assert "focal" in [row.name for row in space.experiments().rows("main")]

    file = space.root / "focal.py"
    file.write_text(code.replace("nll", "error") + '\n\ndef unused():\n    """Another loss."""\n')
    assert trained_again(space) == 0
    file.write_text(code.replace("** gamma", "** (gamma + 1)"))
    assert trained_again(space) == 4 and space.plan().reasons == ["quick/focal: the code of balanced_focal changed."]

    keys = []
    file.write_text("import helper\n" + code.replace("counts.log()", "helper.TAU * counts.log()"))
    for tau in (1, 2):
        (space.root / "helper.py").write_text(f"TAU = {tau}")
        keys.append(space.stages("quick", "focal")[0].key)
    assert keys[0] != keys[1]

    file.write_text(code)
    space.set({"methods.focal.stages": [{"data": "filled", "loss": "focal.py:balanced_focal", "options": {"gama": 1}}]})
    assert "options went from {'gamma': 1.5} to {'gama': 1}" in space.plan().reasons[0]
    with pytest.raises(UserError, match=r"cannot be called with the options \{'gama': 1\}"):
        space.build()


def test_a_generator_and_a_writer_with_options(lab):
    space = lab(B=2)
    code = example(space, "bars.py")
    example(space, "plain.py")
    assert "as bars.py:Bars states" in space.run("gen2balance plan")
    space.run("snakemake")
    (record,) = json.loads(next(space.store.glob("synthetic/lab.exemplars.bars-*/*/records-*.json")).read_text())
    assert (record["writer"], record["settings"]["options"]) == ("plain.py:Plain", {"speed": 2})
    assert "in a warehouse" in record["prompt"] and space.table()["filled"]["B"] == "2"
    assert json.loads(next(space.store.glob("prompts/*/*/profile.json")).read_text())["exemplars"]
    assert "plain" in [row.name for row in space.experiments().rows("writers")]

    (space.root / "bars.py").write_text(code.replace("n * self.speed", "-n * self.speed"))
    assert not space.plan().graph.jobs
    space.set({"B": 3})
    assert space.plan().bill.clips_missing == 2 and "bars.py:Bars has changed" in space.plan().notes[0]
    space.set({"generator.options.speed": 3})
    assert space.plan().bill.clips_missing == 3

    (space.root / "bars.py").write_text(code.replace("return np.stack", "return 0.5 * np.stack"))
    with pytest.raises(UserError, match="must give uint8"):
        space.build("clips")


def test_a_writer_that_does_not_say_is_taken_to_send_videos(lab):
    space = lab()
    code = example(space, "plain.py")
    (space.root / "plain.py").write_text(re.sub(r".*sends_videos.*\n", "", code))
    assert "would send up to 5 training videos a class to plain.py:Plain" in space.fails("snakemake prompts")
    space.set({"prompts.tier": "profile"})
    space.build("prompts")
    assert not any(json.loads(path.read_text())["exemplars"] for path in space.store.glob("prompts/*/*/profile.json"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"generator.backend": "wan"}, "`wan` is not one of diffusers, stills, sketch, pool, nor FILE.py:NAME"),
        ({"prompts.writer": "absent.py:Writer"}, "there is no .*absent.py"),
        ({"prompts.writer": "own.py:Other"}, "own.py does not define `Other`"),
        ({"generator.backend": "broken.py:Own"}, "broken.py, line 1"),
        ({"generator.options": {"speed": 1}}, "generator.backend is sketch, which takes no `options`"),
        ({"methods.real-prior.stages": [{"loss": "focal"}]}, "`focal` is not one of ce, balanced_softmax, livt"),
    ],
)
def test_a_wrong_choice_is_named_before_any_job(lab, settings, message):
    space = lab()
    (space.root / "own.py").write_text("class Own: ...")
    (space.root / "broken.py").write_text("class Own")
    space.set(settings)
    with pytest.raises(UserError, match=message):
        space.plan()


def test_a_kind_of_job_is_one_file_and_one_line(lab, tmp_path):
    code, line = re.search(r"```python\n(# jobs/count.py\n.*?)```\s*```text\n(.*?)```", PAGE, re.S).groups()
    package, space = EditedPackage(tmp_path), lab()
    (package.folder / "jobs/count.py").write_text(code)
    package.edit("planning/targets.py", "STEPS = {\n", "from gen2balance.jobs.count import Count\n\nSTEPS = {\n" + line)
    space.run(f"{package.prefix} snakemake counts")
    assert (space.store / "checkpoints/results/total.json").read_text() == "5"
    assert list(space.root.glob("logs/*/count/total.log"))
    assert "Nothing to be done" in space.run(f"{package.prefix} snakemake counts")


def test_an_encoder_with_options(lab):
    space = lab(B=0)
    example(space, "tiles.py")
    space.build("results/best.csv")
    (head,) = space.experiments().experiment("best", "real").heads
    assert checkpoint.read_record(Store(space.store).checkpoint(head.key))["encoders"][0]["shape"] == [6, 27]
    assert list(space.table("best")) == ["real"] and float(space.table("best")["real"]["avg"]) > 60
