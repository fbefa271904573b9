from dataclasses import dataclass
from pathlib import Path

from gen2balance.files import replace, update
from gen2balance.jobs.base import ResultJob
from gen2balance.report.specs import ClassSpec
from gen2balance.store import Store
from gen2balance.synthesis.rounds import Round, RoundLog


@dataclass(frozen=True, eq=False)
class WriteTrial(ResultJob):
    """A few clips of one class beside its real ones, for `gen2balance try`."""

    kind = "trial"
    output = "results/trials/{folder}/{clips}.html"

    folder: str
    count: int
    trial: ClassSpec
    scores: list[str]
    """The key of the clips' quality scores, if they have any."""

    @property
    def name(self) -> str:
        return f"{self.folder}.{self.count}"

    @property
    def files(self) -> list[Path]:
        return [self.root / self.output.format(folder=self.folder, clips=self.count)]

    def run(self, store: Store) -> None:
        """The clips are paid for, so any budget starts with them."""
        from gen2balance.report.trial import Trial

        with store.claim("rounds", self.trial.clips.collection):
            log = RoundLog(store, self.trial.clips.collection)
            if (uncounted := len(self.trial.clips.ids) - log.bought()[self.folder]) > 0:
                log.put(len(log.rounds), Round([self.folder] * uncounted))
        trial = Trial(store, self.trial, self.scores)
        update(self.files[0].parent.parent / ".gitignore", "*\n")
        replace(self.files[0], trial.page(self.key))
