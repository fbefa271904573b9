"""The names of stored results. A key is a hash of all that decides a result's numbers, and of nothing else."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gen2balance.config import Method, Precision, Settings
from gen2balance.jobs.clips import ClipSet
from gen2balance.jobs.evaluate import TestedModel
from gen2balance.jobs.score import Quality, Question, Score, clip_sets
from gen2balance.jobs.train import Train
from gen2balance.names import digest
from gen2balance.planning import format1
from gen2balance.planning.code import Code
from gen2balance.planning.machine import Machine
from gen2balance.planning.revisions import Revisions
from gen2balance.plugins import MODULE
from gen2balance.scoring.registry import ENCODERS, Role
from gen2balance.workspace.folder import Workspace

IN_STAGE = {"epochs", "stage2_epochs", "cached_epochs", "lr", "stage2_lr", "warmup_epochs", "label_smoothing"}
"""Settings of `train` that reach a key through the stage's own fields."""
NO_EFFECT = {"compile", "disk_gb", "memory_gb"}
"""Settings of `train` and `cache` that decide how a stage runs, and not its result."""


def _key(parts: list[Any], **later: object) -> str:
    """What format 1 did not have counts only where there is any."""
    later = {name: value for name, value in later.items() if value}
    return digest([*parts, later] if later else parts)


class Keys:
    def __init__(self, workspace: Workspace, machine: Machine) -> None:
        self.store = workspace.store
        self.machine = machine
        self.code = Code()
        self.revisions = Revisions(workspace.manifest)
        self.model_key = cache(workspace.model_key)

    def choose(
        self, setting: Precision, keys: Callable[[Precision], Iterable[str]], path: Callable[[str], Path]
    ) -> tuple[Precision, str]:
        """The precision and key of a result. `keys` gives its key at a precision, and then any that it once had.

        Each precision has its own key. `auto` takes the machine's, unless the result is stored at another: a login node
        or a colleague's laptop must not redo what a GPU has done. Format 1 stored results under `auto` itself.
        """
        precisions: list[Precision] = (
            [self.machine.precision, "bf16", "fp32", "auto"] if setting == "auto" else [setting]
        )
        candidates = [(precision, key) for precision in dict.fromkeys(precisions) for key in keys(precision)]
        return next((candidate for candidate in candidates if path(candidate[1]).exists()), candidates[0])

    def _views(self, settings: Settings, precision: Precision) -> str:
        """What decides a training view's tokens."""
        backbone = format1.values(settings.backbone) | {"model": self.model_key(settings.backbone.model)}
        views = {
            "video": format1.values(settings.video),
            "augment": format1.values(settings.augment),
            "train": {"drop_path": settings.train.drop_path, "precision": precision},
        }
        return digest([format1.TOKENS_CODE, backbone, views])

    def stage(self, job: Train) -> Train:
        """The job with its precision and its keys filled in."""
        settings = job.settings
        job = replace(job, code=job.code | self.revisions.of(settings, job.clips))
        scores = {name: key for name, key in (("quality", job.quality), ("doubt", job.entropies)) if key}
        filtered = [settings.filter.action, settings.filter.threshold, job.accepted] if job.quality else False
        views = format1.values(settings.cache, NO_EFFECT) if settings.train.mode == "cached" else None

        def key(precision: Precision, own_loss: str | None, code: dict[str, str]) -> str:
            train = format1.values(settings.train, IN_STAGE | NO_EFFECT) | {"precision": precision}
            common = [format1.TRAINING_CODE, self._views(settings, precision), train, views]
            stage = format1.values(job.stage, {"data"})
            data = [job.seed, job.clips.key, job.counts]
            return _key([common, job.parent, stage, own_loss, data, scores, filtered], code=code)

        def keys(precision: Precision) -> Iterable[str]:
            yield key(precision, None, job.code)
            if job.own_loss:
                outside_its_file = {
                    name: found for name, found in job.code.items() if not name.startswith(f"{MODULE}.")
                }
                yield key(precision, format1.source_key(job.own_loss.source), outside_its_file)

        precision, chosen = self.choose(settings.train.precision, keys, self.store.checkpoint)
        code = self.code.tokens(settings) | self.revisions.of(settings, job.clips, also_splits=("train", "pool"))
        cache_key = _key([self._views(settings, precision), settings.cache.tokens], code=code)
        return replace(job, precision=precision, key=chosen, cache_key=cache_key)

    def test(self, stage: Train, method: Method, clips: ClipSet) -> tuple[Precision, TestedModel]:
        settings = stage.settings
        how = [format1.values(settings.evaluation), method.adjust, method.tau]
        code = self.code.test(settings, method) | self.revisions.of(settings, clips)

        def keys(precision: Precision) -> list[str]:
            other = None if precision == stage.precision else precision
            return [_key([format1.EVALUATION_CODE, stage.key, clips.key, how], code=code, precision=other)]

        precision, key = self.choose(settings.train.precision, keys, self.store.result)
        return precision, TestedModel(key, stage.key, method.adjust, method.tau)

    def score(self, settings: Settings, question: Question, roles: list[Role], classes: list[str]) -> Score:
        options = {"text_weight": question.text_weight} if isinstance(question, Quality) else {}
        clips = {name: clip_set.key for name, clip_set in clip_sets(question).items()}
        code = self.code.score(settings, type(question), roles, reads_names=bool(options.get("text_weight")))

        def encoder(role: Role, precision: Precision) -> str:
            model = self.model_key(ENCODERS[role].model(settings.scoring))
            stated = None if precision == "auto" else precision
            return _key([format1.SCORING_CODE, role, model], code=self.code.encoder(settings, role), precision=stated)

        def keys(precision: Precision) -> list[str]:
            encoders = {role: encoder(role, precision) for role in roles}
            return [_key([question.topic, encoders, classes, clips, options], code=code)]

        precision, key = self.choose("auto", keys, self.store.result)
        return Score(
            key, question, {role: encoder(role, precision) for role in roles}, settings.scoring, precision, classes
        )
