"""`gen2balance check`: everything that can be known to be wrong before a run."""

from collections import Counter
from typing import Any

from gen2balance.errors import UserError
from gen2balance.pipeline.planner import Planner
from gen2balance.pipeline.workspace import Workspace


def check(workspace: Workspace) -> dict[str, Any]:
    """`problems` are faults of the settings or the data. `before_running` depends on the machine and the budget."""
    found: dict[str, Any] = {"classes": {}, "problems": [], "before_running": [], "notes": [], "ok": False}
    try:
        survey = workspace.survey
        manifest, tests = survey.manifest, Counter(clip.label for clip in survey.manifest.split("test"))
        found["classes"] = {
            name: {"train": count, "test": tests[name], "group": manifest.groups[name]}
            for name, count in sorted(manifest.counts.items(), key=lambda item: -item[1])
        }
        skipped = [note for note in survey.notes if note.startswith("Left out ")]
        found["notes"] = [note for note in survey.notes if not note.startswith("Left out ")]
        faults = survey.errors or ([] if manifest.clips else list(dict.fromkeys(survey.absent.values())))
        if not faults:
            planner = Planner(workspace)
            planner.scheduler.jobs([e for table in planner.settings.tables for e in planner.experiments(table)])
            faults = list(planner.board.obstacles)
            found["before_running"] = [o for o in planner.obstacles(gpu=has_gpu(workspace)) if o not in faults]
        found |= {"problems": faults + skipped, "ok": not faults}
    except UserError as error:
        found["problems"] = [str(error)]
    return found


def has_gpu(workspace: Workspace) -> bool:
    from gen2balance.pipeline import gpus

    return workspace.settings.executor == "slurm" or bool(gpus.visible())
