"""`gen2balance review --blind` and `--results`: the study's key and its raters' files."""

import csv
import json
import random
import secrets
from pathlib import Path
from typing import NamedTuple

from gen2balance.errors import UserError, note
from gen2balance.evaluation import study
from gen2balance.features.layout import Example
from gen2balance.files import check_format, file_hash, read_json, read_text, update
from gen2balance.names import tag
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.selection import Selection
from gen2balance.report.formats import as_csv
from gen2balance.report.worklist import Item, Worklist
from gen2balance.scoring import verdicts
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.judgements import STUDY

FORMAT = 2
DEFAULT_CLIPS = 500


class Study(NamedTuple):
    folder: Path
    id: str
    """Stands beside each answer, since answers go by a trial's number. A study of format 1 has none."""
    trials: list[study.Trial]

    @classmethod
    def read(cls, folder: Path) -> "Study":
        if not (file := folder / "key.json").exists():
            raise UserError("There is no study yet. Start one with `gen2balance review --blind RATER`.")
        key = read_json(file)
        check_format(key.get("format"), FORMAT, file)
        return cls(folder, key.get("id", ""), [study.Trial(*trial) for trial in key["trials"]])

    @property
    def files(self) -> list[Path]:
        return sorted(self.folder.glob("rater-*.csv"))

    def answers(self, file: Path) -> dict[str, str]:
        said = {row["trial"]: row["verdict"] for row in _rows(file) if row.get("study", "") == self.id}
        return {trial: verdict for trial, verdict in said.items() if verdict != "none"}

    def save(self, file: Path, said: dict[str, str]) -> None:
        stamp = [self.id] if self.id else []
        header = ["trial", "verdict", "study"] if self.id else ["trial", "verdict"]
        verdicts.append(file, header, *([trial, verdict, *stamp] for trial, verdict in said.items()))

    def foreign_files(self) -> list[Path]:
        """Those that hold only answers to another study."""
        return [file for file in self.files if all(row.get("study", "") != self.id for row in _rows(file))]

    def set_aside_foreign_files(self) -> None:
        for file in self.foreign_files():
            kept = self.folder / "earlier" / f"{file.stem}.{file_hash(file)[:8]}.csv"
            kept.parent.mkdir(exist_ok=True)
            file.replace(kept)
            note(f"{file.name} answers an earlier study, so it has moved to {kept}.")


def _rows(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(read_text(file).splitlines())) if file.exists() else []


def _open(folder: Path, drawn: list[study.Trial], count: int | None) -> Study:
    """The study that is there, or else `drawn`. One that nobody has answered yet gives way to another size."""
    if (folder / "key.json").exists():
        found = Study.read(folder)
        if count is None or len(found.trials) in (count, len(drawn)):
            return found
        if any(map(found.answers, found.files)):
            raise UserError(
                f"The study has {len(found.trials)} clips and has been answered, so --clips {count} cannot apply. "
                f"Leave --clips out to go on with it, or move {STUDY} away to start another."
            )
    if not drawn:
        raise UserError("A study needs a class that has both real and generated clips.")
    if count and len(drawn) != count:
        note(f"The study has {len(drawn)} clips, since they come in pairs of a real and a generated one of a class.")
    key = {"format": FORMAT, "id": secrets.token_hex(4), "trials": drawn}
    update(folder / "key.json", json.dumps(key, indent=1))
    return Study.read(folder)


def worklist(
    experiments: Experiments, made: dict[str, Selection], count: int | None, rater: str, place: Path
) -> tuple[Worklist, Path]:
    """With the rater's file. The trials are drawn once, and every rater gets them in an order of their own."""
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

    drawn = study.design(by_class(real), by_class(generated), count or DEFAULT_CLIPS)
    found = _open(workspace.root / STUDY, drawn, count)
    found.set_aside_foreign_files()
    paths = {example.uid: example.path for example in real + generated}
    if any(trial.clip not in paths for trial in found.trials):
        raise UserError(
            f"The study in {STUDY} has clips that these settings do not use. Restore them, or move it away."
        )
    items = [Item(str(number), paths[trial.clip], trial.shown) for number, trial in enumerate(found.trials)]
    random.Random(tag(rater)).shuffle(items)
    file = found.folder / f"rater-{tag(rater)}.csv"
    return Worklist(items, [], found.answers(file), lambda said: found.save(file, said), place), file


def print_results(workspace: Workspace) -> None:
    """The table goes to standard output as CSV, and what it means to standard error."""
    found = Study.read(workspace.root / STUDY)
    for file in found.foreign_files():
        note(f"{file.name} answers an earlier study, and is not counted.")
    raters = {file.stem.removeprefix("rater-"): said for file in found.files if (said := found.answers(file))}
    if not raters:
        print("No trial has been answered yet.")
        return
    print(as_csv(study.score(found.trials, list(raters.values()))).strip(), flush=True)
    note(study.explain(len(found.trials), raters))
