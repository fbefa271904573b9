"""Keeps people's verdicts and corrected profiles in the store, where nothing takes them back.

The files that people edit, data/verdicts.csv and data/profiles, are views that git ignores. Whatever changed in a view
since it was last looked at is a person's act, and is stored with its time. The latest act on a clip or a class counts.
"""

import json
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

from gen2balance.clipdir import ClipDir, clip_dirs, id_of
from gen2balance.files import file_hash, names_in, read_json, replace, update
from gen2balance.names import digest
from gen2balance.prompts import corrections
from gen2balance.prompts.log import PromptLog, prompt_logs
from gen2balance.prompts.writer import Profile
from gen2balance.scoring import verdicts
from gen2balance.store import Store
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.tracked import is_pool

PROFILES = "data/profiles"
STUDY = "data/study"
Act = dict[str, Any]


def _acts(folder: Path, prefix: str) -> list[Act]:
    acts = [act for name in names_in(folder, prefix) for act in read_json(folder / name)]
    return sorted(acts, key=lambda act: (act["time"], digest(act)))


def _put_acts(store: Store, folder: Path, prefix: str, acts: list[Act]) -> None:
    """They come after all that are here, even if a colleague's clock is ahead."""
    now = max([time.time(), *(act["time"] + 0.001 for act in _acts(folder, prefix))])
    timed = [act | {"time": now} for act in acts]
    store.put_json(folder / f"{prefix}{digest(timed, 12)}.json", timed)


def stored_verdicts(clip_dir: ClipDir) -> dict[str, str]:
    """The latest verdict on each clip, by its present name."""
    latest = {(act["id"], act["sha256"]): act["verdict"] for act in _acts(clip_dir.folder, "verdicts-")}
    if not latest:
        return {}
    names = {(id_of(name), records[0]["sha256"]): name for name, records in clip_dir.records().items()}
    if is_pool(clip_dir.collection):
        names = {subject: subject[0] for subject in latest}
    return {names[subject]: verdict for subject, verdict in latest.items() if verdict != "none" and subject in names}


def stored_correction(log: PromptLog) -> Profile | None:
    acts = _acts(log.folder, "correction-")
    return Profile(**acts[-1]["profile"]) if acts and acts[-1]["profile"] else None


class Judgements:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.store = workspace.store
        self.verdict_file = workspace.home / verdicts.FILE
        self.profiles = workspace.home / PROFILES

    def _seen_file(self, view: str) -> Path:
        """What a view said when it was last looked at."""
        owner = digest(str(self.workspace.home)) if self.workspace.shares_store else "own"
        return self.store.root / "seen" / f"{owner}.{view}.json"

    def _seen(self, view: str) -> dict[str, str]:
        return read_json(self._seen_file(view)) if self._seen_file(view).exists() else {}

    def _remember(self, view: str, seen: dict[str, str]) -> None:
        if seen != self._seen(view):
            replace(self._seen_file(view), json.dumps(seen, sort_keys=True))

    def save(self) -> None:
        """Stores what has changed in the views. A view that is gone altogether was not edited."""
        if self.verdict_file.exists():
            self._save_verdicts()
        else:
            self._remember("verdicts", {})
        if self.profiles.exists():
            self._save_corrections()
        else:
            self._remember("profiles", {})
        self._save_study()

    def unstored_verdicts(self) -> dict[str, str]:
        """Those on clips that the store does not know: they are not pulled yet, or their names are wrong."""
        seen = self._seen("verdicts")
        return {clip: said for clip, said in verdicts.read(self.verdict_file).items() if seen.get(clip) != said}

    def _save_verdicts(self) -> None:
        seen = self._seen("verdicts")
        said = verdicts.read(self.verdict_file)
        changes: dict[str, dict[str, str]] = {}
        for clip in sorted(said.keys() | seen.keys()):
            if said.get(clip) != seen.get(clip):
                folder, _, name = clip.rpartition("/")
                changes.setdefault(folder, {})[name] = said.get(clip, "none")
        for folder, changed in changes.items():
            clip_dir = ClipDir(self.store, *folder.split("/"))
            contents = self._contents(clip_dir, changed)
            stored = stored_verdicts(clip_dir)
            acts = [
                {"id": id_of(name), "sha256": sha256, "verdict": changed[name]}
                for name, sha256 in contents.items()
                if changed[name] != stored.get(name, "none")
            ]
            if acts:
                _put_acts(self.store, clip_dir.folder, "verdicts-", acts)
            seen |= {
                f"{folder}/{name}": verdict
                for name, verdict in changed.items()
                if name in contents or verdict == "none"
            }
        self._remember("verdicts", {clip: verdict for clip, verdict in seen.items() if verdict != "none"})

    def _contents(self, clip_dir: ClipDir, names: Collection[str]) -> dict[str, str]:
        if is_pool(clip_dir.collection):
            return {name: name for name in names}  # A pool clip is named by its content.
        records = clip_dir.records()
        found = {name: records[name][0]["sha256"] for name in names if name in records}
        # A format-1 store may hold two records of an id. The person saw the file that has the bare id.
        unclear = [name for name in names if name not in found and clip_dir.path(name).exists()]
        return found | {name: file_hash(clip_dir.path(name)) for name in unclear}

    def _save_corrections(self) -> None:
        seen = self._seen("profiles")
        found = {
            str(path.relative_to(self.profiles))[:-5]: corrections.read(path) for path in self.profiles.glob("*/*.yaml")
        }
        said = {name: corrections.fingerprint(profile) for name, profile in found.items() if profile}
        for name in sorted(said.keys() | seen.keys()):
            log = PromptLog(self.store, *name.split("/"))
            profile = found.get(name)
            if said.get(name) not in (seen.get(name), _fingerprint(stored_correction(log))):
                _put_acts(
                    self.store, log.folder, "correction-", [{"profile": profile.model_dump() if profile else None}]
                )
        self._remember("profiles", said)

    def _study_copies(self) -> Path | None:
        key = self.workspace.home / STUDY / "key.json"
        return self.store.root / "studies" / digest(key.read_text()) if key.exists() else None

    def _save_study(self) -> None:
        """A study stays in git. A copy of each rater's answers restores those that a checkout takes back."""
        copies = self._study_copies()
        for file in (self.workspace.home / STUDY).glob("rater-*.csv") if copies else ():
            copy = Path(str(copies), file.name)
            if not copy.exists() or not copy.read_bytes().startswith(file.read_bytes()):
                replace(copy, file.read_bytes())

    def show(self) -> None:
        """Brings the views up to date with the store. Call `save` first."""
        self._show_verdicts()
        self._show_profiles()
        copies = self._study_copies()
        for copy in copies.glob("rater-*.csv") if copies else ():
            update(self.workspace.home / STUDY / copy.name, copy.read_text(encoding="utf-8"))

    def _show_verdicts(self) -> None:
        """Only appends, so that a person's own notes in the file stay."""
        folders = [clip_dir for clip_dir in clip_dirs(self.store) if self.workspace.owns(clip_dir.collection)]
        stored = {
            f"{folder}/{name}": verdict for folder in folders for name, verdict in stored_verdicts(folder).items()
        }
        seen = self._seen("verdicts")
        unstored = self.unstored_verdicts()
        rows = [
            [clip, stored.get(clip, "none")]
            for clip in sorted((stored.keys() | seen.keys()) - unstored.keys())
            if stored.get(clip) != seen.get(clip)
        ]
        if rows:
            verdicts.append(self.verdict_file, ["clip", "verdict"], *rows)
        self._remember("verdicts", {clip: verdict for clip, verdict in stored.items() if clip not in unstored})

    def _show_profiles(self) -> None:
        seen = self._seen("profiles")
        for log in prompt_logs(self.store):
            path = self.profiles / f"{log}.yaml"
            if "." in log.name or not self.workspace.owns(log.prompt_set):
                continue  # A log with a dot is that of a corrected profile.
            corrected = stored_correction(log)
            wanted = _fingerprint(corrected)
            if (not path.exists() or wanted != seen.get(str(log))) and (written := log.profile()):
                corrections.offer(written, corrected, path)
                seen.pop(str(log), None)
                seen |= {str(log): wanted} if wanted else {}
        self._remember("profiles", seen)


def _fingerprint(profile: Profile | None) -> str | None:
    return corrections.fingerprint(profile) if profile else None
