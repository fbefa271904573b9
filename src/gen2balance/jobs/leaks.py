from dataclasses import dataclass

from gen2balance.files import replace
from gen2balance.jobs.base import ResultJob
from gen2balance.report.specs import LeaksSpec
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class WriteLeaks(ResultJob):
    """Each test clip's closest generated clip."""

    kind = "leaks"
    output = "results/leaks.csv"

    leaks: LeaksSpec

    def run(self, store: Store) -> None:
        from gen2balance.report.formats import as_csv
        from gen2balance.report.leaks import LeakResult

        result = LeakResult(store, self.leaks)
        replace(self.files[0], as_csv([line | {"key": f"k{self.key}"} for line in result.lines()]))
        print(result.summary())
