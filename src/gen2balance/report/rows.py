"""The figures of a row and of a table, from the predictions in the store."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from gen2balance.clipdir import Record
from gen2balance.data.per_class import accuracy_by_class
from gen2balance.evaluation import accuracy
from gen2balance.files import read_json
from gen2balance.report import formats
from gen2balance.report.specs import RowSpec, TableSpec
from gen2balance.store import Store
from gen2balance.synthesis.recipe import PAPER_SECONDS

Line = dict[str, Any]


def gpu_seconds(records: Mapping[str, list[Record]], clips: Iterable[str]) -> float:
    """As recorded. A released clip counts at the paper's time, and one drawn on a CPU at none."""
    latest = (records[clip][-1] for clip in clips if clip in records)
    paid = (r for r in latest if r["settings"]["backend"] != "pool" and r.get("hardware") != "cpu")
    return sum(record.get("seconds", PAPER_SECONDS) for record in paid)


@dataclass
class RowResult:
    """A row's predictions over all its seeds, and what follows from them."""

    store: Store
    spec: RowSpec

    @cached_property
    def tests(self) -> list[dict[str, Any]]:
        """For each seed, the first fold's result, with the clips and predictions of any further folds added."""
        tests = []
        for keys in zip(self.spec.tests, *self.spec.further_folds, strict=True):
            folds = [read_json(self.store.result(key)) for key in keys]
            listed = folds[0].keys() & {"clips", "labels", "predicted", "confidence"}
            joined = {name: [x for fold in folds for x in fold[name]] for name in listed}
            tests.append(folds[0] | joined)
        return tests

    @cached_property
    def sources(self) -> list[str]:
        """Of each test clip."""
        return [self.spec.sources.get(uid, uid) for uid in self.tests[0]["clips"]]

    @cached_property
    def test_counts(self) -> Counter[str]:
        return Counter(self.labels)

    @cached_property
    def labels(self) -> list[str]:
        return [self.spec.classes[label] for label in self.tests[0]["labels"]]

    @cached_property
    def right(self) -> list[list[int]]:
        """(seeds, clips)."""
        return [[int(a == b) for a, b in zip(test["labels"], test["predicted"], strict=True)] for test in self.tests]

    @cached_property
    def per_class(self) -> dict[str, float]:
        return accuracy_by_class(self.labels, [statistics.fmean(seeds) for seeds in zip(*self.right, strict=True)])

    def _scores(self, right: list[int]) -> dict[str, float | None]:
        classes = accuracy_by_class(self.labels, right)
        scores = accuracy.by_group(classes, self.spec.groups)
        if self.spec.focus:
            scores["focus"] = accuracy.mean_of(classes, self.spec.focus)
        return scores

    @cached_property
    def metrics(self) -> Line:
        spec = self.spec
        seeds = [self._scores(right) for right in self.right]
        values = {name: [v for seed in seeds if (v := seed[name]) is not None] for name in seeds[0]}
        metrics: Line = {name: round(statistics.fmean(v), 2) if v else None for name, v in values.items()}
        metrics |= {f"{name}_std": round(statistics.stdev(v), 2) for name, v in values.items() if len(v) > 1}
        if "confidence" in self.tests[0]:
            pairs = zip(self.tests, self.right, strict=True)
            errors = [accuracy.calibration_error(test["confidence"], right) for test, right in pairs]
            metrics["calibration_error"] = statistics.fmean(errors)
        if spec.distance:
            found = read_json(self.store.result(spec.distance.key))
            metrics[spec.distance.distance_column] = found["distance"]
            metrics[f"{spec.distance.distance_column}_floor"] = found["floor"]
            metrics[spec.distance.alignment_column] = found["alignment"]
        if spec.costed is not None:
            metrics["clips"] = sum(len(clips.ids) for clips in spec.costed)
            seconds = (gpu_seconds(clips.folder(self.store).records(), clips.ids) for clips in spec.costed)
            metrics["gpu_hours"] = sum(seconds) / 3600
        return {name: round(value, 4) if isinstance(value, float) else value for name, value in metrics.items()}

    def class_lines(self) -> list[Line]:
        """Each tested class's accuracy, largest class first."""
        sizes = sorted(zip(self.spec.classes, self.spec.counts, strict=True), key=lambda pair: -pair[1])
        source_counts = Counter(label for label, _ in set(zip(self.labels, self.sources, strict=True)))
        return [
            {
                "rank": rank,
                "class": name,
                "group": self.spec.groups[name],
                "train": count,
                "accuracy": round(self.per_class[name], 2),
                "test": self.test_counts[name],
                "test_sources": source_counts[name],
            }
            for rank, (name, count) in enumerate(sizes, 1)
            if name in self.per_class
        ]

    def prediction_lines(self) -> list[Line]:
        """One for each seed and test clip."""
        classes = self.spec.classes
        return [
            {
                "clip": self.spec.test_paths.get(uid, uid),
                "seed": seed,
                "class": classes[test["labels"][n]],
                "predicted": classes[test["predicted"][n]],
                "correct": right[n],
                "confidence": test["confidence"][n] if "confidence" in test else None,
            }
            for seed, test, right in zip(self.spec.seeds, self.tests, self.right, strict=True)
            for n, uid in enumerate(test["clips"])
        ]

    def curve(self) -> list[Line]:
        """The first seed's loss, and any accuracy on the validation clips, through all its stages."""
        from gen2balance.training import checkpoint

        stages = checkpoint.lineage(self.store, self.tests[0]["model"])
        files = [self.store.result(key) for key in self.spec.validation[-len(stages) :]]
        validation = {number: read_json(file) for number, file in enumerate(files, 1) if file.exists()}
        lines: list[Line] = []
        for number, record in enumerate(stages, 1):
            for epoch, loss in enumerate(record["curve"]):
                lines.append({"epoch": len(lines) + 1, "stage": number, "loss": round(loss, 5)})
                if number in validation:
                    lines[-1]["validation"] = round(validation[number][epoch], 2)
        return lines


def gain_over(result: RowResult, base: RowResult) -> Line:
    gaps = [[a - b for a, b in zip(*pair, strict=True)] for pair in zip(result.right, base.right, strict=True)]
    low, high = accuracy.paired_interval(result.labels, gaps, result.sources)
    gain = round(result.metrics["avg"] - base.metrics["avg"], 2)
    return {"gain": gain, "gain_low": round(low, 2), "gain_high": round(high, 2), "versus": base.spec.name}


def table_lines(store: Store, table: TableSpec) -> list[Line]:
    """Each row is compared with the reference row, or failing that the first, among those tested on the same clips."""
    results = [RowResult(store, row) for row in table.rows]
    measured = []
    for result in results:
        row = result.spec
        peers = [peer for peer in results if peer.spec.is_paired_with(row)]
        base = next((peer for peer in peers if peer.spec.name == table.reference), peers[0])
        measured.append({"row": row.name} | result.metrics | ({} if base is result else gain_over(result, base)))
    order = dict.fromkeys(formats.columns(measured))
    return [
        order | line | row.info | {"B": row.B, "mode": row.mode, "seeds": len(row.seeds)} | table.varied[row.name]
        for line, row in zip(measured, table.rows, strict=True)
    ]


def summary(table: TableSpec, lines: list[Line]) -> dict[str, Line]:
    """Few enough figures for `dvc exp show`: the main row's by group, and then each other row's average.

    The main row is the last with the paper's method, or else the last.
    """
    main = max(reversed(table.rows), key=lambda row: row.method == "gen2balance").name
    by_row = {line["row"]: line for line in lines}
    groups = {group: by_row[main][group] for group in ("avg", *accuracy.GROUPS) if by_row[main][group] is not None}
    return {main: groups} | {row: {"avg": line["avg"]} for row, line in by_row.items() if row != main}
