"""Brings the manifest up to date with the videos on disk, and finds everything that is wrong with them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gen2balance.config import Dataset
from gen2balance.data.descriptions import PROFILES, matched, read_descriptions
from gen2balance.data.entries import TEST, TRAIN, VALIDATION, Entry
from gen2balance.data.faults import find_faults
from gen2balance.data.loading import Absent, Loader
from gen2balance.data.manifest import Clip, Manifest, Survey
from gen2balance.data.parts import EarlierDraw, draw_origins
from gen2balance.data.probe import Prober
from gen2balance.data.splitter import Splitter
from gen2balance.errors import UserError, some
from gen2balance.names import digest, identity

REAL_SPLITS = ("train", "test", "unused")
"""Those that dataset.train and dataset.test give."""


def _origin(dataset: Dataset) -> str:
    """A hash of the settings that decide the real splits. Those that format 1 lacked count only when they are set."""
    later = {"label_column", "look_alikes", "folds"}
    first = dataset.model_dump(exclude={"name", "descriptions", "full", "skip_unreadable", "final_fit", *later})
    return digest(first | dataset.model_dump(include=later, exclude_defaults=True))


def _with_parts(old: Manifest, dataset: Dataset) -> Manifest:
    """Format 1 recorded no parts. Its held-out clips were the validation set, if one was asked for."""
    if "draw" in old.origins or old.origins.get("train") != _origin(dataset):
        return old
    held = VALIDATION if dataset.validation else "" if dataset.test else TEST
    clips = [clip._replace(part={"train": TRAIN, "test": held}.get(clip.split, "")) for clip in old.clips]
    return replace(old, clips=clips, origins=old.origins | draw_origins(dataset))


def _list_digest(rows: list[Entry]) -> str:
    return digest(sorted((row.address, identity(row.label), row.source, row.part) for row in rows))


def _stands(old: Manifest, splits: tuple[str, ...], origin: str, lists: dict[str, list[Entry]]) -> bool:
    """Whether the old manifest was made from the same settings, and from the same rows of any list that is here."""
    if old.origins.get(splits[0]) != origin:
        return False
    for split in lists.keys() & splits:
        if f"{split}.list" in old.origins:
            is_same = old.origins[f"{split}.list"] == _list_digest(lists[split])
        else:  # Format 1 has only its clips to compare, and a public clip's path is as it was found.
            listed = {(row.path, identity(row.label)) for row in lists[split]}
            saved = {(clip.path, identity(clip.label)) for clip in old.clips if clip.split == split}
            is_same = saved <= listed or any(row.public_id for row in lists[split])
        if not is_same:
            return False
    return True


def _as_entry(clip: Clip) -> Entry:
    known = {name: getattr(clip, name) for name in ("source", "part", "sha256", "problem", "seconds")}
    return Entry(clip.path, clip.label, group=clip.source, **known)


def _as_clip(split: str, entry: Entry) -> Clip:
    return Clip(split, entry.label, entry.address, entry.sha256, entry.problem, entry.group, entry.part, entry.seconds)


def survey(dataset: Dataset, pool: str | None, resolve: Callable[[str], Path], old: Manifest, prober: Prober) -> Survey:
    """Where videos are absent and their settings and lists unchanged, the old manifest stands, so a clone can plan."""
    old = _with_parts(old, dataset)
    found = Survey(Manifest([]))
    loader = Loader(dataset, resolve, prober, found.notes)
    found.roots = loader.roots
    real = _origin(dataset)
    is_cut = dataset.benchmark != "none" or bool(dataset.ratio or dataset.popularity)
    lacks_cut_clips = is_cut and old.origins.get("train") == real and not old.split("unused")
    file = resolve(dataset.descriptions) if dataset.descriptions and dataset.descriptions != PROFILES else None
    described = read_descriptions(file, found.notes) if file else {}
    splitter = Splitter(loader, found, EarlierDraw(old, dataset, others_trained=lacks_cut_clips), list(described))
    entries: dict[str, list[Entry]] = {}
    origins = {"train": real, "test": real} | draw_origins(dataset)
    extras = {"full": (dataset.full, "dataset.full"), "pool": (pool, "generator.pool")}
    origins |= {split: digest([setting, real]) for split, (setting, _) in extras.items() if setting}
    for splits in (REAL_SPLITS, *((split,) for split in extras if split in origins)):
        first = splits[0]
        try:
            if first in extras:
                used_before = {clip.sha256 for clip in old.split(first)}
                entries[first] = splitter.extra(first, *extras[first], entries, used_before)
            else:
                entries = splitter.real()
        except Absent as error:
            found.absent |= dict.fromkeys(splits, str(error))
            if _stands(old, splits, origins[first], loader.lists):
                entries |= {split: [_as_entry(c) for c in old.clips if c.split == split] for split in splits}
                origins |= {key: old.origins[key] for key in old.origins.keys() & {f"{s}.list" for s in splits}}
            elif first != "train" or dataset.benchmark == "none":
                found.errors.append(str(error))
            if not entries.get("train") and not (described and entries.get("test")):
                break
        except UserError as error:
            found.errors.append(str(error))
            break
    origins |= {
        f"{split}.list": _list_digest(rows) for split, rows in loader.lists.items() if split not in found.absent
    }
    clips = [_as_clip(split, entry) for split, own in entries.items() for entry in own]
    found.manifest = Manifest(clips, origins, dataset.benchmark, bool(dataset.popularity or dataset.ratio))
    if file and not found.errors:
        found.manifest.descriptions = matched(file, described, found.manifest.counts, found.notes)
    if clips:
        find_faults(found, entries, dataset)
        _note_moves(found, old)
        if dataset.benchmark == "none" and not (found.absent or splitter.skips_test_setting):
            loader.note_unlisted()
    found.notes = list(dict.fromkeys(found.notes))
    return found


def _note_moves(found: Survey, old: Manifest) -> None:
    before = {clip.sha256: clip.split for clip in old.clips if clip.split in REAL_SPLITS and clip.sha256}
    now = [clip for clip in found.manifest.clips if clip.split in REAL_SPLITS]
    moves = Counter((before[c.sha256], c.split) for c in now if before.get(c.sha256, c.split) != c.split)
    if moves and not found.errors:
        counted = (f"{count:,} from {was} to {split}" for (was, split), count in sorted(moves.items()))
        found.notes.append(
            f"Clips change sides from data/manifest.json: {some(counted, 6)}. That follows from a changed setting, "
            "a split column or folder, or a source video that was on both sides."
        )
