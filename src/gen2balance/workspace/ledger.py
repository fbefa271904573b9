"""What was ever made for this workspace. It is in git, so a clone knows what it has not pulled."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from gen2balance.clipdir import clip_dirs, id_of
from gen2balance.files import check_format, names_in, read_json, update
from gen2balance.prompts.log import prompt_logs
from gen2balance.store import RIVAL, Store
from gen2balance.workspace.tracked import is_pool

LEDGER = "data/ledger.json"
FORMAT = 2
PULL = "Run `dvc pull`. If they are lost for good, `gen2balance verify --forget` lets others be made."
JUDGEMENTS = ("verdicts-", "correction-")


@dataclass(frozen=True)
class Ledger:
    """Every part only grows, so the union of two ledgers is a ledger."""

    prompts: dict[str, int] = field(default_factory=dict)
    """The length of each SET/CLASS."""
    clips: dict[str, int] = field(default_factory=dict)
    """The ids that were made in each COLLECTION/CLASS."""
    files: dict[str, list[str]] = field(default_factory=dict)
    """In each of those folders, the files named by their content. They show a rival's work where the counts agree."""
    renames: dict[str, str] = field(default_factory=dict)
    """For each renamed class, by its identity, the folder that its prompts and clips are in."""

    @classmethod
    def read(cls, root: Path) -> "Ledger":
        path = root / LEDGER
        return cls.parse(read_json(path), path) if path.exists() else cls()

    @classmethod
    def parse(cls, saved: dict[str, object], path: Path) -> "Ledger":
        check_format(saved.get("format"), FORMAT, path)
        return cls(**{name: value for name, value in saved.items() if name != "format"})  # type: ignore[arg-type]

    def write(self, root: Path) -> None:
        update(root / LEDGER, json.dumps({"format": FORMAT, **vars(self)}, indent=1, sort_keys=True) + "\n")

    def __or__(self, other: "Ledger") -> "Ledger":
        def larger(one: dict[str, int], two: dict[str, int]) -> dict[str, int]:
            return {name: max(one.get(name, 0), two.get(name, 0)) for name in one | two}

        folders = self.files | other.files
        files = {name: sorted({*self.files.get(name, ()), *other.files.get(name, ())}) for name in folders}
        renames = other.renames | self.renames
        return Ledger(larger(self.prompts, other.prompts), larger(self.clips, other.clips), files, renames)

    def only(self, keep: Callable[[str], bool]) -> "Ledger":
        """Without the other collections and prompt sets. A pool's videos are not ours to count."""

        def kept(name: str) -> bool:
            return keep(name.partition("/")[0])

        prompts = {name: count for name, count in self.prompts.items() if kept(name)}
        clips = {name: n for name, n in self.clips.items() if kept(name) and not is_pool(name.partition("/")[0])}
        return Ledger(prompts, clips, {name: files for name, files in self.files.items() if kept(name)}, self.renames)

    def absent_files(self, name: str, folder: Path) -> list[str]:
        return [file for file in self.files.get(name, ()) if not (folder / file).exists()]

    def shortfall(self, here: "Ledger") -> list[str]:
        counts = (("prompts", self.prompts, here.prompts), ("clips", self.clips, here.clips))
        short = {
            name: f"{name}: {held.get(name, 0)} of {count} {kind}"
            for kind, recorded, held in counts
            for name, count in recorded.items()
            if held.get(name, 0) < count
        }
        for name, files in self.files.items():
            if absent := set(files) - set(here.files.get(name, ())):
                short.setdefault(name, f"{name}: another clone's {min(absent)}")
        return list(short.values())


def held(store: Store) -> Ledger:
    """What the store holds now."""
    found = Ledger()
    for log in prompt_logs(store):
        names = names_in(log.folder)
        found.prompts[str(log)] = len(log)
        found.files[str(log)] = [name for name in names if RIVAL in name or name.startswith(JUDGEMENTS)]
    for clip_dir in clip_dirs(store):
        names = names_in(clip_dir.folder)
        made = [name[:-4] for name in names if name.endswith(".mp4")]
        kinds = JUDGEMENTS if is_pool(clip_dir.collection) else ("records-", "lost-", *JUDGEMENTS)
        found.clips[str(clip_dir)] = len(set(map(id_of, [*made, *clip_dir.lost()])))
        found.files[str(clip_dir)] = [name for name in names if name.startswith(kinds)]
    for part in (found.prompts, found.clips, found.files):
        for name in [name for name, value in part.items() if not value]:
            del part[name]
    return found
