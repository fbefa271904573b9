"""Targets as users name them, to Snakemake and to `plan`."""

import re

STEPS = ("profiles", "prompts", "clips", "models", "scores")
"""The rules that work toward `tables`."""


def result_in(target: str) -> str | None:
    """The TABLE or TABLE/ROW whose file or folder this path is."""
    match = re.fullmatch(r"(?:\./)?results/([\w-]+(?:/[\w-]+)?)(?:\.csv|/metrics\.json|/)?", target)
    return match[1] if match else None
