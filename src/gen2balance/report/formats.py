"""A table as CSV, Markdown and LaTeX."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from gen2balance.evaluation.accuracy import GROUPS
from gen2balance.report.card import plain
from gen2balance.report.specs import FROZEN

Rows = Sequence[Mapping[str, Any]]
ACCURACIES = ("avg", *GROUPS, "focus")
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "±": r"$\pm$",
}


def columns(rows: Rows) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def as_csv(rows: Rows) -> str:
    def cell(value: Any) -> Any:  # A spreadsheet would run text that starts like a formula.
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value

    text = io.StringIO()
    writer = csv.DictWriter(text, columns(rows), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def display(rows: Rows) -> list[list[str]]:
    """The header and the cells, with each spread and interval beside its figure."""
    shown = [
        c
        for c in columns(rows)
        if not c.endswith(("_std", "_low", "_high")) and c not in ("key", "mode", "seeds", "versus")
    ]

    def cell(row: Mapping[str, Any], column: str) -> str:
        value = row.get(column)
        if not isinstance(value, float):
            return "" if value is None else str(value)
        if row.get(f"{column}_low") is not None:
            return f"{value:+.1f} ({row[f'{column}_low']:+.1f} to {row[f'{column}_high']:+.1f})"
        spread = row.get(f"{column}_std")
        return (
            f"{value:.3f}"
            if 0 < abs(value) < 1 and spread is None
            else f"{value:.1f}" + ("" if spread is None else f" ± {spread:.1f}")
        )

    return [shown, *([cell(row, column) for column in shown] for row in rows)]


def caption(rows: Rows) -> str:
    modes = " and ".join(sorted({row["mode"] for row in rows}))
    seeds = max(row["seeds"] for row in rows)
    how = "on frozen encoders" if modes == FROZEN else f"in {modes} mode"
    text = f"Class-average accuracy in percent, {how}, " + (
        f"mean ± SD of {seeds} seeds." if seeds > 1 else "one seed."
    )
    versus = next((row["versus"] for row in rows if row.get("versus")), None)
    return (
        f"{text} The gain is over row {versus}, with a 95% paired interval over sources and seeds." if versus else text
    )


def as_markdown(title: str, rows: Rows, notes: Sequence[str]) -> str:
    header, *body = [[plain(cell) for cell in line] for line in display(rows)]
    table = tabulate(body, header, "github", disable_numparse=True)
    return "\n\n".join([f"## {title}", table, caption(rows), *map(plain, notes)]) + "\n"


def as_latex(title: str, rows: Rows, label: str = "results") -> str:
    """Needs the package booktabs. The best figure of each accuracy column is in bold."""

    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in text)

    def cell(row: Mapping[str, Any], column: str, text: str) -> str:
        rivals = [other[column] for other in rows if other.get(column) is not None] if column in ACCURACIES else []
        return rf"\textbf{{{escaped(text)}}}" if len(rivals) > 1 and row.get(column) == max(rivals) else escaped(text)

    header, *body = display(rows)
    cells = [
        [cell(row, column, text) for column, text in zip(header, line, strict=True)]
        for row, line in zip(rows, body, strict=True)
    ]
    legend = escaped(f"{title}. {caption(rows)}")
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{legend}}}",
        rf"\label{{tab:{label}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"\toprule",
        " & ".join(map(escaped, header)) + r" \\",
        r"\midrule",
        *(" & ".join(line) + r" \\" for line in cells),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
