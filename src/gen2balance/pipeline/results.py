"""Writes rows and tables from the predictions in the store."""

import json
import statistics
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from gen2balance.evaluation import accuracy
from gen2balance.files import read_json, replace
from gen2balance.report import formats
from gen2balance.store import Shelf, Store
from gen2balance.synthesis.recipe import PAPER_SECONDS


def row_files(root: Path, table: str, row: str) -> list[Path]:
    """A row's own folder holds its metrics alone, since DVC reads every file there as metrics."""
    folder = root / "results"
    return [
        folder / table / row / "metrics.json",
        *(folder / kind / table / f"{row}.csv" for kind in ("per_class", "curves")),
    ]


def table_files(root: Path, table: str) -> list[Path]:
    endings = ["csv", "md", "tex", *(["svg"] if table == "scaling" else [])]
    return [root / "results" / f"{table}.{ending}" for ending in endings]


@dataclass
class RowResult:
    store: Store
    recipe: dict[str, Any]

    @cached_property
    def tests(self) -> list[dict[str, Any]]:
        return [read_json(self.store.result(key)) for key in self.recipe["tests"]]

    @cached_property
    def labels(self) -> list[str]:
        return [self.recipe["classes"][label] for label in self.tests[0]["labels"]]

    @cached_property
    def right(self) -> list[list[int]]:
        """(seeds, clips)."""
        return [[int(a == b) for a, b in zip(test["labels"], test["predicted"], strict=True)] for test in self.tests]

    @cached_property
    def per_class(self) -> dict[str, float]:
        return accuracy.per_class(self.labels, [statistics.fmean(seeds) for seeds in zip(*self.right, strict=True)])

    def _scores(self, right: list[int]) -> dict[str, float | None]:
        classes, focus = accuracy.per_class(self.labels, right), self.recipe["focus"]
        return accuracy.by_group(classes, self.recipe["groups"]) | (
            {"focus": accuracy.mean_of(classes, focus)} if focus else {}
        )

    @cached_property
    def metrics(self) -> dict[str, Any]:
        seeds, recipe = [self._scores(right) for right in self.right], self.recipe
        values = {name: [v for seed in seeds if (v := seed[name]) is not None] for name in seeds[0]}
        metrics: dict[str, Any] = {name: round(statistics.fmean(v), 2) if v else None for name, v in values.items()}
        metrics |= {f"{name}_std": round(statistics.stdev(v), 2) for name, v in values.items() if len(v) > 1}
        if recipe["distance"]:
            found, (distance, alignment) = read_json(self.store.result(recipe["distance"])), recipe["measures"]
            metrics |= {distance: found["distance"], f"{distance}_floor": found["floor"], alignment: found["alignment"]}
        if recipe["costed"] is not None:
            metrics |= {"clips": sum(len(ids) for *_, ids in recipe["costed"]), "gpu_hours": self._gpu_seconds() / 3600}
        return {name: round(value, 4) if isinstance(value, float) else value for name, value in metrics.items()}

    def _gpu_seconds(self) -> float:
        """As recorded. A released clip counts at the paper's time, and one drawn on a CPU at none."""
        seconds = 0.0
        for collection, name, ids in self.recipe["costed"]:
            records = Shelf(self.store, collection, name).records()
            for record in (records[clip][-1] for clip in ids if clip in records):
                if record["settings"]["backend"] != "pool" and record.get("hardware") != "cpu":
                    seconds += record.get("seconds", PAPER_SECONDS)
        return seconds

    def curve(self) -> list[dict[str, Any]]:
        """The first seed's loss, through all its stages."""
        from gen2balance.training import checkpoint

        stages, key = list[list[float]](), self.tests[0]["model"]
        while key and (not stages or self.store.checkpoint(key).exists()):
            record = checkpoint.read(self.store.checkpoint(key))[1]
            stages.insert(0, record["curve"])
            key = record["parent"]
        losses = [(stage, loss) for stage, curve in enumerate(stages, 1) for loss in curve]
        return [
            {"epoch": epoch, "stage": stage, "loss": round(loss, 5)} for epoch, (stage, loss) in enumerate(losses, 1)
        ]


def write_row(store: Store, root: Path, recipe: dict[str, Any]) -> None:
    """The key in metrics.json ends in that of the first seed's test, which leads `predict` to the model."""
    result = RowResult(store, recipe)
    metrics, per_class, curve = row_files(root, recipe["table"], recipe["row"])
    sizes = sorted(zip(recipe["classes"], recipe["counts"], strict=True), key=lambda pair: -pair[1])
    lines = [
        {
            "rank": rank,
            "class": name,
            "group": recipe["groups"][name],
            "train": count,
            "accuracy": round(result.per_class[name], 2),
        }
        for rank, (name, count) in enumerate(sizes, 1)
        if name in result.per_class
    ]
    replace(per_class, formats.as_csv(lines))
    replace(curve, formats.as_csv(result.curve()))
    replace(metrics, json.dumps(result.metrics | {"key": f"{recipe['key']}-{recipe['tests'][0]}"}, indent=1) + "\n")


def table_rows(store: Store, recipe: dict[str, Any]) -> list[dict[str, Any]]:
    """Each row is compared with the reference row, or failing that the first, among those tested on the same clips."""
    results, lines = [RowResult(store, row) for row in recipe["rows"]], []
    for result in results:
        row, settings = result.recipe, result.recipe["settings"]
        line = {"row": row["row"]} | result.metrics
        peers = [
            r
            for r in results
            if (r.recipe["test_set"], r.recipe["settings"]["seeds"]) == (row["test_set"], settings["seeds"])
        ]
        base = next((peer for peer in peers if peer.recipe["row"] == recipe["reference"]), peers[0])
        if base is not result:
            gaps = [[a - b for a, b in zip(*pair, strict=True)] for pair in zip(result.right, base.right, strict=True)]
            low, high = accuracy.paired_interval(result.labels, gaps)
            gain = round(line["avg"] - base.metrics["avg"], 2)
            line |= {"gain": gain, "gain_low": round(low, 2), "gain_high": round(high, 2), "versus": base.recipe["row"]}
        ran = {
            "B": row["B"],
            "mode": settings["train"]["mode"],
            "seeds": len(settings["seeds"]),
            "key": f"k{recipe['key']}",
        }
        lines.append((line, row["info"] | ran))
    order = formats.columns([line for line, _ in lines])
    return [dict.fromkeys(order) | line | rest for line, rest in lines]


def write_table(store: Store, root: Path, recipe: dict[str, Any]) -> None:
    rows, (csv, markdown, latex, *plot) = table_rows(store, recipe), table_files(root, recipe["table"])
    replace(markdown, text := formats.as_markdown(recipe["title"], rows, recipe["notes"]))
    replace(latex, formats.as_latex(recipe["title"], rows))
    if plot:
        from gen2balance.report import plots

        replace(plot[0], plots.scaling(rows))
    replace(csv, formats.as_csv(rows))
    print(f"\n{text}")
