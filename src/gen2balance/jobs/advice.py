from dataclasses import dataclass

from gen2balance.files import replace
from gen2balance.jobs.base import ResultJob
from gen2balance.report.specs import AdviceSpec
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class WriteAdvice(ResultJob):
    """For each class: how well it is recognised, what more clips could add, and their price."""

    kind = "advice"
    output = "results/advice.csv"

    advice: AdviceSpec

    def run(self, store: Store) -> None:
        from gen2balance.report.advice import Advice
        from gen2balance.report.formats import as_csv

        advice = Advice(store, self.advice)
        lines = advice.lines()
        replace(self.files[0], as_csv([*lines[:-1], lines[-1] | {"key": f"k{self.key}"}]))
        suspects = f" {len(advice.suspects):,} real clips look mislabelled." if advice.suspects else ""
        print(f"\n{advice.recommendation()}{suspects} Each class is in {self.output}.\n")
