"""`gen2balance review`: which clips to show, and where the answers go."""

import csv
import json
import random
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from gen2balance import hub
from gen2balance.clipdir import ClipDir
from gen2balance.errors import UserError, note
from gen2balance.evaluation import study
from gen2balance.features.layout import Example
from gen2balance.files import read_json, read_text, update
from gen2balance.names import clip_uid, tag
from gen2balance.pipeline.gpus import machine_for
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.selection import Selection
from gen2balance.report.formats import as_csv
from gen2balance.report.pages import caption
from gen2balance.report.review import Item, Review
from gen2balance.scoring import verdicts
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.judgements import STUDY, Judgements
from gen2balance.workspace.links import open_workspace

SCORED_HERE = 2000
"""With more clips than this, scoring is a job for a GPU."""


def _scores(experiments: Experiments, made: dict[str, Selection]) -> dict[str, Any]:
    workspace = experiments.workspace
    score = experiments.quality(experiments.settings, made)
    if not score.done(workspace.store):
        if sum(len(selection.ids) for selection in made.values()) > SCORED_HERE or "train" in workspace.survey.absent:
            note("The clips are not scored, so they come in order. `snakemake scores` puts the worst first.")
            return {}
        for model in score.models:
            hub.obtain(model, workspace.store)
        score.run(workspace.store)
    return read_json(workspace.store.result(score.key))


def _items(experiments: Experiments, made: dict[str, Selection]) -> list[Item]:
    """Worst first."""
    scores = _scores(experiments, made)
    records = cache(ClipDir.records)

    def about(clip_dir: ClipDir, clip: str) -> str:
        score = scores.get(clip_uid(str(clip_dir), clip))
        return f"{caption(score, records(clip_dir).get(clip, [{}])[-1])} ({clip_dir}/{clip})"

    clips = [(name, selection.source.clip_dir, clip) for name, selection in made.items() for clip in selection.ids]
    if scores:
        clips.sort(key=lambda found: scores[clip_uid(str(found[1]), found[2])]["quality"])
    return [
        Item(f"{clip_dir}/{clip}", made[name].source.path(clip), name, partial(about, clip_dir, clip))
        for name, clip_dir, clip in clips
    ]


def _trials(workspace: Workspace) -> list[study.Trial]:
    if not (key := workspace.root / STUDY / "key.json").exists():
        raise UserError("There is no study yet. Start one with `gen2balance review --blind RATER`.")
    return [study.Trial(*trial) for trial in read_json(key)["trials"]]


def _blind_items(experiments: Experiments, made: dict[str, Selection], count: int, rater: str) -> list[Item]:
    """The trials are drawn once, and every rater gets them in an order of their own."""
    workspace = experiments.workspace
    sets = experiments.clip_sets
    if "train" in workspace.survey.absent:
        raise UserError(workspace.survey.absent["train"])
    real = sets.real("train", experiments.settings.cache).examples(workspace.store)
    generated = sets.generated(made, experiments.settings.cache, with_rejected=True).examples(workspace.store)

    def by_class(examples: list[Example]) -> dict[str, list[str]]:
        uids: dict[str, list[str]] = {name: [] for name in sets.classes}
        for example in examples:
            uids[sets.classes[example.label]].append(example.uid)
        return uids

    key = workspace.root / STUDY / "key.json"
    if not key.exists():
        drawn = study.design(by_class(real), by_class(generated), max(2, count))
        update(key, json.dumps({"format": 1, "trials": drawn}, indent=1))
    paths = {example.uid: example.path for example in real + generated}
    trials = _trials(workspace)
    if any(trial.clip not in paths for trial in trials):
        raise UserError(
            f"The study in {STUDY} has clips that these settings do not use. Restore them, or move it away."
        )
    items = [Item(str(number), paths[trial.clip], trial.shown) for number, trial in enumerate(trials)]
    return random.Random(rater).sample(items, len(items))


def _answers(file: Path) -> dict[str, str]:
    lines = read_text(file).splitlines() if file.exists() else []
    said = {row["trial"]: row["verdict"] for row in csv.DictReader(lines)}
    return {trial: verdict for trial, verdict in said.items() if verdict != "none"}


def study_results(workspace: Workspace) -> str:
    raters = [_answers(file) for file in sorted((workspace.root / STUDY).glob("rater-*.csv"))]
    return as_csv(study.score(_trials(workspace), raters)).strip() or "No trial has been answered yet."


def _saver(file: Path, column: str) -> Callable[[str, str], None]:
    return lambda name, verdict: verdicts.append(file, [column, "verdict"], [name, verdict])


def serve(workspace: Workspace, port: int, rater: str | None, count: int) -> None:
    experiments = Experiments(workspace, machine_for(workspace.settings))
    made = {
        name: replace(selection, ids=[clip for clip in selection.ids if clip in selection.source.made])
        for name, selection in experiments.selector.fill(workspace.settings).items()
    }
    if not any(selection.ids for selection in made.values()):
        raise UserError("There are no generated clips to review yet. Run `snakemake clips`.")
    judgements = Judgements(workspace)
    judgements.show()
    if rater:
        file = workspace.root / STUDY / f"rater-{tag(rater)}.csv"
        items = _blind_items(experiments, made, count, tag(rater))
        server = Review(port, items, _answers(file), _saver(file, "trial"), blind=True)
    else:
        file = workspace.home / verdicts.FILE
        server = Review(port, _items(experiments, made), verdicts.read(file), _saver(file, "clip"), blind=False)
    print(f"Open {server.url}\nEach answer is saved at once to {file}. Ctrl-C stops.", flush=True)
    try:
        with server:
            server.serve_forever()
    finally:
        judgements.save()


def run(port: int, rater: str | None, count: int, *, results: bool) -> None:
    if results:
        print(study_results(open_workspace()))
    else:
        serve(open_workspace(), port, rater, count)
