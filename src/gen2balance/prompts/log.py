"""Where a class's profile and its append-only prompts are kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gen2balance.files import names_in, read_json
from gen2balance.prompts.writer import Profile
from gen2balance.store import Store


@dataclass(frozen=True)
class PromptLog:
    """The prompts of one class in one prompt set. They are only ever appended to, and clip n is made from prompt n."""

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
        pages = []
        end = 0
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


def prompt_logs(store: Store) -> Iterator[PromptLog]:
    for prompt_set in names_in(store.root / "prompts"):
        for name in names_in(store.root / "prompts" / prompt_set):
            prompt_log = PromptLog(store, prompt_set, name)
            if prompt_log.folder.is_dir():
                yield prompt_log
