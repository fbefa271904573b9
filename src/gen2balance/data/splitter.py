"""Decides which of the user's clips are trained on and which are scored."""

from collections import Counter
from collections.abc import Collection, Mapping

from gen2balance.data import benchmarks, popularity, splits
from gen2balance.data.entries import TEST, TRAIN, VALIDATION, Entry
from gen2balance.data.loading import Loader
from gen2balance.data.manifest import Survey
from gen2balance.data.parts import EarlierDraw, with_folds, with_held_out
from gen2balance.data.sources import grouped, grouped_with
from gen2balance.errors import UserError, some
from gen2balance.names import identity

FIRST_FOLD = "1"


def _by_part(entries: list[Entry], key: str, wanted: str) -> dict[str, list[Entry]]:
    """A folder or a list that is all of one part serves as any. With no test part, the validation part is that."""
    parts: dict[str, list[Entry]] = {}
    for entry in entries:
        parts.setdefault(entry.part, []).append(entry)
    if len(parts) == 1:
        return {wanted: [entry._replace(part=wanted) for entry in entries]}
    if wanted == TEST and TEST not in parts:
        parts[TEST] = parts.pop(VALIDATION)
    if wanted not in parts:
        raise UserError(f"{key} has {' and '.join(sorted(parts))} clips, but no {wanted} clips.")
    return parts


class Splitter:
    def __init__(self, loader: Loader, found: Survey, earlier: EarlierDraw, described: list[str]) -> None:
        """A class that is `described` may have test and pool clips without any to train on."""
        self.described = described
        self.loader = loader
        self.dataset = loader.dataset
        self.found = found
        self.earlier = earlier
        self.published = [] if self.dataset.benchmark == "none" else benchmarks.classes(self.dataset.benchmark)
        self.by_look = self.dataset.look_alikes and not self.published
        self.scored = FIRST_FOLD if self.dataset.folds else VALIDATION if self.dataset.validation else TEST
        """The part that becomes the manifest's test split."""
        self.skips_test_setting = bool(self.dataset.test) and self.scored != TEST
        self.drawn: list[str] = []
        """The parts that were held out here, and not by the user."""

    def real(self) -> dict[str, list[Entry]]:
        """The train, test and unused splits."""
        dataset = self.dataset
        roots = self.loader.roots
        if self.described and dataset.test and not dataset.train:
            if self.scored != TEST:
                raise UserError(
                    "dataset.validation and dataset.folds hold clips out of dataset.train, which is not set."
                )
            return {"train": [], "test": self._own_test([]), "unused": []}
        given = _by_part(self.loader.listed("train", dataset.train, "dataset.train"), "dataset.train", TRAIN)
        roots["test"] = roots["unused"] = roots["train"]
        has_own_test = self._settle_test(given)
        train = given.pop(TRAIN) + (given.pop(VALIDATION, []) if dataset.folds else [])
        spellings = Counter(entry.label for entry in train)
        classes = [row.name for row in self.published] or sorted(spellings, key=lambda n: (spellings[n], n.swapcase()))
        train = [entry._replace(part=TRAIN) for entry in self._spelt(train, classes, "dataset.train", strict=True)]
        if not (has_own_test or TEST in given or dataset.folds):
            self.drawn.append(TEST)
        if dataset.validation and VALIDATION not in given:
            self.drawn.append(VALIDATION)
        entries, cut = self._drawn(train)
        classes = sorted({entry.label for entry in entries})
        entries += self._given(given, classes)
        found = {"train": [], "test": [], "unused": cut}
        for entry in entries:
            is_trained = entry.part == TRAIN or entry.part.isdecimal()
            found["test" if entry.part == self.scored else "train" if is_trained else "unused"].append(entry)
        if has_own_test and self.scored == TEST:
            found["test"] = self._own_test(classes)
        self._describe(found)
        return found

    def _settle_test(self, given: dict[str, list[Entry]]) -> bool:
        """Whether dataset.test is another folder or list. If there is no test set at all, the val clips become it."""
        dataset = self.dataset
        if dataset.test and len(given) > 1:
            train, test = map(self.loader.resolve, (dataset.train or "", dataset.test))
            if test != train:
                for part in (TEST, VALIDATION) if test.is_relative_to(train) else (TEST,):
                    if left := given.pop(part, None):
                        self.found.notes.append(
                            f"dataset.test stands in for dataset.train's {len(left):,} {part} clips."
                        )
                return True
        elif dataset.test:
            return True
        if VALIDATION in given and TEST not in given:
            given[TEST] = [entry._replace(part=TEST) for entry in given.pop(VALIDATION)]
            self.found.notes.append("dataset.train has val clips and no test clips, so the val clips are the test set.")
        return False

    def _drawn(self, train: list[Entry]) -> tuple[list[Entry], list[Entry]]:
        """The clips in their parts, and those that a long tail leaves out.

        Of a benchmark, only the clips that are taken are opened: the rest may be a whole Kinetics.
        """
        dataset = self.dataset
        entries = train if self.published else self.loader.opened("train", train)
        notes = self.found.notes if self.drawn or dataset.folds else None
        entries = grouped(entries, by_look=self.by_look, earlier=self.earlier, notes=notes)
        for part in self.drawn:
            entries = with_held_out(entries, part, dataset, self.earlier)
        cut = []
        if self.published or dataset.ratio or dataset.popularity:
            free = [entry for entry in entries if entry.part == TRAIN]
            taken = set(splits.draw(free, self._counts(free), dataset.seed))
            cut = [entry for entry in free if entry not in taken]
            entries = [entry for entry in entries if entry.part != TRAIN or entry in taken]
            if cut:
                self.found.notes.append(f"The long tail leaves out {len(cut):,} clips of dataset.train.")
        if self.published:
            entries = self.loader.opened("train", entries)
        return (with_folds(entries, dataset, self.earlier) if dataset.folds else entries), [] if self.published else cut

    def _given(self, given: Mapping[str, list[Entry]], classes: list[str]) -> list[Entry]:
        """The validation and test clips that dataset.train marks. Those that nothing needs are not opened."""
        entries = []
        for part, own in given.items():
            if part == self.scored or self.dataset.final_fit:
                own = self.loader.opened(
                    "train", self._spelt(own, classes, f"dataset.train's {part} part", strict=True)
                )
                entries += grouped(own, by_look=self.by_look)
            if part != self.scored:
                advice = " Set dataset.validation above 0 to score on them." if part == VALIDATION else ""
                self.found.notes.append(f"The {len(own):,} {part} clips of dataset.train are set aside.{advice}")
        return entries

    def _own_test(self, classes: list[str]) -> list[Entry]:
        entries = self._only(self.loader.listed("test", self.dataset.test, "dataset.test"), "dataset.test", TEST)
        entries = self.loader.opened("test", self._spelt(entries, classes, "dataset.test", strict=True))
        return grouped(entries, by_look=self.by_look)

    def _only(self, entries: list[Entry], key: str, wanted: str) -> list[Entry]:
        parts = _by_part(entries, key, wanted)
        own = parts.pop(wanted)
        if parts:
            others = some(f"{len(left):,} {part}" for part, left in parts.items())
            self.found.notes.append(f"{key} gives only its {wanted} clips, and not its {others} clips.")
        return [entry._replace(part="") for entry in own]

    def _describe(self, found: Mapping[str, list[Entry]]) -> None:
        notes = self.found.notes
        if self.dataset.folds:
            notes.append(
                f"Scores are over {self.dataset.folds} folds of dataset.train. The counts are the first fold's."
            )
        elif self.scored in self.drawn:
            sources = len({entry.group for entry in found["test"]})
            notes.append(f"Scores are on {len(found['test'])} clips held out of dataset.train, from {sources} sources.")
        elif self.scored == VALIDATION:
            notes.append(f"Scores are on the {len(found['test']):,} val clips of dataset.train.")
        if TEST in self.drawn and self.scored != TEST:
            kept = sum(entry.part == TEST for entry in found["unused"])
            notes.append(f"Another {kept:,} clips are kept back as the test set, for when dataset.validation is 0.")
        if self.skips_test_setting:
            notes.append("dataset.test is not scored on.")

    def _spelt(self, entries: list[Entry], classes: list[str], key: str, *, strict: bool) -> list[Entry]:
        """Gives each entry the training set's spelling of its class."""
        exact = {identity(name): name for name in (*self.described, *classes)}
        loose = Counter(plain.replace(" ", "") for plain in exact)
        joined = {plain.replace(" ", ""): name for plain, name in exact.items() if loose[plain.replace(" ", "")] == 1}
        spelling = {
            label: exact.get(identity(label)) or joined.get(identity(label).replace(" ", ""))
            for label in {entry.label for entry in entries}
        }
        unknown = sorted(label for label, name in spelling.items() if not name)
        if unknown and self.published:
            self.found.notes.append(f"{key} has classes that are not in {self.dataset.benchmark}: {some(unknown)}.")
        elif unknown:
            message = f"{key} has classes with no training clips: {', '.join(unknown)}."
            (self.found.errors if strict else self.found.notes).append(message)
        return [entry._replace(label=name) for entry in entries if (name := spelling[entry.label])]

    def _counts(self, train: list[Entry]) -> dict[str, int]:
        dataset = self.dataset
        available = dict(Counter(entry.label for entry in train))
        counts = {row.name: row.clips for row in self.published} or available
        short = [
            f"{name} ({available.get(name, 0)} of {n})" for name, n in counts.items() if available.get(name, 0) < n
        ]
        if short and not dataset.validation:
            message = f"dataset.train has fewer clips than {dataset.benchmark} for: {', '.join(short)}."
            (self.found.notes if dataset.skip_unreadable else self.found.errors).append(message)
        counts = {name: counts[name] for name in available}
        if dataset.ratio:
            counts = splits.long_tail(counts, dataset.ratio, dataset.seed)
        if dataset.popularity:
            hits = popularity.hits(self.loader.resolve(dataset.popularity), available)
            counts = splits.reorder(counts.values(), hits, available)
        return counts

    def extra(
        self, split: str, setting: str | None, key: str, real: Mapping[str, list[Entry]], used_before: Collection[str]
    ) -> list[Entry]:
        """The pool or the full set, less the copies and siblings of clips that were held out here.

        A clip that was `used_before` is not left out for its look alone, since that would retrain every row.
        """
        classes = sorted({entry.label for entry in real["train"]})
        entries = self._only(self.loader.listed(split, setting, key), key, TRAIN)
        entries = self.loader.opened(split, self._spelt(entries, classes, key, strict=False))
        of_train = [entry for own in real.values() for entry in own if entry.part]
        entries = grouped_with(entries, of_train, by_look=self.by_look)
        drawn = (TEST, VALIDATION) if "train" in self.found.absent else self.drawn
        held = [entry for entry in of_train if entry.part in drawn]
        marks = {mark for entry in held for mark in entry.marks}
        groups = {entry.group for entry in held}
        left_out = {
            entry.address
            for entry in entries
            if not marks.isdisjoint(entry.marks) or (entry.group in groups and entry.sha256 not in used_before)
        }
        if left_out:
            self.found.notes.append(
                f"{key}: these share a source or look with a held-out clip, so are not used: {some(sorted(left_out))}."
            )
        return [entry for entry in entries if entry.address not in left_out]
