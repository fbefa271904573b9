from dataclasses import dataclass
from pathlib import Path

from gen2balance.files import replace
from gen2balance.jobs.base import ResultJob
from gen2balance.report.specs import TableSpec
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class WriteTable(ResultJob):
    """A table, also as Markdown and LaTeX."""

    kind = "table"
    output = "results/{table}.csv"

    table: TableSpec

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def files(self) -> list[Path]:
        endings = ["csv", "md", "tex", "svg"] if self.table.name == "scaling" else ["csv", "md", "tex"]
        return [self.root / "results" / f"{self.table.name}.{ending}" for ending in endings]

    def run(self, store: Store) -> None:
        from gen2balance.report import formats
        from gen2balance.report.rows import table_lines

        lines = table_lines(store, self.table)
        csv, markdown, latex, *plot = self.files
        text = formats.as_markdown(self.table.title, lines, self.table.notes)
        replace(markdown, text)
        replace(latex, formats.as_latex(self.table.title, lines))
        if plot:
            from gen2balance.report import plots

            replace(plot[0], plots.scaling(lines))
        replace(csv, formats.as_csv([line | {"key": f"k{self.key}"} for line in lines]))
        print(f"\n{text}")
