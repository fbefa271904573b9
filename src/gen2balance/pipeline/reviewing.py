"""`gen2balance review`: which clips to show, and where the answers go."""

import csv
import json
import random
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from gen2balance import device, hub
from gen2balance.errors import UserError, note
from gen2balance.evaluation import study
from gen2balance.files import read_json, read_text, tag, update
from gen2balance.pipeline.clipsets import VERDICTS
from gen2balance.pipeline.planner import Planner
from gen2balance.pipeline.supply import Lot, uid
from gen2balance.pipeline.workspace import Workspace
from gen2balance.report.formats import as_csv
from gen2balance.report.pages import caption
from gen2balance.report.review import Item, Review
from gen2balance.scoring import verdicts
from gen2balance.store import Shelf

STUDY = "data/study"
SCORED_HERE = 2000
"""With more clips than this, scoring is a job for a GPU."""


def _scores(planner: Planner, lots: dict[str, Lot]) -> dict[str, Any]:
    store, score = planner.workspace.store, planner.designer.quality(planner.settings, lots)
    if not store.result(score.key).exists():
        if sum(len(lot.ids) for lot in lots.values()) > SCORED_HERE or "train" in planner.workspace.survey.absent:
            note("The clips are not scored, so they come in order. `snakemake scores` puts the worst first.")
            return {}
        from gen2balance.pipeline import learning

        for encoder in score.encoders:
            hub.obtain(getattr(planner.settings.scoring, encoder), store)
        device.one_thread_each()
        learning.score(store, planner.scheduler.score(score)[0].recipe())
    return read_json(store.result(score.key))


def _items(planner: Planner, lots: dict[str, Lot]) -> list[Item]:
    scores, records = _scores(planner, lots), cache(Shelf.records)

    def about(shelf: Shelf, clip: str) -> str:
        return f"{caption(scores.get(uid(shelf, clip)), records(shelf).get(clip, [{}])[-1])} ({shelf}/{clip})"

    clips = [(name, lot.line.shelf, clip) for name, lot in lots.items() for clip in lot.ids]
    clips.sort(key=lambda found: scores[uid(*found[1:])]["quality"] if scores else 0)
    return [
        Item(f"{shelf}/{clip}", f"{shelf.folder}/{clip}.mp4", name, partial(about, shelf, clip))
        for name, shelf, clip in clips
    ]


def _trials(workspace: Workspace) -> list[study.Trial]:
    if not (key := workspace.root / STUDY / "key.json").exists():
        raise UserError("There is no study yet. Start one with `gen2balance review --blind RATER`.")
    return [study.Trial(*trial) for trial in read_json(key)["trials"]]


def _blind_items(planner: Planner, lots: dict[str, Lot], count: int, rater: str) -> list[Item]:
    """The trials are drawn once, and every rater gets them in an order of their own."""
    workspace, sets, views = planner.workspace, planner.designer.sets, planner.settings.cache
    if "train" in workspace.survey.absent:
        raise UserError(workspace.survey.absent["train"])
    real, made = sets.real("train", views).examples(), sets.generated(lots, views, rejected=True).examples()
    if not (key := workspace.root / STUDY / "key.json").exists():
        by_class = [{name: list[str]() for name in sets.classes} for _ in (real, made)]
        for clips, examples in zip(by_class, (real, made), strict=True):
            for example in examples:
                clips[sets.classes[example.label]].append(example.uid)
        update(
            key, json.dumps({"format": 1, "trials": study.design(by_class[0], by_class[1], max(2, count))}, indent=1)
        )
    paths, trials = {example.uid: example.path for example in real + made}, _trials(workspace)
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


def serve(planner: Planner, port: int, rater: str | None, count: int) -> None:
    every = planner.supply.lots(planner.settings)
    lots = {name: replace(lot, ids=[clip for clip in lot.ids if clip in lot.line.made]) for name, lot in every.items()}
    if not any(lot.ids for lot in lots.values()):
        raise UserError("There are no generated clips to review yet. Run `snakemake clips`.")
    if rater:
        file = planner.workspace.root / STUDY / f"rater-{tag(rater)}.csv"
        server = Review(
            port, _blind_items(planner, lots, count, tag(rater)), _answers(file), _saver(file, "trial"), blind=True
        )
    else:
        file = planner.workspace.root / VERDICTS
        server = Review(port, _items(planner, lots), verdicts.read(file), _saver(file, "clip"), blind=False)
    print(f"Open {server.url}\nEach answer is saved at once to {file}. Ctrl-C stops.", flush=True)
    with server:
        server.serve_forever()
