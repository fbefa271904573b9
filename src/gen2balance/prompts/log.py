"""Where a class's profile and its append-only prompts are kept."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gen2balance.files import names_in, read_json, replace
from gen2balance.names import digest
from gen2balance.prompts.writer import Profile
from gen2balance.store import RIVAL, Store

PAGE = re.compile(rf"(\d{{6}})-(\d{{6}})({RIVAL}\w+)?\.json")
Prompt = dict[str, Any]


@dataclass(frozen=True)
class PromptLog:
    """The prompts of one class in one prompt set. They are only ever appended to, and clip n is made from prompt n.

    Two clones may each write a prompt n. The log then has both, gives the same one the number in every clone, and keeps
    the other as a spare. A clip that was made before they met has its own prompt in its record.
    """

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

    @property
    def _failure_path(self) -> Path:
        return self.store.cache / "unwritten" / self.prompt_set / f"{self.name}.txt"

    def failure(self) -> str | None:
        """Why the writer last left this log short, for the jobs that then lack their prompts."""
        return self._failure_path.read_text() if self._failure_path.exists() else None

    def note_failure(self, message: str) -> None:
        replace(self._failure_path, message)

    def _pages(self) -> list[tuple[int, int, str]]:
        """The start, end and name of each file of prompts, up to any gap that a partial pull has left."""
        pages = []
        reach = 0
        for match in filter(None, map(PAGE.fullmatch, names_in(self.folder))):
            start = int(match[1])
            if start <= reach:
                pages.append((start, int(match[2]), match[0]))
                reach = max(reach, int(match[2]))
        return pages

    def __len__(self) -> int:
        return max((end for _, end, _ in self._pages()), default=0)

    def _versions(self) -> list[list[Prompt]]:
        versions: dict[int, list[Prompt]] = {}
        for start, _, name in self._pages():
            page = read_json(self.folder / name)
            for number, prompt in enumerate(page["prompts"], start):
                versions.setdefault(number, []).append({"writer": page["writer"], "model": page["model"]} | prompt)
        return [versions[number] for number in range(len(versions))]

    def prompts(self) -> list[Prompt]:
        """By number: each prompt's text and brief, with the writer and model that gave it."""
        return [first for first, *_ in self._versions()]

    def spares(self) -> list[Prompt]:
        """The prompts that another clone's have displaced, and that have no number yet."""
        versions = self._versions()
        numbered = {first["text"] for first, *_ in versions}
        others = {prompt["text"]: prompt for _, *rest in versions for prompt in rest}
        return [prompt for text, prompt in others.items() if text not in numbered]

    def unwritten(self, texts: Sequence[str]) -> list[str]:
        """Those that it does not hold. A text that is given twice is wanted twice."""
        held = Counter(prompt["text"] for prompt in self.prompts()) if texts else Counter[str]()
        left = []
        for text in texts:
            held[text] -= 1
            if held[text] < 0:
                left.append(text)
        return left

    def replies(self) -> list[dict[str, Any]]:
        names = [*names_in(self.folder, "profile"), *(name for _, _, name in self._pages())]
        return [read_json(self.folder / name) for name in names]

    def append(self, prompts: list[Prompt], record: dict[str, Any]) -> None:
        start = len(self)
        page = record | {"prompts": prompts}
        self.store.put_json(self.folder / f"{start:06d}-{start + len(prompts):06d}{RIVAL}{digest(page, 8)}.json", page)


def prompt_logs(store: Store) -> list[PromptLog]:
    root = store.root / "prompts"
    found = (
        PromptLog(store, prompt_set, name) for prompt_set in names_in(root) for name in names_in(root / prompt_set)
    )
    return [prompt_log for prompt_log in found if prompt_log.folder.is_dir()]
