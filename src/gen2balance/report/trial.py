"""The page and the summary of `gen2balance try`."""

import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from gen2balance.files import read_json
from gen2balance.report import pages
from gen2balance.report.specs import ClassSpec, ShownClip
from gen2balance.store import Store


class Trial:
    def __init__(self, store: Store, spec: ClassSpec, scores: list[str]) -> None:
        self.spec = spec
        records = {clip: own[-1] for clip, own in spec.clips.folder(store).records().items() if clip in spec.clips.ids}
        by_uid = {uid: score for key in scores for uid, score in read_json(store.result(key)).items()}
        self.made = []
        for clip in spec.clips.ids:
            uid = spec.clips.uid(clip)
            path = spec.clips.path(store, clip)
            caption = pages.caption(by_uid.get(uid), records.get(clip, {"source": Path(path).name}))
            self.made.append(ShownClip(uid, path, caption, spec.name))
        timed = [record for record in records.values() if "seconds" in record]
        self.speed = ""
        if timed:
            seconds = statistics.median(record["seconds"] for record in timed)
            self.speed = f"A clip took {seconds:,.1f} s on {timed[-1]['hardware']}."

    def page(self, key: str) -> str:
        """One file, with its clips inside."""
        with TemporaryDirectory() as folder:
            previews = pages.previews([*self.spec.real_clips, *self.made], Path(folder))
        return pages.render("trial.html", key=key, spec=self.spec, made=self.made, speed=self.speed, previews=previews)
