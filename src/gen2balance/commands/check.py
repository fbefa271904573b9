"""`gen2balance check`: everything that can be known to be wrong before a run."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gen2balance.config import Backbone
from gen2balance.errors import UserError, bullets
from gen2balance.features.vetting import check_backbone
from gen2balance.pipeline.executors import experiments_of
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.plan import make_plan
from gen2balance.planning.targets import table_file
from gen2balance.planning.usage import describe_unused, unused_clips
from gen2balance.workspace import links, upgrade
from gen2balance.workspace.folder import Workspace

CLASSES_AT_EACH_END = 15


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


def _row_faults(experiments: Experiments) -> tuple[list[str], list[str]]:
    """What is wrong with the listed rows and the user's own, and which of their backbones could not be looked at."""
    settings = experiments.settings
    faults = []
    backbones: dict[Backbone, None] = {}
    for table in dict.fromkeys([*settings.tables, *settings.rows]):
        try:
            names = [row.name for row in experiments.rows(table)]
        except UserError as error:
            faults.append(str(error))
            continue
        for name in names if table in settings.tables else settings.rows[table]:
            try:
                experiment = experiments.experiment(table, name)
            except UserError as error:
                faults.append(f"rows.{table}.{name}: {error}" if name in settings.rows.get(table, ()) else str(error))
                continue
            if not experiment.heads and not experiment.done(experiments.workspace.store):
                backbones[experiment.settings.backbone] = None
    unknown: list[str] = []
    for backbone in backbones:
        try:
            unknown += filter(None, [check_backbone(backbone, experiments.workspace.store)])
        except UserError as error:
            faults.append(str(error))
    return list(dict.fromkeys(faults)), unknown


def check(workspace: Workspace) -> Findings:
    found = Findings()
    try:
        upgrade.require_current(workspace)
        survey = workspace.survey
        manifest = survey.manifest
        tests = Counter(clip.label for clip in manifest.scored)
        for name, count in sorted(manifest.all_counts.items(), key=lambda item: -item[1]):
            found.classes[name] = ClassSize(count, tests[name], manifest.groups.get(name, "few"))
        notes = survey.notes
        faults = survey.errors or ([] if manifest.clips else list(dict.fromkeys(survey.absent.values())))
        if not faults:
            links.adopt(workspace)
            experiments = experiments_of(workspace)
            faults, found.before_running = _row_faults(experiments)
            if not faults:
                plan = make_plan(experiments, map(table_file, workspace.settings.tables))
                faults = plan.problems
                notes = plan.notes + [f"Will be trained again: {reason}" for reason in plan.reasons]
                notes += describe_unused(unused_clips(experiments))
                found.before_running += plan.conditions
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
        sections = {"Problems:": found.problems, "Before a run here:": found.before_running, "Notes:": found.notes}
        for title, lines in sections.items():
            if lines:
                print(bullets(title, lines))
        sizes = [f"{s.train:>7} train {s.test:>6} test  {s.group:<8} {name}" for name, s in found.classes.items()]
        if len(sizes) > 2 * CLASSES_AT_EACH_END:
            hidden = len(sizes) - 2 * CLASSES_AT_EACH_END
            sizes[CLASSES_AT_EACH_END:-CLASSES_AT_EACH_END] = [f"    ... {hidden:,} more classes, which --json lists"]
        print(*sizes, "The settings and the data are sound." if found.ok else "This workspace cannot run.", sep="\n")
    return 0 if found.ok else 2
