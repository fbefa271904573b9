"""An edit rebuilds exactly what it affects. Each case edits a copy of the package, and plans a built workspace."""

import sys
import threading
from dataclasses import replace

import pytest
import random_models
from support import EditedPackage, released_workspace

from gen2balance.fingerprint.reach import SourceTree
from gen2balance.jobs.kinds import kinds
from gen2balance.pipeline import worker
from gen2balance.planning import code
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.machine import Machine
from gen2balance.planning.plan import make_plan
from gen2balance.store import Store
from gen2balance.workspace.folder import Workspace

pytestmark = pytest.mark.xdist_group("keys")
TARGETS = [f"results/{table}.csv" for table in ("main", "further", "variants", "defaults", "leaks")] + ["scores"]
PLANNED = f"""
import json
from support import Lab
plan = Lab(".").plan(*{TARGETS})
trained = {{job.key for job in plan.graph.jobs.values() if job.kind == "train"}}
rows = [e.row.name for e in plan.demand.experiments if any(stage.key in trained for stage in e.runs[0].stages)]
print(json.dumps([sorted({{job.kind for job in plan.graph.jobs.values()}}), sorted(set(rows)), plan.reasons]))
"""
FILES = {"row", "table"}
TRAINED = FILES | {"train", "evaluate"}
SCORED = {"score", "leaks"}
EVERY_ROW = "every row"


@pytest.fixture(scope="module")
def space(tmp_path_factory):
    space = released_workspace(tmp_path_factory.mktemp("keys"))
    space.run("gen2balance upgrade")
    seeds = space.experiments().settings.seeds
    space.build(*TARGETS)
    space.set({"seeds": [1]})  # Another seed fills the token caches, whose format-1 files are not read.
    for job in space.plan(*TARGETS).graph.jobs.values():
        if job.kind == "cache":
            job.run(Store(space.store))
    space.set({"seeds": seeds})
    return space


def planned(space, package):
    (script := package.folder.with_name("planned.py")).write_text(PLANNED)
    return space.json(f"{package.prefix}:{code.PACKAGE.parent.parent}/tests python {script}")


def test_the_released_code_is_recorded():
    """After an edit that changes no number, run `make keys`. See docs/extending.md for one that does."""
    assert code.Code().everything() == code.Code().released
    assert set(code.REVISIONS.values()) <= code.Code().released.keys()


def test_harmless_edits_rebuild_nothing(space, tmp_path):
    package = EditedPackage(tmp_path)
    for file, old, new in (
        ("features/vit.py", "all that is trained", "everything that is trained"),
        ("features/vit.py", "def logits(self, features: Tensor) -> Tensor:", "def logits(self, features):  # Plain."),
        ("features/vit.py", "cubes", "tubelets"),
        ("training/loop.py", "Lower train.lr", "Reduce train.lr"),
        ("training/loop.py", 'unit="step"', 'unit="batch"'),
        ("training/loop.py", "            bar.set_postfix", "            print(curve)\n            bar.set_postfix"),
        ("features/cache.py", "Caching views", "Storing views"),
        ("video/packets.py", "it has no frames", "it is empty"),
        ("video/reading.py", "def excerpt(", "def unused() -> None: ...\n\n\ndef excerpt("),
        ("training/losses.py", "def livt(", "def focal(counts):\n    return ce(counts)\n\n\ndef livt("),
        ("training/losses.py", "balanced_softmax, livt)", "balanced_softmax, livt, focal)"),
        ("config.py", "    doubt: Share = 0.0\n", "    doubt: Share = 0.0\n    margin: Amount = 0.0\n"),
        ("config.py", "    warmup_epochs: Whole = 5\n", "    warmup_epochs: Whole = 5\n    momentum: Share = 0.9\n"),
        ("training/loop.py", "losses.Loss] | None = None\n", "losses.Loss] | None = None\n    later: int = 0\n"),
        ("synthesis/recipe.py", "    hold: int = 1\n", '    decoder: str = "stock"\n    hold: int = 1\n'),
        ("features/architectures.py", "DINOV2, VIT)", 'DINOV2, VIT, Architecture("deit", "learned", {}))'),
        ("store.py", "LEASE_SECONDS = 120.0", "LEASE_SECONDS = 60.0"),
    ):
        package.edit(file, old, new)
    assert planned(space, package) == [[], [], []]


@pytest.mark.parametrize(
    ("file", "old", "new", "jobs", "rows"),
    [
        ("features/vit.py", "F.gelu(", "F.relu(", TRAINED | SCORED | {"cache"}, EVERY_ROW),
        ("hardware.py", 'precision == "bf16"', 'precision != "bf16"', TRAINED | SCORED | {"cache"}, EVERY_ROW),
        ("names.py", "digest(names, 15)", "digest(names, 14)", TRAINED | {"cache"}, EVERY_ROW),
        (
            "planning/clipsets.py",
            "views_for(len(own), cache)",
            "cache.min_views",
            TRAINED | SCORED,
            EVERY_ROW,
        ),
        ("names.py", '(?=[A-Z])", " "', '(?=[A-Z])", ""', TRAINED | {"score"}, ["li"]),
        ("training/losses.py", ".logit()", ".log()", TRAINED, ["livt"]),
        ("training/mixing.py", "decay: float = 0.25", "decay: float = 0.5", TRAINED, ["gen2balance-lmr", "lmr"]),
        ("training/heads.py", "(classes - 1)) ** 0.5", "classes) ** 0.5", TRAINED, ["ewb-fdr"]),
        ("features/sources.py", "repeats=self.repeats)", "repeats=1)", TRAINED, ["exact"]),
        ("features/architectures.py", '"crop_size"', '"crop_size", key_bias=False', TRAINED | {"cache"}, ["vjepa2"]),
        ("scoring/measures.py", "SHARPNESS = 2.0", "SHARPNESS = 3.0", TRAINED | {"score"}, ["weighted"]),
        ("features/frames.py", "[room // 2]", "[0]", FILES | {"evaluate"}, []),
        ("data/per_class.py", "100 * hits", "10 * hits", FILES, []),
        ("planning/tables.py", 'for name in names], "ce"', 'for name in names], "bsce"', {"table"}, []),
    ],
)
def test_a_real_edit_rebuilds_what_it_affects_and_says_why(space, tmp_path, file, old, new, jobs, rows):
    package = EditedPackage(tmp_path)
    package.edit(file, old, new)
    found_jobs, found_rows, reasons = planned(space, package)
    every_row = sorted({experiment.row.name for experiment in space.plan(*TARGETS).demand.experiments})
    assert (set(found_jobs), found_rows) == (jobs, every_row if rows == EVERY_ROW else rows)
    assert all(f"/{row}" in " ".join(reasons) for row in found_rows)
    if rows == ["livt"]:
        assert reasons == ["main/livt: the code of training.losses.livt changed."]


def test_a_release_keeps_its_keys_through_a_rewrite_unless_it_says_that_a_number_changed(space, tmp_path):
    package = EditedPackage(tmp_path)
    package.edit("training/losses.py", "_prior(counts).logit()", "_prior(counts).logit(eps=None)")
    package.edit("config.py", "    doubt: Share = 0.0\n", "    doubt: Share = 0.0\n    margin: Amount = 0.0\n")
    package.edit("training/loop.py", "stage.doubt * entropies", "stage.doubt * entropies + stage.margin")
    space.run(f"{package.prefix} python -m gen2balance.planning.code")
    assert planned(space, package)[1] == []
    package.edit("planning/code.py", "[str, str] = {}", '[str, str] = {"livt": "gen2balance.training.losses.livt"}')
    assert planned(space, package)[1] == ["livt"]
    package.edit("config.py", "margin: Amount = 0.0", "margin: Amount = 0.1")
    assert "ce" in planned(space, package)[1]


def test_an_edit_reaches_dvc_and_stops_a_queued_job(space, tmp_path):
    package, seen = EditedPackage(tmp_path), []
    for factor in ("256", "128"):
        package.edit("training/schedule.py", "REFERENCE_BATCH = 256", f"REFERENCE_BATCH = {factor}")
        space.run(f"{package.prefix} gen2balance survey")
        seen.append([(space.root / f"data/inputs/{name}.json").read_text() for name in ("clips", "models")])
    assert seen[0][0] == seen[1][0] and seen[0][1] != seen[1][1]
    job = replace(space.stages("main", "ce")[0], key="queued")
    worker.write_orders(tmp_path, [job], Store(space.store), [], code.Code())
    assert "code has changed since" in space.fails(
        f"{package.prefix} gen2balance work {tmp_path}/train/{job.name}.json"
    )


def test_each_precision_has_its_own_key_and_auto_takes_what_is_stored(lab):
    space = lab(B=0)

    def stage(machine, setting="auto"):
        workspace = Workspace(space.root).with_settings({"train.precision": setting})
        return Experiments(workspace, Machine(False, machine)).experiment("quick", "filled").runs[0].stages[0]

    for name in ("key", "cache_key"):
        half, full = (getattr(stage(machine), name) for machine in ("bf16", "fp32"))
        assert getattr(stage("fp32", "bf16"), name) == half != full == getattr(stage("bf16", "fp32"), name)
    space.set({"train.precision": "fp32"})
    space.build()
    space.set({"train.precision": "auto"})
    assert not make_plan(Experiments(Workspace(space.root), Machine(True, "bf16")), ["results/quick.csv"]).graph.jobs
    space.set({"train.precision": "bf16", "train.lr": 0.1})
    assert space.plan().reasons == [
        "quick/filled: its stage's lr went from 0.3 to 0.1; train.precision went from fp32 to bf16."
    ]


def test_every_key_covers_the_code_that_its_job_runs(tmp_path, monkeypatch):
    """Watches real jobs. Each function that runs must be plumbing, or must change the job's key when it changes."""
    space = released_workspace(tmp_path)
    space.run("rm -r .git/gen2balance/checkpoints .git/gen2balance/cache results")
    space.set({"train.epochs": 1, "train.stage2_epochs": 1, "methods": {"focal": {"stages": [{}]}}})
    space.set({"rows.defaults.repeated": {"method": "repeated"}, "rows.variants.exact.set": {"train.mode": "exact"}})
    targets = [*TARGETS, "results/table6.csv", "results/report.html"]
    space.set({"generator.backend": "sketch", "filter.text_weight": 0.5, "B": 10})
    space.set({"encoders": [str(random_models.encoder(kind, tmp_path / kind)) for kind in ("siglip", "vjepa2")]})
    monkeypatch.setattr("gen2balance.training.move.STEPS", 1)
    targets += ["results/best.csv", "results/heads.csv", "results/advice.csv"]
    plan, store, called = space.plan(*targets), Store(space.store), set()

    def watch(frame, event, _):
        name = frame.f_code.co_qualname.partition(".<locals>")[0]
        if event == "call" and frame.f_globals.get("__name__", "").startswith("gen2balance."):
            importing = not frame.f_code.co_flags & 1 or name.startswith(("<", "__create_fn__"))
            importing |= name.endswith("__annotate__")
            called.update([] if importing else [f"{frame.f_globals['__name__']}.{name}"])

    ran = {}
    for job in plan.graph.jobs.values():
        called.clear()
        threading.setprofile(watch), sys.setprofile(watch)
        try:
            job.run(store)
        finally:
            threading.setprofile(None), sys.setprofile(None)
        ran[job] = {name for name in called if not any(f"{name}.".startswith(f"{p}.") for p in code.PLUMBING)}

    # With nothing on record as released, `Code` gives every definition that a key covers. Untaken branches stay out.
    keyed = code.Code()
    monkeypatch.setattr("gen2balance.fingerprint.reach.Reach.changes", lambda self, known: self.hashes)
    methods = {run.test_key: e for e in plan.demand.experiments for run in e.runs}
    covered = {
        "cache": lambda job: keyed.tokens(job.settings),
        "train": lambda job: keyed.stage(job.settings, job.stage, job.own_loss),
        "evaluate": lambda job: keyed.test(
            job.settings, space.experiments()._method(methods[job.models[0].key].row, job.settings)
        ),
        "embed": lambda job: keyed.embeddings(),
        "head": lambda job: keyed.head(type(job)),
        "move": lambda job: keyed.head(type(job)),
        "score": lambda job: keyed.score(
            plan.demand.experiments[0].settings, type(job.question), list(job.encoders), reads_names=True
        ),
    }
    tree = SourceTree({"gen2balance": code.PACKAGE})
    checked = set()
    for job, names in ran.items():
        if job.kind in covered:
            assert len(names) > 10 and names - covered[job.kind](job).keys() == set(), job.id
        elif job in plan.results.values():
            root = f"{type(job).__module__}.{type(job).__name__}.run"
            printed_only = {"gen2balance.report.leaks.LeakResult.summary"}
            assert names and names - tree.reach([root], code.PLUMBING).hashes.keys() <= printed_only, job.id
        checked.add(job.kind)
    assert {name for name, kind in kinds().items() if kind.keyed_by_code} - {"round"} == covered.keys() <= checked


def hashes(tmp_path, text, roots=("m.run",), **options):
    (tmp_path / "m.py").write_text(text)
    return SourceTree({}, tmp_path).reach(roots, **options)


SAMPLE = """
import math as library
SCALE = 2
class Base:
    def size(self): return 1
class Thing(Base):
    def size(self): return 2
    def unused(self): return 3
def rare(): return 4
def run(flag):
    first, second = Thing(), SCALE
    return f"{first.size():>{second}}{second!r}" + str(library.e) + (rare() if flag else "")
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 2.0"),
        ("SCALE = 2", "SCALE = 2\nSCALE += 1"),
        ("import math as", "import cmath as"),
        ("    def size(self): return 2\n", ""),
        ("    def unused", "    def __len__"),
        ("SCALE = 2", "SCALE = 2\nlibrary.e = 3"),
        ("first, second =", "second, first ="),
        ("str(library", "repr(library"),
        ("!r", "!s"),
    ],
)
def test_a_change_that_hides_from_the_call_graph_is_seen(tmp_path, old, new):
    before, after = hashes(tmp_path, SAMPLE), hashes(tmp_path, SAMPLE.replace(old, new))
    assert after.changes(before.hashes) and before.changes(after.hashes)


def test_a_branch_is_left_out_only_while_its_caller_is_as_released(tmp_path):
    released = hashes(tmp_path, SAMPLE).hashes
    assert "m.rare" not in hashes(tmp_path, SAMPLE, unused={"m.rare"}, known=released).hashes
    assert "m.rare" in hashes(tmp_path, SAMPLE.replace("if flag", "if True"), unused={"m.rare"}, known=released).hashes
