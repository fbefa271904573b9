"""`gen2balance review`: which clips to show, and where the answers go."""

import os
import secrets
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from gen2balance import hub
from gen2balance.clipdir import ClipDir
from gen2balance.commands import study
from gen2balance.errors import UserError, note
from gen2balance.files import read_json
from gen2balance.names import clip_uid, digest, tag
from gen2balance.pipeline.executors import experiments_of
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.selection import Selection
from gen2balance.report.pages import caption
from gen2balance.report.review import Review
from gen2balance.report.specs import SHOWN
from gen2balance.report.worklist import ClassGuide, Item, Worklist
from gen2balance.scoring import verdicts
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.judgements import Judgements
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

    clips = [(selection.source, clip) for selection in made.values() for clip in selection.ids]
    if scores:
        clips.sort(key=lambda found: scores[clip_uid(str(found[0].clip_dir), found[1])]["quality"])
    return [
        Item(
            f"{source.clip_dir}/{clip}",
            source.path(clip),
            source.name,
            partial(about, source.clip_dir, clip),
            is_stored=not source.collection.is_pool,
        )
        for source, clip in clips
    ]


def _guide(experiments: Experiments, name: str, selection: Selection) -> ClassGuide:
    survey = experiments.workspace.survey
    real = [] if "train" in survey.absent else experiments.selector.real_clips("train", name)[:SHOWN]
    source = selection.source
    return ClassGuide(name, lambda: source.corrected or source.prompt_log.profile(), list(map(survey.path, real)))


def _worklist(experiments: Experiments, made: dict[str, Selection], place: Path) -> tuple[Worklist, Path]:
    file = experiments.workspace.home / verdicts.FILE
    guides = [_guide(experiments, name, made[name]) for name in sorted(made, key=str.casefold) if made[name].ids]

    def save(said: dict[str, str]) -> None:
        verdicts.append(file, ["clip", "verdict"], *map(list, said.items()))

    return Worklist(_items(experiments, made), guides, verdicts.read(file), save, place), file


def _token(file: Path) -> str:
    """Kept where only this user can read it, so that an open page still works after a restart."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(file, os.O_RDWR | os.O_CREAT, 0o600), "r+") as kept:
        token = kept.read()
        if not token:
            token = secrets.token_urlsafe(16)
            kept.write(token)
    return token


def serve(workspace: Workspace, port: int, rater: str | None, count: int | None) -> None:
    experiments = experiments_of(workspace)
    made = {
        name: replace(selection, ids=[clip for clip in selection.ids if clip in selection.source.made])
        for name, selection in experiments.selector.fill(workspace.settings).items()
    }
    if not any(selection.ids for selection in made.values()):
        raise UserError("There are no generated clips to review yet. Run `snakemake clips`.")
    judgements = Judgements(workspace)
    judgements.show()
    own = workspace.store.cache / f"review-{digest([os.getuid(), str(workspace.home), rater and tag(rater)])}"
    place = own.with_suffix(".json")
    if rater:
        worklist, file = study.worklist(experiments, made, count, rater, place)
    else:
        worklist, file = _worklist(experiments, made, place)
    server = Review(port, worklist, _token(own.with_suffix(".token")))
    print(f"Open {server.url}\nEach answer is saved at once to {file}. Ctrl-C stops.", flush=True)
    try:
        with server:
            server.serve_forever()
    finally:
        judgements.save()


def run(port: int, rater: str | None, count: int | None, *, results: bool) -> None:
    if rater is not None and not rater.strip():
        raise UserError("--blind needs the rater's name.")
    if count is not None and (rater is None or count < 2):
        raise UserError("--clips is the size of a study, so it needs --blind RATER and a number of at least 2.")
    if results:
        study.print_results(open_workspace())
    else:
        serve(open_workspace(), port, rater, count)
