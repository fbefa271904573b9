import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from gen2balance.clipdir import ClipDir
from gen2balance.data.probe import as_shown
from gen2balance.errors import UserError
from gen2balance.files import file_hash
from gen2balance.jobs.base import Job
from gen2balance.names import digest
from gen2balance.store import Store

ENCODED_SIDE = 480


@dataclass(frozen=True, eq=False)
class CopyPool(Job):
    """Copies one class's pool videos into the store, to be published."""

    kind = "copy_pool"

    class_name: str
    collection: str
    folder: str
    paths: dict[str, str]
    """Each clip's id, and the video to copy."""

    @property
    def name(self) -> str:
        return f"{self.folder}.{digest([self.collection, list(self.paths)], 8)}"

    def done(self, store: Store) -> bool:
        return ClipDir(store, self.collection, self.folder).made().issuperset(self.paths)

    def run(self, store: Store) -> None:
        """A link would let an edit of the user's file reach the store."""
        clip_dir = ClipDir(store, self.collection, self.folder)
        for clip, path in self.paths.items():
            with store.claim("clip", str(clip_dir), clip), store.scratch() as copy:
                if not clip_dir.is_taken(clip):
                    _copy(clip, path, copy)
                    record = {"class": self.class_name, "settings": {"backend": "pool"}, "source": Path(path).name}
                    clip_dir.add(clip, copy, record)


def _copy(clip: str, path: str, copy: Path) -> None:
    """A segment or a folder of frames has no file of its own, so it is encoded."""
    from gen2balance import video

    if os.path.isfile(path):
        shutil.copyfile(path, copy)
        sha256 = file_hash(copy)
        if clip not in (sha256[:16], as_shown(sha256)[:16]):
            raise UserError(f"{path} changed during the run. Run again.")
    else:
        file = video.scan(path)
        fps = round((len(file) - 1) / file.times[-1]) if len(file) > 1 else 1
        video.write(copy, file.read(range(len(file)), side=ENCODED_SIDE), max(1, fps), crf=12)
