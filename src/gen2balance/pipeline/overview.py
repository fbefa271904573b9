"""Plans results/report.html and results/leaks.csv."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from gen2balance.errors import UserError
from gen2balance.files import digest
from gen2balance.pipeline import keys, tables
from gen2balance.pipeline.experiments import Score
from gen2balance.pipeline.planner import Output, Planner

Recipe = dict[str, Any]
SHOWN = 3


def leaks_output(planner: Planner, score: Score) -> Output:
    return Output(digest([score.key, keys.code("report")]), [planner.workspace.root / "results" / "leaks.csv"])


def leaks_recipe(planner: Planner, score: Score) -> Recipe:
    classes, made = planner.designer.sets.classes, score.clips["made"].examples()
    tests = {
        clip.sha256[:16]: [clip.path, clip.label, planner.workspace.survey.path(clip)]
        for clip in planner.manifest.split("test")
    }
    generated = {
        e.uid: ["/".join(e.path.rsplit("/", 3)[1:]).removesuffix(".mp4"), classes[e.label], e.path] for e in made
    }
    return {"key": leaks_output(planner, score).key, "score": score.key, "test": tests, "generated": generated}


class Overview:
    def __init__(self, planner: Planner, building: Sequence[str]) -> None:
        """A result counts if it is current, or if this run is about to make it so."""
        self.planner, store, folder = planner, planner.workspace.store, planner.workspace.root / "results"
        self.tables: list[str] = []
        self.stale: list[str] = []
        self.leaks: Score | None = None
        for name in dict.fromkeys([*tables.BUILDERS, *planner.settings.rows, "leaks"]):
            if name in building or (folder / f"{name}.csv").exists():
                with suppress(UserError):  # The settings may no longer allow it.
                    if name == "leaks":
                        score = planner.designer.leaks()
                        if name in building or (
                            leaks_output(planner, score).current() and store.result(score.key).exists()
                        ):
                            self.leaks = score
                            continue
                    elif name in building or (
                        planner.table_output(name).current()
                        and all(map(planner.scheduler.done, planner.experiments(name)))
                    ):
                        self.tables.append(name)
                        continue
                self.stale.append(f"{name}.csv")
        self.lots = planner.supply.lots(planner.settings)
        self.scores = planner.designer.quality(planner.settings, self.lots).key
        made = {
            name: sum(clip in lot.line.made or bool(lot.line.wanted.get(clip)) for clip in lot.ids)
            for name, lot in self.lots.items()
        }
        scored = store.result(self.scores).exists() or ("score", f"quality-{self.scores}") in planner.board.jobs
        shown = [[planner.table_output(name).key for name in self.tables], self.stale, self.leaks and self.leaks.key]
        self.output = Output(digest([keys.code("report"), shown, self.scores, scored, made]), [folder / "report.html"])

    def recipe(self) -> Recipe:
        planner, real = self.planner, dict[str, list[Any]]()
        for clip in planner.manifest.split("train"):
            if len(own := real.setdefault(clip.label, [])) < SHOWN:
                own.append({"uid": clip.sha256[:16], "path": planner.workspace.survey.path(clip), "caption": clip.path})
        classes = [
            {
                "name": name,
                "group": planner.manifest.groups[name],
                "real": count,
                "needed": (lot := self.lots[name]).needed,
                "ids": lot.ids,
                "shelf": [lot.line.shelf.collection, lot.line.shelf.name],
                "book": [lot.line.book.prompt_set, lot.line.book.name],
                "real_clips": real.get(name, []),
            }
            for name, count in sorted(planner.manifest.counts.items(), key=lambda item: -item[1])
        ]
        return {
            "key": self.output.key,
            "name": planner.settings.dataset.name,
            "tables": [planner.table_recipe(name) for name in self.tables],
            "stale": self.stale,
            "classes": classes,
            "scores": self.scores,
            "leaks": self.leaks and leaks_recipe(planner, self.leaks),
        }
