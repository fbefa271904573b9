"""`gen2balance check`: everything that can be known to be wrong before a run."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gen2balance.errors import UserError, bullets
from gen2balance.pipeline.gpus import machine_for
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.plan import make_plan
from gen2balance.planning.targets import table_file
from gen2balance.planning.usage import describe_unused, unused_clips
from gen2balance.workspace import links, upgrade
from gen2balance.workspace.folder import Workspace


@dataclass(frozen=True)
class ClassSize:
    train: int
    test: int
    group: str


@dataclass
class Findings:
    classes: dict[str, ClassSize] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    """Faults of the settings or the data."""
    before_running: list[str] = field(default_factory=list)
    """What depends on this machine, or on the budget."""
    notes: list[str] = field(default_factory=list)
    ok: bool = False


def check(workspace: Workspace) -> Findings:
    found = Findings()
    try:
        upgrade.require_current(workspace)
        survey = workspace.survey
        manifest = survey.manifest
        tests = Counter(clip.label for clip in manifest.split("test"))
        for name, count in sorted(manifest.counts.items(), key=lambda item: -item[1]):
            found.classes[name] = ClassSize(count, tests[name], manifest.groups[name])
        notes = survey.notes
        faults = survey.errors or ([] if manifest.clips else list(dict.fromkeys(survey.absent.values())))
        if not faults:
            links.adopt(workspace)
            experiments = Experiments(workspace, machine_for(workspace.settings))
            plan = make_plan(experiments, map(table_file, workspace.settings.tables))
            faults = plan.problems
            notes = plan.notes + [f"Will be trained again: {reason}" for reason in plan.reasons]
            notes += describe_unused(unused_clips(experiments))
            found.before_running = list(plan.conditions)
        found.notes = [note for note in notes if not note.startswith("Left out ")]
        found.problems = faults + [note for note in notes if note.startswith("Left out ")]
        found.ok = not faults
    except UserError as error:
        found.problems = [str(error)]
    return found


def run(*, as_json: bool) -> int:
    found = check(Workspace.around(Path.cwd()))
    if as_json:
        print(json.dumps(asdict(found), indent=1))
    else:
        for name, size in found.classes.items():
            print(f"{size.train:>7} train {size.test:>6} test  {size.group:<8} {name}")
        sections = {"Notes:": found.notes, "Before a run here:": found.before_running, "Problems:": found.problems}
        for title, lines in sections.items():
            if lines:
                print(bullets(title, lines))
        print("The settings and the data are sound." if found.ok else "This workspace cannot run.")
    return 0 if found.ok else 2
