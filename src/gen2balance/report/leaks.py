"""The leak check's answer, with the names of its clips."""

import statistics
from typing import Any, NamedTuple

from gen2balance.files import read_json
from gen2balance.report.specs import LeaksSpec, ShownClip
from gen2balance.store import Store


class Pair(NamedTuple):
    test: ShownClip
    generated: ShownClip
    cosine: float
    control: float
    flagged: bool


class LeakResult:
    def __init__(self, store: Store, spec: LeaksSpec) -> None:
        found = read_json(store.result(spec.score))
        self.threshold: float = found["threshold"]
        self.quantiles: dict[str, list[float]] = found["quantiles"]
        tests = {clip.uid: clip for clip in spec.test}
        closest = {pair["generated"] for pair in found["pairs"]}
        generated = {
            uid: ShownClip(uid, clips.path(store, clip), f"{clips.folder(store)}/{clip}", class_name)
            for class_name, clips in spec.generated.items()
            for clip in clips.ids
            if (uid := clips.uid(clip)) in closest
        }
        self.pairs = [
            Pair(tests[p["test"]], generated[p["generated"]], p["cosine"], p["control"], p["cosine"] >= self.threshold)
            for p in found["pairs"]
        ]

    def lines(self) -> list[dict[str, Any]]:
        return [
            {
                "rank": rank,
                "test": pair.test.name,
                "test_class": pair.test.class_name,
                "generated": pair.generated.name,
                "generated_class": pair.generated.class_name,
                "cosine": pair.cosine,
                "real_control": pair.control,
                "flagged": int(pair.flagged),
            }
            for rank, pair in enumerate(self.pairs, 1)
        ]

    def summary(self) -> str:
        flagged = sum(pair.flagged for pair in self.pairs)
        cosines = [pair.cosine for pair in self.pairs]
        made, real = (self.quantiles[kind][0] for kind in ("generated", "real"))
        return (
            f"{flagged} of {len(self.pairs)} test clips have a generated clip as close as a cropped copy would be "
            f"(cosine {self.threshold:.3f}, where 1 is identical). Over all generated clips, the closest to a test "
            f"clip has a median cosine of {statistics.median(cosines):.3f}, and the largest is {max(cosines):.3f}. "
            f"As a control, with equally many generated and real training clips of each class, the median is "
            f"{made:.3f} for the generated ones and {real:.3f} for the real ones."
        )
