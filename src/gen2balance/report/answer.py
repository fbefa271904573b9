"""The report's answer: which model to use, and what the added clips brought."""

from dataclasses import dataclass
from functools import cached_property

from gen2balance.report.rows import Line, RowResult, gain_over
from gen2balance.report.specs import ReportSpec
from gen2balance.store import Store


@dataclass
class Answer:
    """At least one of its two rows is there. Both were tested on the same clips."""

    free: RowResult | None
    """The table's most accurate row that needs no added clip."""
    filled: RowResult | None

    @classmethod
    def of(cls, store: Store, report: ReportSpec) -> "Answer | None":
        rows = [RowResult(store, row) for table in report.tables if table.name == report.lead for row in table.rows]
        rows = [row for row in rows if row.labels]
        if not rows:
            return None
        fill = report.fill.row if report.fill else None
        filled = next((row for row in rows if (row.spec.table, row.spec.name) == fill), None)
        free = [row for row in rows if row.spec.is_free and (not filled or row.spec.is_paired_with(filled.spec))]
        if not free and not filled:
            free = rows
        return cls(max(reversed(free), key=_accuracy, default=None), filled)

    @cached_property
    def gain(self) -> Line | None:
        return gain_over(self.filled, self.free) if self.filled and self.free else None

    @cached_property
    def chosen(self) -> RowResult:
        """A tie goes to the model that needs no added clip."""
        return max((row for row in (self.free, self.filled) if row), key=_accuracy)


def _accuracy(row: RowResult) -> float:
    return row.metrics["avg"]
