"""`gen2balance try`: the first few clips of one class, beside its real ones."""

import difflib
import subprocess
import sys

from gen2balance.errors import UserError, note
from gen2balance.jobs.trial import WriteTrial
from gen2balance.names import identity
from gen2balance.pipeline.executors import experiments_of
from gen2balance.planning.results import Results
from gen2balance.report.trial import Trial
from gen2balance.synthesis.generators import has_presets
from gen2balance.synthesis.recipe import TURBO_OFFER
from gen2balance.workspace.links import open_workspace
from gen2balance.workspace.renames import folder_of

MOST = 100


def run(name: str, count: int, profile: str | None) -> int:
    workspace = open_workspace()
    classes = {identity(known): known for known in workspace.manifest.all_counts}
    if identity(name) not in classes:
        close = [classes[known] for known in difflib.get_close_matches(identity(name), classes, 1)]
        advice = f"Did you mean `{close[0]}`?" if close else "`gen2balance check` lists them."
        raise UserError(f"The data set has no class `{name}`. {advice}")
    if not 1 <= count <= MOST:
        raise UserError(f"A trial is of 1 to {MOST} clips.")
    generator = workspace.settings.generator
    if has_presets(generator) and workspace.settings.dataset.benchmark == "none":
        note(f"Trying the {generator.preset} preset. {TURBO_OFFER}")
    folder = folder_of(workspace, classes[identity(name)])
    page = WriteTrial.output.format(folder=folder, clips=count)
    options = ["--profile", profile or f"workflow/profiles/{workspace.settings.executor}", "--quiet", "rules"]
    if status := subprocess.call([sys.executable, "-m", "snakemake", page, *options], cwd=workspace.root):
        return status
    job = Results(experiments_of(workspace)).trial(folder, count)
    trial = Trial(workspace.store, job.trial, job.scores)
    for number, clip in enumerate(trial.made, 1):
        print(f"{number}. {clip.name}")
    print(f"{trial.speed} They count toward the fill. See them beside real ones: {workspace.root / page}".strip())
    return 0
