"""What is wrong with a data set once it is split: unreadable videos, leaks, and classes with too few clips."""

import os
from collections.abc import Mapping

from gen2balance.config import Dataset
from gen2balance.data.entries import Entry
from gen2balance.data.manifest import Clip, Survey
from gen2balance.data.public import HMDB_SOURCE
from gen2balance.errors import some

Splits = Mapping[str, list[Entry]]


def find_faults(found: Survey, entries: Splits, dataset: Dataset) -> None:
    """Adds to the survey's errors and notes."""
    _unreadable(found, dataset)
    _leaks(found, entries, dataset)
    _two_classes(found, dataset)
    _too_few(found, dataset)


def _unreadable(found: Survey, dataset: Dataset) -> None:
    faults = []
    for clip in found.manifest.clips:
        if clip.problem and (dataset.skip_unreadable or (clip.split == "unused" and not dataset.final_fit)):
            found.notes.append(f"Left out {found.path(clip)}: {clip.problem}")
        elif clip.problem:
            faults.append(f"{found.path(clip)}: {clip.problem}")
    if faults:
        found.errors += [*faults, "Repair those videos, or set dataset.skip_unreadable to leave them out."]


def _leaks(found: Survey, entries: Splits, dataset: Dataset) -> None:
    """With folds, each fold leaves out whatever shares a source with its own test clips."""
    tests = {mark: entry for entry in entries.get("test", []) if not entry.problem for mark in entry.marks}
    films = set()
    cut_from: dict[str, str] = {}
    for split in () if dataset.folds else ("train", "full", "pool"):
        for entry in entries.get(split, []):
            mark = next((mark for mark in reversed(entry.marks) if mark in tests), None)
            if mark is None:
                continue
            twin = tests[mark]
            path = os.path.join(found.roots.get(split, ""), entry.address)
            test_path = os.path.join(found.roots.get("test", ""), twin.address)
            if twin.sha256 == entry.sha256:
                found.errors.append(f"Leak: {path} is the same file as the test clip {test_path}.")
            elif mark.startswith(HMDB_SOURCE):
                films.add(mark.removeprefix(HMDB_SOURCE))
            else:
                advice = " If parts of a recording may be on different sides, give each its own `source`."
                message = f"Leak: {path} is cut from the same video as the test clip {test_path}."
                cut_from.setdefault(mark, message + (advice if entry.span else ""))
    found.errors += cut_from.values()
    if films:  # HMDB51's own splits keep a film on one side only within a class.
        found.notes.append(
            f"By their HMDB51 names, these videos are both trained and tested on: {some(sorted(films))}."
        )


def _two_classes(found: Survey, dataset: Dataset) -> None:
    """A benchmark is taken as it was published, and a folder of frames as it was extracted."""
    first_with: dict[str, Clip] = {}
    for clip in found.manifest.split("train") + found.manifest.split("test") + found.manifest.split("pool"):
        first = first_with.setdefault(clip.sha256, clip)
        if first.label != clip.label:
            message = (
                f"{found.path(first)} and {found.path(clip)} are the same clip, under both `{first.label}` and "
                f"`{clip.label}`. A clip has one class: remove one of them."
            )
            is_taken = dataset.benchmark != "none" or os.path.isdir(found.path(clip))
            (found.notes if is_taken else found.errors).append(message)


def _too_few(found: Survey, dataset: Dataset) -> None:
    manifest = found.manifest
    tested = {clip.label for clip in manifest.scored}
    if orphans := sorted(tested - manifest.all_counts.keys()):
        found.errors.append(f"No readable training clip is left for: {', '.join(orphans)}.")
    sources = {clip.source for clip in manifest.split("train") + manifest.split("test")}
    if len(manifest.all_counts) < 2:
        found.errors.append("A classifier needs at least two classes, with training clips or descriptions.")
    elif not tested:
        found.errors.append(
            f"There is no test clip. A source video stays on one side, and all the clips come from {len(sources):,}. "
            "Add videos, set dataset.test, or give independent parts of a recording their own `source` in the list."
        )
    elif dataset.folds and len({clip.part for clip in manifest.scored}) < dataset.folds:
        found.errors.append(
            f"The {len(sources):,} source videos do not fill {dataset.folds} folds. Lower dataset.folds."
        )
    elif untested := sorted(manifest.all_counts.keys() - tested):
        found.notes.append(f"No test clips, so left out of the averages: {', '.join(untested)}.")
