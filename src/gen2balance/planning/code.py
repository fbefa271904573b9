"""The part of a key that comes from code.

A key covers every definition that its job can reach, but holds only those that differ from released_code.json. So a
local edit changes the keys of the jobs that run it, while a release that changes no number records its code there with
`make keys` and changes no key. A release that does change a number also adds an entry to `REVISIONS`.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path

from gen2balance.config import FORMAT_1_CACHE, Method, Settings, Stage
from gen2balance.features.architectures import ARCHITECTURES
from gen2balance.features.backbones import possible_architectures
from gen2balance.fingerprint.reach import Hashes, Reach, SourceTree
from gen2balance.names import digest
from gen2balance.planning.format1 import KEYED_FIELDS
from gen2balance.plugins import MODULE, Plugin
from gen2balance.scoring.registry import ENCODERS, Role
from gen2balance.strict import Section
from gen2balance.training.losses import LOSSES

PACKAGE = Path(__file__).parent.parent
RELEASED = Path(__file__).with_name("released_code.json")

REVISIONS: dict[str, str] = {}
"""Each released change of a number: a name that never changes, and the definition that now holds the change."""


def _named(*names: str) -> frozenset[str]:
    return frozenset(f"gen2balance.{name}" for name in names)


def _name_of(function: Callable[..., object]) -> frozenset[str]:
    return frozenset([f"{function.__module__}.{function.__qualname__}"])


PLUMBING = _named(
    # These move data, and decide no number.
    *("errors", "files", "hub", "store", "clipdir", "jobs.base", "plugins", "hardware.cores", "hardware.prefetch_map"),
    *(f"video.opening.{name}" for name in ("guarded", "check_size", "MAX_BYTES", "MAX_FRAMES", "Unreadable")),
    *("training.loop.SAVE_SECONDS", "training.loop._title"),
    # This watches a stage, and changes no weight.
    "training.validation",
    # What these give is in the key as a value.
    *("config", "strict", "workspace.judgements"),
    # A key covers only the entry that it uses of these.
    *("training.losses.LOSSES", "features.architectures.ARCHITECTURES", "scoring.registry.ENCODERS"),
)

_CACHE = _named("jobs.cache.CacheTokens.run")
_TRAIN = _named("jobs.train.Train.run", "planning.clipsets.ClipSets.for_stage")
_EVALUATE = _named(
    "jobs.evaluate.Evaluate.run", "planning.clipsets.ClipSets.real", "planning.clipsets.ClipSets.generated"
)
_EMBED = _named("scoring.embeddings.Embeddings.clips")
_SCORE = _named("jobs.score.Score.run", "planning.clipsets.ClipSets.real", "planning.clipsets.ClipSets.generated")
_ENCODERS = _named("jobs.embed.Embed.run")
_HEAD_CLIPS = _named("planning.clipsets.ClipSets.for_stage")
_HEADS = _named("jobs.head.FitHead.run", "jobs.head.TrainMove.run", "jobs.choose_round.ChooseRound.run")
_QUESTIONS = _named(*(f"jobs.score.{name}" for name in ("Quality", "Entropies", "Distance", "Leaks")))
_TOKEN_CACHE = _named("features.sources.Cached", "features.cache.TokenCache", "features.token_sampler.TokenSampler")
_PLAIN = _named("features.augment.plain_view")
_DECORD = _named("video.reading._decord_frames", "video.reading._suits_decord")


def _unless(taken: object, branch: frozenset[str]) -> frozenset[str]:
    """The definitions of a branch, if the settings do not take it."""
    return frozenset() if taken else branch


def _sections(settings: Settings, *others: Section) -> list[Section]:
    return [section for section in (*vars(settings).values(), *others) if type(section) in KEYED_FIELDS]


def _values(reach: Reach, sections: Iterable[Section], architectures: Iterable[str]) -> Hashes:
    """Data that counts as code: the backbone's record, and any setting that the code reads and format 1 lacked.

    released_code.json holds the value that does as format 1 did, so the setting enters a key only at another.
    """
    values = {f"architecture.{name}": asdict(ARCHITECTURES[name]) for name in architectures if name in ARCHITECTURES}
    for section in sections:
        later = (type(section).model_fields.keys() - KEYED_FIELDS[type(section)]) & reach.attributes
        prefix = f"setting.{type(section).__name__.lower()}"
        values |= {f"{prefix}.{name}": value for name, value in section.model_dump(include=later).items()}
    return {name: digest(value, 12) for name, value in values.items()}


class Code:
    """Each method gives what differs from the first release in the code of one kind of result: often nothing."""

    def __init__(self) -> None:
        self.tree = SourceTree({"gen2balance": PACKAGE})
        self.released: Hashes = json.loads(RELEASED.read_bytes())
        self._reach = cache(self._follow)

    def _follow(self, roots: frozenset[str], unused: frozenset[str], own: Plugin | None) -> tuple[Reach, Hashes]:
        tree = own.tree(self.tree.tops) if own else self.tree
        reach = tree.reach(roots, PLUMBING, unused, self.released)
        revisions = {f"revision.{name}": name for name, holder in REVISIONS.items() if holder in reach.hashes}
        return reach, reach.changes(self.released) | revisions

    def _changes(
        self,
        roots: frozenset[str],
        unused: frozenset[str],
        sections: list[Section],
        model: str | None,
        own: Plugin | None = None,
    ) -> Hashes:
        reach, changes = self._reach(roots, unused, own)
        values = _values(reach, sections, possible_architectures(model) if model else ())
        return changes | {name: found for name, found in values.items() if self.released.get(name) != found}

    def tokens(self, settings: Settings) -> Hashes:
        unused = _unless(settings.video.reader == "decord", _DECORD) | _unless(settings.cache.plain_views, _PLAIN)
        return self._changes(_CACHE, unused, _sections(settings), settings.backbone.model)

    def stage(self, settings: Settings, stage: Stage, own_loss: Plugin | None) -> Hashes:
        cached = settings.train.mode == "cached"
        loss = frozenset([f"{MODULE}.{own_loss.name}"]) if own_loss else _name_of(LOSSES[stage.loss])
        unused = (
            _unless(settings.video.reader == "decord", _DECORD)
            | _unless(cached, _TOKEN_CACHE)
            | _unless(cached and settings.cache.plain_views, _PLAIN)
            | _unless(not cached, _named("features.sources.Exact"))
            | _unless(stage.mix == "lmr", _named("training.mixing.lmr"))
            | _unless(stage.mix == "synaug", _named("training.mixing.synaug"))
            | _unless(settings.train.mixup, _named("training.mixing.mixup"))
            | _unless(stage.head == "etf", _named("training.heads.etf"))
            | _unless(stage.feature_penalty, _named("training.losses.feature_penalty"))
        )
        roots = _TRAIN | loss | (_CACHE if cached else frozenset())
        return self._changes(roots, unused, _sections(settings, stage), settings.backbone.model, own_loss)

    def test(self, settings: Settings, method: Method) -> Hashes:
        unused = _unless(settings.video.reader == "decord", _DECORD)
        return self._changes(_EVALUATE, unused, _sections(settings, method), settings.backbone.model)

    def encoder(self, settings: Settings, role: Role) -> Hashes:
        roots = _EMBED | _name_of(ENCODERS[role].open)
        return self._changes(roots, _DECORD, [settings.scoring], self._backbone(settings, [role]))

    def score(self, settings: Settings, question: type, roles: list[Role], *, reads_names: bool) -> Hashes:
        roots = _SCORE.union(*(_name_of(ENCODERS[role].open) for role in roles))
        unused = (
            _DECORD
            | (_QUESTIONS - _name_of(question))
            | _unless(reads_names, _named("scoring.questions.name_likeness"))
        )
        return self._changes(roots, unused, [settings.scoring], self._backbone(settings, roles))

    def embeddings(self) -> Hashes:
        return self._changes(_ENCODERS, _DECORD, [], None)

    def head(self, job: type) -> Hashes:
        """Its encoders' code is in their own keys."""
        (name,) = _name_of(job)
        unused = _named("scoring.named.NamedEncoder.open", "scoring.embeddings.embed_clips")
        unused |= _unless(name.endswith("Move"), _named("jobs.head.TrainMove"))
        return self._changes(_HEAD_CLIPS | {f"{name}.run"}, unused, [], None)

    @staticmethod
    def _backbone(settings: Settings, roles: list[Role]) -> str | None:
        return settings.scoring.image_model if "image_model" in roles else None

    def result_file(self, job: type) -> str:
        """A hash of all the code that writes a result file. Such files are cheap, so any new release rewrites them."""
        (name,) = _name_of(job)
        reach, _ = self._reach(frozenset([f"{name}.run"]), _DECORD, None)
        return digest(reach.hashes)

    def everything(self) -> Hashes:
        """All that any stored result's key can cover, as it is now."""
        choices: list[Callable[..., object]] = [*LOSSES.values(), *(encoder.open for encoder in ENCODERS.values())]
        roots = _CACHE.union(_TRAIN, _EVALUATE, _EMBED, _SCORE, _ENCODERS, _HEADS, *map(_name_of, choices))
        reach = self.tree.reach(roots, PLUMBING)
        defaults = _sections(Settings().changed({"cache": FORMAT_1_CACHE}), Stage(), Method(stages=[Stage()]))
        return dict(sorted((reach.hashes | _values(reach, defaults, ARCHITECTURES)).items()))


def describe(name: str) -> str:
    """An entry of `Code`'s answers, as a person would name it."""
    return name.removeprefix("gen2balance.").removeprefix(f"{MODULE}.")


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return sorted(describe(name) for name in old.keys() | new.keys() if old.get(name) != new.get(name))


if __name__ == "__main__":
    RELEASED.write_text(json.dumps(Code().everything(), indent=0) + "\n")
