"""Draws the test set, the validation set or the folds, and keeps each clip where an earlier draw put it."""

from gen2balance.config import Dataset
from gen2balance.data import splits
from gen2balance.data.entries import TEST, TRAIN, VALIDATION, Entry
from gen2balance.data.manifest import Manifest
from gen2balance.names import digest, parse_address

TEST_SHARE = 0.2


def draw_origins(dataset: Dataset) -> dict[str, str]:
    """The settings under which an earlier draw still holds."""
    return {"draw": digest([dataset.seed, dataset.folds, dataset.look_alikes]), "validation": str(dataset.validation)}


class EarlierDraw:
    """The part that the saved manifest gives a clip, which is known by its content or else by its path."""

    def __init__(self, old: Manifest, dataset: Dataset, *, others_trained: bool) -> None:
        """`others_trained` says that the manifest left out the training clips which a cut did not take."""
        now = draw_origins(dataset)
        clips = [clip for clip in old.clips if clip.part] if old.origins.get("draw") == now["draw"] else []
        if old.origins.get("validation") != now["validation"]:
            clips = [clip._replace(part=TRAIN) if clip.part == VALIDATION else clip for clip in clips]
        self.by_content = {clip.sha256: clip.part for clip in clips if clip.sha256}
        self.by_path = {path: clip.part for clip in clips for path in (clip.path, parse_address(clip.path)[0])}
        self.others = TRAIN if clips and others_trained else None

    def __call__(self, entry: Entry) -> str | None:
        path = entry.path if entry.public_id else entry.address
        return self.by_content.get(entry.sha256) or self.by_path.get(path) or self.others

    def of_groups(self, entries: list[Entry]) -> dict[str, str]:
        """A source that has been found to lie in two parts was leaking, and is left out here to be drawn again."""
        parts: dict[str, set[str]] = {}
        for entry in entries:
            if part := self(entry):
                parts.setdefault(entry.group, set()).add(part)
        return {group: next(iter(own)) for group, own in parts.items() if len(own) == 1}


def with_held_out(entries: list[Entry], part: str, dataset: Dataset, earlier: EarlierDraw) -> list[Entry]:
    """Moves about a share of the readable training clips to the test or the validation set."""
    free = [entry for entry in entries if entry.part == TRAIN and not entry.problem]
    before = earlier.of_groups(free)
    is_first_draw = part not in earlier.by_path.values()
    held_before = {group for group, was in before.items() if was == part}
    kept_before = {group for group, was in before.items() if was != part and not (is_first_draw and was == TRAIN)}
    share = TEST_SHARE if part == TEST else dataset.validation
    _, held = splits.hold_out(free, share, dataset.seed, held_before, kept_before)
    moved = {*held, *(entry for entry in entries if entry.problem and earlier(entry) == part)}
    return [entry._replace(part=part) if entry in moved else entry for entry in entries]


def with_folds(entries: list[Entry], dataset: Dataset, earlier: EarlierDraw) -> list[Entry]:
    readable = [entry for entry in entries if not entry.problem]
    before = {group: int(part) for group, part in earlier.of_groups(readable).items() if part.isdecimal()}
    dealt = splits.deal(readable, dataset.folds or 1, dataset.seed, before)
    return [entry._replace(part=str(dealt.get(entry.group, TRAIN))) for entry in entries]
