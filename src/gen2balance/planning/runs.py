"""A row as its jobs: an experiment, which has a run for each seed and fold."""

from dataclasses import dataclass, field

from gen2balance.config import Settings
from gen2balance.jobs.evaluate import Evaluate
from gen2balance.jobs.head import FitHead
from gen2balance.jobs.score import Score
from gen2balance.jobs.train import Train
from gen2balance.planning.clipsets import ClipSets
from gen2balance.planning.selection import Selection
from gen2balance.planning.tables import Row
from gen2balance.store import Store


@dataclass(frozen=True, eq=False)
class Run:
    """A row under one seed: its stages in order, and the test of the last."""

    stages: list[Train]
    test: Evaluate
    fold: int | None = 0
    """Counted from 0. The final fit has none, and its test has no clips."""

    @property
    def test_key(self) -> str:
        return self.test.models[0].key

    @property
    def test_set(self) -> str:
        return self.test.clips.key

    @property
    def model_keys(self) -> list[str]:
        """Those of its checkpoints. The last is the model."""
        return [stage.key for stage in self.stages]

    def done(self, store: Store) -> bool:
        return self.stages[-1].done(store) and self.test.done(store)


@dataclass(frozen=True, eq=False)
class HeadRun:
    """A frozen row under one seed. One job fits its head and tests it."""

    head: FitHead
    fold: int | None = 0
    stages: list[Train] = field(default_factory=list)

    @property
    def test_key(self) -> str:
        return self.head.test_key

    @property
    def test_set(self) -> str:
        return self.head.tested.key

    @property
    def model_keys(self) -> list[str]:
        return [self.head.key]

    def done(self, store: Store) -> bool:
        return self.head.done(store)


@dataclass(frozen=True, eq=False)
class Experiment:
    table: str
    row: Row
    settings: Settings
    selections: dict[str, Selection]
    """By class, the generated clips that it trains on."""
    held_back: dict[str, Selection]
    """Those that it is tested on, if any."""
    runs: list[Run | HeadRun]
    """Each seed's, then each seed's in every further fold, then any final fit."""
    scores: dict[str, Score]
    """By key, those that its stages read."""
    distance: Score | None
    clip_sets: ClipSets
    """Those of its first fold, which number its classes."""

    @property
    def heads(self) -> list[FitHead]:
        return [run.head for run in self.runs if isinstance(run, HeadRun)]

    @property
    def clips(self) -> list[Selection]:
        return [*self.selections.values(), *self.held_back.values()]

    def done(self, store: Store) -> bool:
        """Whether all that its figures and its model are read from is stored."""
        return all(run.done(store) for run in self.runs) and (not self.distance or self.distance.done(store))
