"""`gen2balance survey`: the first DVC stage, which tells the later ones whether what they depend on has changed."""

import json

from gen2balance import config
from gen2balance.files import file_hash, names_in, update
from gen2balance.jobs.row import WriteRow
from gen2balance.jobs.table import WriteTable
from gen2balance.names import digest
from gen2balance.pipeline.executors import experiments_of
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.plan import Plan, make_plan
from gen2balance.planning.targets import table_file
from gen2balance.workspace import ledger, links
from gen2balance.workspace.folder import MANIFEST, Workspace
from gen2balance.workspace.tracked import TRACKED

INPUTS = "data/inputs"


def _clips(plan: Plan, workspace: Workspace) -> str:
    held = ledger.held(workspace.store).only(workspace.owns)
    for source, ids in plan.missing.items():
        held.clips[str(source.clip_dir)] = held.clips.get(str(source.clip_dir), 0) + len(ids)
    for job in plan.writers:
        for wanted in job.classes:
            log = job.log(wanted, workspace.store)
            held.prompts[str(log)] = max(wanted.count, len(log))
    published = workspace.published_pool()
    copied = sorted(clip for ids in plan.clips.values() for clip in ids & published)
    return digest([held.prompts, held.clips, copied, names_in(workspace.store.root / "prompts" / "released")])


def _models(plan: Plan, workspace: Workspace) -> list[object]:
    stored = {name.partition(".")[0] for name in names_in(workspace.root / TRACKED["checkpoints"] / "models")}
    wanted = {key for experiment in plan.demand.experiments for run in experiment.runs for key in run.model_keys}
    tables = {job.name: job.key for job in plan.results.values() if isinstance(job, WriteTable)}
    return [digest(sorted(stored | wanted)), tables]


def _causes(experiments: Experiments) -> str:
    """With a budget, what a run will make is not known until it ends. So this covers all that could decide it."""
    workspace = experiments.workspace
    code = experiments.keys.code
    rows = [row for table in workspace.settings.tables for row in experiments.rows(table)]
    losses = {stage.loss.partition(":")[0] for own in workspace.settings.methods.values() for stage in own.stages}
    own = [file_hash(workspace.root / file) for file in sorted(losses) if (workspace.root / file).is_file()]
    return digest(
        [
            config.load(workspace.root / "params.yaml").model_dump(),
            [workspace.manifest.clips, experiments.frozen.descriptions, [row.name for row in rows]],
            [workspace.encoder_identity(model) for model in workspace.settings.encoders],
            [code.everything(), code.result_file(WriteTable), code.result_file(WriteRow), own],
        ]
    )


def survey(workspace: Workspace) -> None:
    """DVC cannot watch the real videos, the code or the store, so this writes their fingerprints for it.

    Each covers what is held together with what is needed, and so is the same before and after the work is done.
    """
    experiments = experiments_of(workspace)
    plan = make_plan(experiments, ["clips", *map(table_file, workspace.settings.tables)])
    links.link_out(workspace)  # DVC then sees any verdict or rival that it has not versioned.
    manifest = workspace.root / MANIFEST
    if workspace.manifest.clips or not manifest.exists():  # A benchmark's clips can be shared without its videos.
        workspace.manifest.save(manifest)
    if workspace.settings.fill.budget:
        fingerprints: list[object] = [_causes(experiments)] * 2
    else:
        fingerprints = [_clips(plan, workspace), _models(plan, workspace)]
    for name, fingerprint in zip(("clips", "models"), fingerprints, strict=True):
        update(workspace.root / INPUTS / f"{name}.json", json.dumps(fingerprint) + "\n")


def run() -> None:
    survey(links.open_workspace())
