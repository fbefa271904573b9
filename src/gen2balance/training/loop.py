"""The one loop that runs every stage of every method."""

import math
import pickle
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from gen2balance import hardware
from gen2balance.config import Stage, Train
from gen2balance.errors import UserError, note
from gen2balance.features.extractor import autocast
from gen2balance.features.frames import Indices
from gen2balance.features.layout import Example
from gen2balance.features.sources import Source
from gen2balance.features.vit import Top, drop_path_mask
from gen2balance.files import temporary_path
from gen2balance.names import seed_of
from gen2balance.training import heads, losses, mixing, schedule

SAVE_SECONDS = 30.0


@dataclass(frozen=True)
class StageInputs:
    """A scheduled stage and the clips that it learns from. Together with the start weights, they decide its result."""

    stage: Stage
    examples: Sequence[Example]
    real_counts: Sequence[int]
    seed: int = 0
    depth: int = 0
    """Stages before this one. Rows at one depth and seed draw alike, which pairs their results."""
    weights: Sequence[float] | None = None
    entropies: Sequence[float] | None = None
    """For each clip, from 0 to 1: the share of `stage.doubt` by which its label is smoothed."""
    own_loss: Callable[[Tensor], losses.Loss] | None = None


@dataclass
class Curves:
    """A value for each epoch so far."""

    loss: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)
    """Empty if the stage has no validation clips."""


class Objective:
    """A batch's loss, with nothing in it that waits for the device."""

    def __init__(self, inputs: StageInputs, train: Train, device: torch.device) -> None:
        stage = inputs.stage
        examples = inputs.examples
        self.stage = stage
        self.train = train
        self.device = device
        self.generated = np.array([example.generated for example in examples])
        self.labels = torch.tensor([example.label for example in examples], device=device)
        self.counts = torch.tensor(inputs.real_counts, device=device).float()
        prior = self.counts if stage.prior == "real" else self.labels.bincount(minlength=len(self.counts)).float()
        self.loss = (inputs.own_loss or losses.LOSSES[stage.loss])(prior)
        self.weights = torch.tensor(inputs.weights or [1.0] * len(examples), device=device)
        entropies = torch.tensor(inputs.entropies or [0.0] * len(examples), device=device)
        self.smoothing = ((stage.smoothing or 0.0) + stage.doubt * entropies).clamp(max=1)

    def __call__(self, top: Top, features: Tensor, batch: Indices, rng: np.random.Generator) -> Tensor:
        clips = torch.from_numpy(batch).to(self.device, non_blocking=True)
        labels = self.labels[clips]
        targets = losses.smoothed(labels, len(self.counts), self.smoothing[clips])
        if self.stage.mix == "lmr":
            features, targets = mixing.lmr(features, targets, labels, clips, self.counts, rng)
        elif self.stage.mix == "synaug":
            features, targets = mixing.synaug(features, targets, self.generated[batch], rng)
        if self.train.mixup:
            features, targets = mixing.mixup(features, targets, self.train.mixup, rng)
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
    top: Top,
    source: Source,
    inputs: StageInputs,
    train: Train,
    resume: Path | None = None,
    validate: Callable[[Top], float] | None = None,
) -> Curves:
    """Trains `top` in place. An epoch's draws depend only on its number."""
    stage = inputs.stage
    device = top.head.weight.device
    if stage.head != "keep" or not inputs.depth:
        heads.reset(top.head, seed_of("head", inputs.seed, inputs.depth), fixed=stage.head == "etf")
    objective = Objective(inputs, train, device)
    optimiser = make_optimiser(top, stage, train)
    if train.compile and hardware.compiled_or_eager(lambda: hardware.try_compiler(device)):
        top.block.compile(dynamic=False)
    curves = _restore(resume, top, optimiser)
    curve = curves.loss
    labels = np.array([example.label for example in inputs.examples])
    steps = schedule.steps_per_epoch(len(labels), train.batch_size)
    epochs = stage.epochs or 0
    saved = time.monotonic()
    with tqdm(
        desc=_title(stage), total=epochs * steps, initial=len(curve) * steps, delay=2, mininterval=1, unit="step"
    ) as bar:
        for epoch in range(len(curve), epochs):
            order, viewing, noise = np.random.default_rng([inputs.seed, inputs.depth, epoch]).spawn(3)
            batches = schedule.epoch_batches(labels, stage.sampler, train.batch_size, order)
            total = torch.zeros((), device=device)
            warmup = (stage.warmup_epochs or 0) * steps
            for step, views in enumerate(source.batches(batches, epoch, viewing)):
                rate = schedule.learning_rate(
                    epoch * steps + step, epochs * steps, warmup, stage.lr or 0, train.batch_size
                )
                for group in optimiser.param_groups:
                    group["lr"] = rate * group["scale"]
                drop_path = drop_path_mask(noise, len(views.tokens), top.config, train.drop_path)
                with autocast(train.precision, device):
                    features = views.features(
                        top, None if drop_path is None else drop_path[-1].to(device, non_blocking=True)
                    )
                loss = objective(top, features, batches[step].repeat(source.repeats), noise)
                loss.backward()
                optimiser.step()
                optimiser.zero_grad()
                total += loss.detach()
                bar.update()
            curve.append(float(total) / steps)
            if not math.isfinite(curve[-1]) or not all(parameter.isfinite().all() for parameter in top.parameters()):
                raise UserError(
                    f"The loss stopped being finite in epoch {epoch + 1} of {_title(stage)}. "
                    "Nothing from that epoch was saved. "
                    "Lower train.lr, or set train.precision to fp32."
                )
            if validate:
                curves.validation.append(validate(top))
            bar.set_postfix(loss=f"{curve[-1]:.3f}", refresh=False)
            if resume and time.monotonic() - saved >= SAVE_SECONDS:
                with temporary_path(resume) as file:
                    state = {"top": top.state_dict(), "optimiser": optimiser.state_dict(), "curve": curve}
                    torch.save(state | {"validation": curves.validation}, file)
                    file.replace(resume)
                saved = time.monotonic()
    return curves


def _title(stage: Stage) -> str:
    return f"{stage.loss} on {stage.data} clips"


def _restore(resume: Path | None, top: Top, optimiser: torch.optim.Optimizer) -> Curves:
    if not resume or not resume.exists():
        return Curves()
    try:
        with zipfile.ZipFile(resume) as archive:  # torch.load does not check the checksums that torch.save writes.
            if archive.testzip():
                raise zipfile.BadZipFile
        state = torch.load(resume, map_location=top.head.weight.device, weights_only=True)
    except (zipfile.BadZipFile, RuntimeError, pickle.UnpicklingError):
        note(f"{resume} is damaged, so this stage starts again.")
        return Curves()
    top.load_state_dict(state["top"])
    optimiser.load_state_dict(state["optimiser"])
    note(f"Resuming after epoch {len(state['curve'])}.")
    return Curves(state["curve"], state.get("validation", []))
