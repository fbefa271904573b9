"""Where a class's profile and its append-only prompts are kept, and how a user corrects the profile."""

import io
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gen2balance.errors import UserError
from gen2balance.files import digest, names_in, read_json, read_yaml, replace
from gen2balance.prompts.writer import Profile
from gen2balance.store import Store

ADVICE = """\
# Correct anything below but `written`. A correction gives this class new prompts and clips, and destroys none:
# undo it, or delete this file, and the earlier ones are used again.
"""


@dataclass(frozen=True)
class Book:
    """The prompts of one class in one prompt set."""

    store: Store
    prompt_set: str
    name: str

    def __str__(self) -> str:
        return f"{self.prompt_set}/{self.name}"

    @property
    def folder(self) -> Path:
        return self.store.root / "prompts" / self.prompt_set / self.name

    @property
    def profile_path(self) -> Path:
        return self.folder / "profile.json"

    def profile(self) -> Profile | None:
        return Profile(**read_json(self.profile_path)["profile"]) if self.profile_path.exists() else None

    def _pages(self) -> list[str]:
        """The files `FROM-TO.json` that follow on from each other. A partial pull can leave gaps."""
        pages, end = [], 0
        for name in names_in(self.folder):
            if name.startswith(f"{end:06d}-"):
                pages.append(name)
                end = int(name[7:13])
        return pages

    def __len__(self) -> int:
        return int(pages[-1][7:13]) if (pages := self._pages()) else 0

    def prompts(self) -> list[dict[str, Any]]:
        """Each prompt's text and brief, with the writer and model that gave it."""
        pages = [read_json(self.folder / name) for name in self._pages()]
        return [
            prompt | {"writer": page["writer"], "model": page["model"]} for page in pages for prompt in page["prompts"]
        ]

    def replies(self) -> list[dict[str, Any]]:
        return [read_json(self.folder / name) for name in names_in(self.folder)]

    def append(self, prompts: list[dict[str, Any]], record: dict[str, Any]) -> None:
        start = len(self)
        self.store.put_json(self.folder / f"{start:06d}-{start + len(prompts):06d}.json", record | {"prompts": prompts})


def _fingerprint(profile: Profile) -> str:
    """What an editor may change unasked does not count, since a new fingerprint means new clips."""
    texts = (profile.definition, *profile.must_see, "", *profile.must_not_see)
    return digest([" ".join(unicodedata.normalize("NFC", text).split()) for text in texts], 8)


def offer(profile: Profile, path: Path) -> None:
    """Writes a profile where the user can read and correct it."""
    from ruamel.yaml import YAML

    text, yaml = io.StringIO(), YAML()
    yaml.width = 110
    yaml.dump(profile.model_dump() | {"written": f"p{_fingerprint(profile)}"}, text)
    replace(path, ADVICE + text.getvalue())


def correction(path: Path) -> tuple[str, Profile] | None:
    """A corrected profile and the tag of its lists, if the file says something else than the writer did."""
    if not path.exists():
        return None
    saved = read_yaml(path)
    if not isinstance(saved, dict) or "written" not in saved:
        raise UserError(f"{path} has lost its `written` line. Restore it, or delete the file to get the original back.")
    written = saved.pop("written")
    for key in ("must_see", "must_not_see"):
        saved[key] = [saved[key]] if isinstance(saved.get(key), str) else saved.get(key) or []
    try:
        profile = Profile.model_validate(saved)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    return None if written == f"p{_fingerprint(profile)}" else (_fingerprint(profile), profile)
