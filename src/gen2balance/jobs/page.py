from dataclasses import dataclass

from gen2balance.files import replace
from gen2balance.jobs.base import ResultJob
from gen2balance.report.specs import ReportSpec
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class WriteReport(ResultJob):
    """Whatever has been built, as a page to look at."""

    kind = "page"
    output = "results/report.html"

    report: ReportSpec

    def run(self, store: Store) -> None:
        from gen2balance.report.overview import render_report

        replace(self.files[0], render_report(store, self.report, self.key, self.root / "results" / "report"))
