import json
from dataclasses import dataclass
from pathlib import Path

from gen2balance.files import read_json, replace
from gen2balance.jobs.base import ResultJob
from gen2balance.report.specs import RowSpec
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class WriteRow(ResultJob):
    """One row of a table."""

    kind = "row"
    output = "results/{table}/{row}/metrics.json"

    row: RowSpec

    @property
    def name(self) -> str:
        return f"{self.row.table}.{self.row.name}"

    @property
    def files(self) -> list[Path]:
        return row_files(self.root, self.row.table, self.row.name)

    def run(self, store: Store) -> None:
        """The key in metrics.json ends in that of the final fit or the first seed's test, which leads to the model."""
        from gen2balance.report.formats import as_csv
        from gen2balance.report.rows import RowResult

        result = RowResult(store, self.row)
        metrics, per_class, curve, predictions = self.files
        replace(per_class, as_csv(result.class_lines()))
        replace(curve, as_csv(result.curve()))
        replace(predictions, as_csv(result.prediction_lines()))
        key = f"{self.key}-{self.row.final_fit or self.row.tests[0]}"
        replace(metrics, json.dumps(result.metrics | {"key": key}, indent=1) + "\n")


def result_of(metrics: Path, store: Store) -> Path:
    """The predictions in the store that a row's metrics.json was written from. They name the model."""
    return store.result(read_json(metrics)["key"].partition("-")[2])


def row_files(root: Path, table: str, row: str) -> list[Path]:
    results = root / "results"
    tables = [results / kind / table / f"{row}.csv" for kind in ("per_class", "curves", "predictions")]
    return [results / table / row / "metrics.json", *tables]
