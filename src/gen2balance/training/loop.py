"""The one loop that runs every stage of every method."""

import math
import pickle
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from gen2balance.config import Stage, Train
from gen2balance.errors import UserError, note
from gen2balance.features.frames import Indices
from gen2balance.features.layout import Example
from gen2balance.features.sources import Source
from gen2balance.features.viewer import autocast
from gen2balance.features.vit import Top, path_scales
from gen2balance.files import beside, seed_of
from gen2balance.training import heads, losses, mixing, schedule

SAVE_SECONDS = 30.0


@dataclass(frozen=True)
class Lesson:
    """A scheduled stage and what it learns from."""

    stage: Stage
    examples: Sequence[Example]
    real_counts: Sequence[int]
    seed: int = 0
    depth: int = 0
    """Stages before this one. Rows at one depth and seed draw alike, which pairs their results."""
    weights: Sequence[float] | None = None
    doubts: Sequence[float] | None = None
    """For each clip, from 0 to 1: the share of `stage.doubt` by which its label is smoothed."""
    own_loss: Callable[[Tensor], losses.Loss] | None = None


class Objective:
    """A batch's loss, with nothing in it that waits for the device."""

    def __init__(self, lesson: Lesson, train: Train, where: torch.device) -> None:
        stage, examples = lesson.stage, lesson.examples
        self.stage, self.train, self.where = stage, train, where
        self.generated = np.array([example.generated for example in examples])
        self.labels = torch.tensor([example.label for example in examples], device=where)
        self.counts = torch.tensor(lesson.real_counts, device=where).float()
        prior = self.counts if stage.prior == "real" else self.labels.bincount(minlength=len(self.counts)).float()
        self.loss = (lesson.own_loss or getattr(losses, stage.loss))(prior)
        self.weights = torch.tensor(lesson.weights or [1.0] * len(examples), device=where)
        doubts = torch.tensor(lesson.doubts or [0.0] * len(examples), device=where)
        self.smoothing = ((stage.smoothing or 0.0) + stage.doubt * doubts).clamp(max=1)
        self.shares = mixing.contributions(self.counts)

    def __call__(self, top: Top, features: Tensor, batch: Indices, rng: np.random.Generator) -> Tensor:
        clips, size = torch.from_numpy(batch).to(self.where, non_blocking=True), len(batch)
        labels = self.labels[clips]
        targets = losses.smoothed(labels, len(self.counts), self.smoothing[clips])
        if self.stage.mix == "lmr":
            features = mixing.reconstruct(
                features, self.shares[labels], self.counts[labels] > mixing.LMR_FEW_SHOT, clips
            )
            own = np.where(rng.random(size) < 0.5, rng.random(size), 1.0)
            features, targets = mixing.blend(features, targets, rng.integers(size, size=size), own)
        elif self.stage.mix == "synaug":
            own = rng.uniform(0.5, 1, size)  # Mostly itself, or the scarcer kind would make up half of the batch.
            features, targets = mixing.blend(features, targets, mixing.across(self.generated[batch], rng), own)
        if alpha := self.train.mixup:
            features, targets = mixing.blend(features, targets, rng.permutation(size), rng.beta(alpha, alpha, size))
        loss = (self.loss(top.logits(features), targets) * self.weights[clips]).mean()
        if penalty := self.stage.feature_penalty:
            loss = loss + losses.feature_penalty(features, penalty)
        return loss


def make_optimiser(top: Top, stage: Stage, train: Train) -> torch.optim.AdamW:
    top.requires_grad_(stage.layers == "top")
    top.head.requires_grad_(True)
    top.head.weight.requires_grad_(stage.head != "etf")
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in top.named_parameters():
        if parameter.requires_grad:
            scale = train.layer_decay if name.startswith("block.") else 1.0
            groups.setdefault((scale, train.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
    return torch.optim.AdamW([{"params": p, "scale": s, "weight_decay": d} for (s, d), p in groups.items()], fused=True)


def run(
    top: Top, source: Source, lesson: Lesson, train: Train, resume: Path | None = None, title: str = "Training"
) -> list[float]:
    """Trains `top` in place, and gives each epoch's mean loss. An epoch's draws depend only on its number."""
    stage, where = lesson.stage, top.head.weight.device
    if stage.head != "keep" or not lesson.depth:
        heads.reset(top.head, seed_of("head", lesson.seed, lesson.depth), fixed=stage.head == "etf")
    objective, optimiser = Objective(lesson, train, where), make_optimiser(top, stage, train)
    if train.compile:
        top.block.compile(dynamic=False)
    curve = _restore(resume, top, optimiser)
    labels = np.array([example.label for example in lesson.examples])
    steps, epochs, saved = schedule.steps_per_epoch(len(labels), train.batch_size), stage.epochs or 0, time.monotonic()
    with tqdm(desc=title, total=epochs * steps, initial=len(curve) * steps, delay=2, mininterval=1, unit="step") as bar:
        for epoch in range(len(curve), epochs):
            order, viewing, noise = np.random.default_rng([lesson.seed, lesson.depth, epoch]).spawn(3)
            batches = schedule.epoch_batches(labels, stage.sampler, train.batch_size, order)
            total, warmup = torch.zeros((), device=where), (stage.warmup_epochs or 0) * steps
            for step, views in enumerate(source.batches(batches, epoch, viewing)):
                rate = schedule.learning_rate(
                    epoch * steps + step, epochs * steps, warmup, stage.lr or 0, train.batch_size
                )
                for group in optimiser.param_groups:
                    group["lr"] = rate * group["scale"]
                scales = path_scales(noise, len(views.tokens), top.shape, train.drop_path)
                with autocast(train.precision, where):
                    features = views.features(top, None if scales is None else scales[-1].to(where, non_blocking=True))
                loss = objective(top, features, batches[step].repeat(source.repeats), noise)
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
                total += loss.detach()
                bar.update()
            curve.append(float(total) / steps)
            if not math.isfinite(curve[-1]) or not all(parameter.isfinite().all() for parameter in top.parameters()):
                raise UserError(
                    f"The loss stopped being finite in epoch {epoch + 1} of {title}. "
                    "Nothing from that epoch was saved. "
                    "Lower train.lr, or set train.precision to fp32."
                )
            bar.set_postfix(loss=f"{curve[-1]:.3f}", refresh=False)
            if resume and time.monotonic() - saved >= SAVE_SECONDS:
                with beside(resume) as file:
                    torch.save({"top": top.state_dict(), "optimiser": optimiser.state_dict(), "curve": curve}, file)
                    file.replace(resume)
                saved = time.monotonic()
    return curve


def _restore(resume: Path | None, top: Top, optimiser: torch.optim.Optimizer) -> list[float]:
    if not resume or not resume.exists():
        return []
    try:
        with zipfile.ZipFile(resume) as archive:  # torch.load does not check the checksums that torch.save writes.
            if archive.testzip():
                raise zipfile.BadZipFile
        state = torch.load(resume, map_location=top.head.weight.device, weights_only=True)
    except (zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError):
        note(f"{resume} is damaged, so this stage starts again.")
        return []
    top.load_state_dict(state["top"])
    optimiser.load_state_dict(state["optimiser"])
    note(f"Resuming after epoch {len(state['curve'])}.")
    return list(state["curve"])
