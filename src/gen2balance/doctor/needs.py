"""What a workspace's run asks of a machine, in a form that can be handed to a job on a cluster."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from gen2balance import hub
from gen2balance.config import Settings
from gen2balance.planning.plan import Plan
from gen2balance.planning.tables import FROZEN_TABLES
from gen2balance.prompts.registry import writer_info
from gen2balance.synthesis.generators import recipe_of
from gen2balance.synthesis.recipe import DOWNLOAD_GB
from gen2balance.synthesis.weights import bytes_by_dtype
from gen2balance.workspace.folder import Workspace

BASE_MEMORY_GB = 4.0
TRANSFORMER_SHARE = 0.72
"""Of Wan 14B's weights. The text encoder, which is the rest, leaves the GPU before the transformer comes."""
ACTIVATIONS_GB = 12.0
"""Allowed for rendering and decoding a clip, beside the weights."""
TURBO_GPU_GB = 11.0
"""Its text encoder without the table of tokens, which is the most that it holds at once."""
LARGE_MODEL_GB = 1.0
FILES_PER_CLIP = 2
OTHER_FILES = 10_000
"""Allowed for prompts, packs of tokens, checkpoints, logs and compiled kernels."""


@dataclass(frozen=True)
class Needs:
    on_cpu: bool = False
    compiles: bool = False
    """Whether training compiles. Generation does wherever it has a GPU."""
    weights_gb: float = 0.0
    """The generator's, in bf16, if it has clips to make."""
    offloads: bool = False
    is_turbo: bool = False
    root: str | None = None
    """The workspace. None outside one."""
    store: str = ""
    disk_gb: float = 0.0
    files: int = 0
    models: list[str] = field(default_factory=list)
    videos: list[str] = field(default_factory=list)
    """One of each split."""

    @property
    def needs_gpu(self) -> bool:
        return self.weights_gb > LARGE_MODEL_GB

    @property
    def memory_gb(self) -> float:
        """A projection: all the weights, and a fifth more while they are read."""
        return max(BASE_MEMORY_GB, 1.2 * self.weights_gb)

    @property
    def gpu_memory_gb(self) -> float:
        """A projection."""
        if not self.needs_gpu:
            return 0.0
        if self.is_turbo:
            return TURBO_GPU_GB
        return ACTIVATIONS_GB + (0.0 if self.offloads else TRANSFORMER_SHARE * self.weights_gb)


def _weights_gb(model: str) -> float:
    if not hub.is_local(model):
        return DOWNLOAD_GB.get(model, 0.0) / 2
    sizes = bytes_by_dtype(Path(model))
    return (sizes.total() - sizes["F32"] / 2) / 1e9


def _networks(settings: Settings, plan: Plan | None) -> list[str]:
    """The backbones and the encoders of the planned rows. With no plan, the listed tables' names have to tell."""
    if plan:
        rows = [(row.settings, bool(row.heads)) for row in plan.demand.experiments]
        rows += [(settings, True)] if plan.round else []
    else:
        rows = [(settings, table in FROZEN_TABLES) for table in settings.tables]
    models = [own.backbone.model for own, is_frozen in rows if not is_frozen]
    models += [encoder.model for own, is_frozen in rows if is_frozen for encoder in own.encoders]
    return [model for model in dict.fromkeys(models) if ".py:" not in model]


def _models(workspace: Workspace, plan: Plan | None, *, generates: bool) -> list[str]:
    settings = workspace.settings
    recipe = recipe_of(settings.generator)
    models = _networks(settings, plan)
    if generates and recipe.model:
        models += recipe.files
    if generates and writer_info(settings.prompts, workspace.own_writer(settings)).runs_model:
        models.append(settings.prompts.model)
    return models


def needs_of(workspace: Workspace, plan: Plan | None) -> Needs:
    """With no plan, since the data set is not ready, clips are taken to be missing."""
    settings = workspace.settings
    recipe = recipe_of(settings.generator)
    generates = plan is None or bool(plan.missing)
    weights_gb = _weights_gb(recipe.model) if generates else 0.0
    disk_gb = 0.0
    clips = 0
    videos = {}
    if plan:
        disk_gb = plan.bill.clips_gb + math.fsum(plan.cache_gigabytes.values())
        clips = plan.bill.clips_missing
        present = (clip for clip in workspace.manifest.clips if clip.split not in workspace.survey.absent)
        videos = {clip.split: clip for clip in present if not clip.problem}
    return Needs(
        on_cpu=settings.device == "cpu",
        compiles=settings.train.compile,
        weights_gb=weights_gb,
        offloads=recipe.offload == "blocks",
        is_turbo=recipe.is_turbo,
        root=str(workspace.root),
        store=str(workspace.store.root),
        disk_gb=disk_gb,
        files=FILES_PER_CLIP * clips + OTHER_FILES,
        models=_models(workspace, plan, generates=generates),
        videos=[workspace.survey.path(clip) for clip in videos.values()],
    )
