import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gen2balance.files import replace
from gen2balance.jobs.base import ResultJob
from gen2balance.jobs.row import row_files
from gen2balance.report.specs import TableSpec
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class WriteTable(ResultJob):
    """A table, also as Markdown and LaTeX, and as DVC's metrics and plots."""

    kind = "table"
    output = "results/{table}.csv"

    table: TableSpec

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def files(self) -> list[Path]:
        results = self.root / "results"
        endings = ["csv", "md", "tex", "json", *(["svg"] if self.name in ("scaling", "budget") else [])]
        first, *others = (results / f"{self.name}.{ending}" for ending in endings)
        return [first, *(results / kind / f"{self.name}.csv" for kind in ("per_class", "curves")), *others]

    def run(self, store: Store) -> None:
        from gen2balance.report import formats
        from gen2balance.report.rows import RowResult, summary, table_lines

        lines = table_lines(store, self.table)
        csv, per_class, curves, markdown, latex, metrics, *plot = self.files
        rows = [RowResult(store, row) for row in self.table.rows]
        replace(per_class, formats.as_csv([{"row": own.spec.name} | at for own in rows for at in own.class_lines()]))
        replace(curves, formats.as_csv([{"row": own.spec.name} | at for own in rows for at in own.curve()]))
        replace(metrics, json.dumps(summary(self.table, lines), indent=1) + "\n")
        text = formats.as_markdown(self.table.title, lines, self.table.notes)
        replace(markdown, text)
        replace(latex, formats.as_latex(self.table.title, lines, self.table.name))
        if plot:
            from gen2balance.report import plots

            figure = plots.scaling(lines) if self.table.name == "scaling" else plots.budget(lines)
            replace(plot[0], plots.encode(figure, "svg"))
        replace(csv, formats.as_csv([line | {"key": f"k{self.key}"} for line in lines]))
        self._remove_other_rows()
        print(f"\n{text}")

    def _remove_other_rows(self) -> None:
        """The files of a row that was renamed or removed would pass for current ones in DVC's views."""
        rows = {row.name for row in self.table.rows}
        for metrics in (self.root / "results" / self.table.name).glob("*/metrics.json"):
            if metrics.parent.name not in rows:
                for file in row_files(self.root, self.table.name, metrics.parent.name):
                    file.unlink(missing_ok=True)
                with suppress(OSError):
                    metrics.parent.rmdir()
