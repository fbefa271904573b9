from collections import Counter
from dataclasses import dataclass

from gen2balance.jobs.base import Job
from gen2balance.jobs.clips import ClipSet
from gen2balance.jobs.head import HeadInputs
from gen2balance.store import Store
from gen2balance.synthesis.rounds import Round, RoundLog


@dataclass(frozen=True, eq=False)
class ChooseRound(Job):
    """Measures what the clips so far have bought, on held-out real clips, and chooses the next ones."""

    kind = "round"
    keyed_by_code = True

    collection: str
    number: int
    basis: str
    inputs: HeadInputs
    shape_from: ClipSet
    folders: list[str]
    """This and the next three go class by class."""
    lacking: list[int]
    """The clips that would fill it."""
    bought: list[int]
    obtainable: list[int]
    """How many more a pool has, or the round's size."""
    size: int

    @property
    def name(self) -> str:
        return f"{self.number + 1}-{self.basis}"

    def done(self, store: Store) -> bool:
        return RoundLog(store, self.collection).path(self.number).exists()

    def run(self, store: Store) -> None:
        from gen2balance.training.spending import Recognition, next_round

        inputs = self.inputs
        stored = inputs.stored(store, self.shape_from.examples(store)[0])
        examples, weights = inputs.examples(store)
        probe, clips = inputs.probe(stored, examples, weights, every_fold=True)
        kept = Counter(example.label for example in examples if example.generated)
        room = [
            min(lacking - kept[n], more)
            for n, (lacking, more) in enumerate(zip(self.lacking, self.obtainable, strict=True))
        ]
        known = Recognition.of(probe, clips)
        order = next_round(probe, clips, known, room, self.size)
        chosen = Round(
            order=[self.folders[label] for label in order],
            basis=self.basis,
            taken_for={
                self.folders[n]: [inputs.classes[rival] for rival in known.taken_for(n)] for n in sorted(set(order))
            },
            dropped={self.folders[n]: count - kept[n] for n, count in enumerate(self.bought) if count > kept[n]},
        )
        RoundLog(store, self.collection).put(self.number, chosen)
        shares = ", ".join(f"{inputs.classes[label]} {count}" for label, count in Counter(order).most_common(12))
        reason = "the clips so far have not helped" if probe.helped is False else "no further clip is worth making"
        print(f"Round {self.number + 1}: {len(order):,} clips ({shares})." if order else f"The rounds end: {reason}.")
