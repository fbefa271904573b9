"""Each class as the report shows it: its clips, those that training took, and its mistakes."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gen2balance.config import Filter
from gen2balance.features.layout import Example
from gen2balance.files import read_json
from gen2balance.prompts.log import PromptLog
from gen2balance.prompts.writer import Profile
from gen2balance.report import pages
from gen2balance.report.answer import Answer
from gen2balance.report.rows import RowResult, gpu_seconds
from gen2balance.report.specs import SHOWN, ClassSpec, ReportSpec, ShownClip
from gen2balance.scoring.selection import select
from gen2balance.store import Store


@dataclass(frozen=True)
class ClassSection:
    spec: ClassSpec
    profile: Profile | None
    made: int
    rejected: int
    added: int
    """Those of the made clips that training takes."""
    gpu_seconds: float
    added_clips: list[ShownClip]
    accuracy: float | None
    gain: float | None
    tested: int
    mistakes: list[ShownClip]
    """Each is captioned with what it was taken for, commonest mistake first."""


def _mistakes(result: RowResult, tests: list[ShownClip]) -> dict[str, list[ShownClip]]:
    """By class, those of the first seed."""
    known = {clip.uid: clip for clip in tests}
    names = result.spec.classes
    test = result.tests[0]
    wrong = [own for own in zip(test["clips"], test["labels"], test["predicted"], strict=True) if own[1] != own[2]]
    sizes = Counter(own[1:] for own in wrong)
    found: dict[str, list[ShownClip]] = {}
    for uid, true, said in sorted(wrong, key=lambda own: (-sizes[own[1:]], own[2])):
        clip = known.get(uid, ShownClip(uid, "", uid, names[true]))
        found.setdefault(names[true], []).append(clip._replace(name=f"Taken for {names[said]}: {clip.name}"))
    return found


class Classes:
    def __init__(self, store: Store, report: ReportSpec, answer: Answer | None) -> None:
        self.store = store
        self.answer = answer
        self.fill = report.fill
        quality = store.result(self.fill.quality if self.fill and self.fill.quality else report.quality)
        self.scores: dict[str, Any] = read_json(quality) if quality.exists() else {}
        self.mistakes = _mistakes(answer.chosen, report.tests) if answer else {}
        self.accepted = set(self.fill.accepted if self.fill else ())

    def _taken(self, spec: ClassSpec, usable: dict[str, str]) -> list[str]:
        """The uids that training takes, by its own rule."""
        examples = [Example(uid, "", 0, 1, generated=True) for uid in usable]
        rule = self.fill.filter if self.fill else Filter()
        return [example.uid for example in select(examples, {0: spec.needed}, self.scores, self.accepted, rule)[0]]

    def section(self, spec: ClassSpec) -> ClassSection:
        clip_dir = spec.clips.folder(self.store)
        here = clip_dir.made() | spec.clips.paths.keys()
        made = [clip for clip in spec.clips.ids if self.fill or clip in here]  # A clone may have the model alone.
        rejected = set(spec.rejected).intersection(made)
        ids = {spec.clips.uid(clip): clip for clip in made if clip not in rejected}
        taken = self._taken(spec, ids)
        taken.sort(key=lambda uid: -self.scores.get(uid, {}).get("quality", 0))
        records = clip_dir.records()
        clips = []
        for uid in dict.fromkeys(taken[n * (len(taken) - 1) // (SHOWN - 1)] for n in range(SHOWN) if taken):
            path = spec.clips.path(self.store, ids[uid])
            record = records.get(ids[uid], [{"source": Path(path).name}])[-1]
            clips.append(ShownClip(uid, path, pages.caption(self.scores.get(uid), record), spec.name))
        answer = self.answer
        gain = None
        if answer and answer.filled and answer.free and spec.name in answer.filled.per_class:
            gain = answer.filled.per_class[spec.name] - answer.free.per_class[spec.name]
        return ClassSection(
            spec=spec,
            profile=PromptLog(self.store, spec.prompt_set, spec.clips.name).profile(),
            made=len(made),
            rejected=len(rejected),
            added=len(taken),
            gpu_seconds=gpu_seconds(records, made),
            added_clips=clips,
            accuracy=answer.chosen.per_class.get(spec.name) if answer else None,
            gain=gain,
            tested=answer.chosen.test_counts[spec.name] if answer else 0,
            mistakes=self.mistakes.get(spec.name, []),
        )
