"""What a prompt writer is, and the one that needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol

from pydantic import BaseModel, ConfigDict, StringConstraints

from gen2balance.config import Prompts
from gen2balance.names import phrase
from gen2balance.prompts.axes import Brief, phrases

Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class Profile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    definition: Sentence
    must_see: list[Sentence]
    must_not_see: list[Sentence]


@dataclass(frozen=True)
class Usage:
    model: str
    """The model that answered, which may not be the one asked for."""
    input_tokens: int = 0
    output_tokens: int = 0


class BadReply(Exception):
    """A reply that is blocked, empty, cut off or off the schema. Asking again may help."""


class Blocked(BadReply):
    """A request that the service's filter refused. Showing it other clips may help."""


class Writer(Protocol):
    """Writes a class's profile and its prompts. It is called from several threads, and may raise BadReply."""

    repeats_itself: bool
    """Whether its prompts need checking for near-duplicates."""

    def profile(self, name: str, videos: Sequence[str]) -> tuple[Profile, Usage]:
        """If it also takes the keyword `description`, it is given the user's."""

    def prompts(self, name: str, profile: Profile | None, briefs: Sequence[Brief]) -> tuple[list[str], Usage]:
        """One prompt for each brief. Videos are no argument, so they cannot narrow the prompts."""


class Template:
    """Fills a fixed sentence from each brief."""

    repeats_itself = False

    def profile(self, name: str, videos: Sequence[str], description: str = "") -> tuple[Profile, Usage]:
        definition = (
            f"{description.rstrip('.')}." if description else f"People doing the activity known as {phrase(name)}."
        )
        return Profile(definition=definition, must_see=["the whole movement"], must_not_see=[]), Usage("template")

    def prompts(self, name: str, profile: Profile | None, briefs: Sequence[Brief]) -> tuple[list[str], Usage]:
        texts = []
        for brief in briefs:
            asked = brief | {"action": phrase(name)}
            action = phrases(asked, "{people}", "{action}", "{intensity}", "{setting}", "{company}", "with {props}")
            scene = phrases(asked, "{framing}", "{lighting}", "{background}", "{quality}")
            detail = f"{profile.definition} Showing {', '.join(profile.must_see)}." if profile else brief.get("meaning")
            texts.append(" ".join(filter(None, ["; ".join(filter(None, [action, scene])).capitalize() + ".", detail])))
        return texts, Usage("template")


class Naive(Template):
    """The lowest tier: the class's name and nothing more."""

    def prompts(self, name: str, profile: Profile | None, briefs: Sequence[Brief]) -> tuple[list[str], Usage]:
        return [f"Footage of {phrase(name)}."] * len(briefs), Usage("template")


def has_profile(settings: Prompts) -> bool:
    return settings.tier in ("profile", "exemplars")
