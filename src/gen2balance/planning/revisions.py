"""Released changes of a number that touch only some clips. Each enters the keys of just the work that reads one.

A change that touches every clip belongs in `code.REVISIONS`. A file that is decoded differently needs neither, since
it gets a new hash.
"""

from collections.abc import Collection

from gen2balance.config import Settings
from gen2balance.data.manifest import Manifest
from gen2balance.jobs.clips import ClipSet
from gen2balance.synthesis.generators import POOL, recipe_of

WAN_FPS = 16
DECORD_ENDINGS = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm")
"""In other containers, format 1 let decord give other frames than were asked for."""


class Revisions:
    def __init__(self, manifest: Manifest) -> None:
        self.shortest: dict[str, float] = {}
        """By split, the seconds of the shortest clip of more than one frame."""
        self.misread_by_decord: set[str] = set()
        for clip in manifest.clips:
            if clip.seconds:
                self.shortest[clip.split] = min(clip.seconds, self.shortest.get(clip.split, clip.seconds))
            if not clip.path.lower().endswith(DECORD_ENDINGS):
                self.misread_by_decord.add(clip.split)

    def of(self, settings: Settings, clips: ClipSet, also_splits: Collection[str] = ()) -> dict[str, str]:
        """Entries for the `code` part of a key."""
        splits = {*clips.splits, *also_splits}
        lengths = []
        if clips.generated and settings.generator.backend == POOL:
            splits.add("pool")
        elif clips.generated and (recipe := recipe_of(settings.generator)).frames > 1:
            lengths.append(recipe.frames / (recipe.fps or WAN_FPS))
        lengths += [self.shortest[split] for split in splits & self.shortest.keys()]
        applies = {
            "short-clips": any(settings.video.is_short(seconds, settings.backbone.frames) for seconds in lengths),
            "decord-frames": settings.video.reader == "decord" and bool(splits & self.misread_by_decord),
        }
        return {f"revision.{name}": name for name, is_affected in applies.items() if is_affected}
