"""Measures of generated clips: a question, and the encoders that answer it."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from gen2balance import hardware
from gen2balance.config import Precision, Scoring
from gen2balance.jobs.base import Job
from gen2balance.jobs.clips import ClipSet
from gen2balance.scoring.registry import ENCODERS, Role
from gen2balance.store import Store

if TYPE_CHECKING:
    from gen2balance.scoring.embeddings import Embeddings

Encoders = list["Embeddings"]


@dataclass(frozen=True)
class Quality:
    """Takes an image model, and a text model too if the class names have any weight."""

    made: ClipSet
    real: ClipSet
    text_weight: float
    topic: Literal["quality"] = "quality"

    def answer(self, encoders: Encoders, classes: list[str], store: Store) -> dict[str, Any]:
        from gen2balance.scoring import questions

        made = self.made.examples(store)
        by_name = questions.name_likeness(encoders[1], classes, made) if self.text_weight else None
        return questions.quality(encoders[0], len(classes), made, self.real.examples(store), by_name, self.text_weight)


@dataclass(frozen=True)
class Entropies:
    """Takes a text model."""

    made: ClipSet
    topic: Literal["doubt"] = "doubt"

    def answer(self, encoders: Encoders, classes: list[str], store: Store) -> dict[str, Any]:
        from gen2balance.scoring import questions

        return questions.entropies(encoders[0], classes, self.made.examples(store))


@dataclass(frozen=True)
class Distance:
    """Takes an image model and a text model."""

    made: ClipSet
    reference: ClipSet
    control: ClipSet
    topic: Literal["distance"] = "distance"

    def answer(self, encoders: Encoders, classes: list[str], store: Store) -> dict[str, Any]:
        from gen2balance.scoring import questions

        made, reference, control = (clips.examples(store) for clips in (self.made, self.reference, self.control))
        return questions.distance(encoders[0], encoders[1], classes, made, reference, control)


@dataclass(frozen=True)
class Leaks:
    """Takes an image model."""

    made: ClipSet
    real: ClipSet
    test: ClipSet
    topic: Literal["leaks"] = "leaks"

    def answer(self, encoders: Encoders, classes: list[str], store: Store) -> dict[str, Any]:
        from gen2balance.scoring import questions

        made, real, test = (clips.examples(store) for clips in (self.made, self.real, self.test))
        return questions.leaks(encoders[0], made, real, test)


Question = Quality | Entropies | Distance | Leaks


def clip_sets(question: Question) -> dict[str, ClipSet]:
    return {name: value for name, value in vars(question).items() if isinstance(value, ClipSet)}


@dataclass(frozen=True, eq=False)
class Score(Job):
    """Measures generated clips."""

    kind = "score"
    gpu = True
    threads = 8
    keyed_by_code = True

    key: str
    question: Question
    encoders: dict[Role, str]
    """Each encoder that the question takes, in order, with the key of its cached vectors."""
    settings: Scoring
    precision: Precision
    classes: list[str]

    @property
    def name(self) -> str:
        return f"{self.question.topic}-{self.key}"

    @property
    def models(self) -> list[str]:
        return [ENCODERS[role].model(self.settings) for role in self.encoders]

    def done(self, store: Store) -> bool:
        return store.result(self.key).exists()

    def run(self, store: Store) -> None:
        from gen2balance.scoring.embeddings import Embeddings, folder_for

        hardware.one_thread_each()
        encoders = [
            Embeddings(partial(ENCODERS[role].open, self.settings, self.precision, store), folder_for(store, key))
            for role, key in self.encoders.items()
        ]
        store.put_json(store.result(self.key), self.question.answer(encoders, self.classes, store))
