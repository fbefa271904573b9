"""The sentences that stand for each class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gen2balance.names import phrase

TEMPLATES = {
    "name": ("a video of {}.", "{}"),
    "person": ("a person {}.",),
    "description": ("a video of {}.", "a photo of {}.", "{}"),
}


@dataclass(frozen=True)
class Wordings:
    sentences: dict[str, list[list[str]]]
    """For each wording and class."""
    shares: dict[str, float]
    """How much each wording counts, until the folds say otherwise."""

    @classmethod
    def of(cls, classes: Sequence[str], descriptions: Mapping[str, str]) -> "Wordings":
        """If any class is described, the descriptions count, and a name stands in for each that is missing."""
        words = {wording: [phrase(name) for name in classes] for wording in ("name", "person")}
        shares = {"name": 0.5, "person": 0.5}
        if descriptions:
            words["description"] = [descriptions.get(name, phrase(name)).rstrip(".") for name in classes]
            shares = {"name": 0.0, "person": 0.0, "description": 1.0}
        sentences = {
            wording: [[template.format(text) for template in TEMPLATES[wording]] for text in texts]
            for wording, texts in words.items()
        }
        return cls(sentences, shares)

    def flat(self, wording: str | None = None) -> list[str]:
        chosen = [self.sentences[wording]] if wording else list(self.sentences.values())
        return [sentence for classes in chosen for own in classes for sentence in own]
