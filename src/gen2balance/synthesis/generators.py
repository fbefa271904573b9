"""The generator back ends: each one's defaults and cost, and how to check and open it. Only that imports torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from gen2balance import hub
from gen2balance.config import Generator, Prompts
from gen2balance.names import digest, tag
from gen2balance.plugins import Plugin
from gen2balance.store import Store
from gen2balance.synthesis import rules
from gen2balance.synthesis.recipe import (
    LOADING_SECONDS,
    PRESETS,
    TURBO_LOADING_SECONDS,
    Recipe,
    projected_seconds,
    projected_turbo_seconds,
    prompt_set,
)

if TYPE_CHECKING:
    from gen2balance.video import Frames

POOL = "pool"
"""The back end that renders nothing: its clips are videos that the user already has."""
_SIZE = {"width", "height", "frames", "fps"}
_SAMPLING = {"steps", "guidance", "shift", "negative_prompt", "lora"}


class Renderer(Protocol):
    """A loaded generator. The same prompt and seed give the same frames."""

    fps: int
    hardware: str

    def render(self, prompt: str, seed: int) -> Frames: ...


@runtime_checkable
class BatchRenderer(Protocol):
    """A renderer that does part of the work for several clips at once."""

    batch_size: int
    details: dict[str, Any]
    """What it uses of the things that it may drop, for each clip's record."""

    def start(self, requests: Sequence[tuple[str, int]]) -> None:
        """Gives it the prompts and seeds that `render` will be called with next."""


def _model_revision(recipe: Recipe, store: Store) -> str | None:
    return hub.revision(recipe.model, store) if recipe.model else None


@dataclass(frozen=True)
class Backend:
    recipe: Callable[[Generator], Recipe]
    """Its defaults, under the user's settings."""
    open: Callable[[Recipe, str, Sequence[str], Store], Renderer]
    """Loads it for one class, given the class's name and all the prompts that it will be asked for."""
    seconds: Callable[[Recipe], float] = lambda recipe: 0.0
    """Projected GPU time for a clip."""
    seconds_source: str = "no GPU needed"
    check: Callable[[Recipe], object] = lambda recipe: None
    """Raises UserError if it is known, before anything loads, that the recipe cannot work."""
    revision: Callable[[Recipe, Store], str | None] = _model_revision
    has_presets: bool = False
    loading_seconds: float = 0.0
    """Projected GPU time before a job's first clip."""
    is_free: bool = False
    """Whether it costs nothing on a machine with no GPU, and so needs no canary there."""
    prepare: Callable[[Recipe, Store], object] = lambda recipe, store: None
    """Work that one job does for all the others, before it opens the generator."""


def _given(generator: Generator, keys: set[str]) -> dict[str, Any]:
    given = generator.model_dump(include=keys, exclude_none=True)
    if str(given.get("lora")).lower() == "none" and "lora" in given:
        given["lora"] = None
    return given | generator.model_dump(include={"offload"}, exclude_defaults=True)


def _video_recipe(generator: Generator) -> Recipe:
    recipe = replace(PRESETS[generator.preset], **_given(generator, _SIZE | _SAMPLING))
    if not recipe.is_turbo:
        return replace(recipe, model=generator.model)
    tiny_decoder = None if generator.tiny_decoder.lower() == "none" else generator.tiny_decoder
    return replace(recipe, model=generator.turbo_model, tiny_decoder=tiny_decoder)


def _stills_recipe(generator: Generator) -> Recipe:
    defaults = Recipe("stills", generator.model, frames=1, hold=65, guidance=4.0)
    return replace(defaults, **_given(generator, (_SIZE | _SAMPLING) - {"frames", "lora"}))


def _sketch_recipe(generator: Generator) -> Recipe:
    defaults = Recipe("sketch", preset=generator.preset, width=160, height=128, frames=40)
    return replace(defaults, **_given(generator, _SIZE))


def _own_recipe(generator: Generator) -> Recipe:
    return Recipe(generator.backend, options=generator.options, **_given(generator, _SIZE | _SAMPLING))


def _open_pipeline(recipe: Recipe, name: str, prompts: Sequence[str], store: Store) -> Renderer:
    from gen2balance.synthesis.loading import load

    return load(recipe, prompts, store)


def _prepare_pipeline(recipe: Recipe, store: Store) -> None:
    from gen2balance.synthesis.loading import prepare

    prepare(recipe, store)


def _check_pipeline(recipe: Recipe) -> None:
    rules.check_sampling(recipe)
    if recipe.tiny_decoder and hub.is_local(recipe.tiny_decoder):
        hub.locate(recipe.tiny_decoder)
    if hub.is_local(recipe.model):
        rules.check(hub.locate(recipe.model), recipe)


def _open_sketch(recipe: Recipe, name: str, prompts: Sequence[str], store: Store) -> Renderer:
    from gen2balance.synthesis.sketch import Sketch

    return Sketch(recipe, name)


_DIFFUSERS = Backend(
    _video_recipe,
    _open_pipeline,
    projected_seconds,
    "projected from the paper's H100 time",
    _check_pipeline,
    has_presets=True,
    loading_seconds=LOADING_SECONDS,
    prepare=_prepare_pipeline,
)
_TURBO = replace(
    _DIFFUSERS,
    seconds=projected_turbo_seconds,
    seconds_source="projected from published H100 and H200 times",
    loading_seconds=TURBO_LOADING_SECONDS,
)
BACKENDS = {
    "diffusers": _DIFFUSERS,
    "stills": replace(_DIFFUSERS, recipe=_stills_recipe, has_presets=False),
    "sketch": Backend(_sketch_recipe, _open_sketch, is_free=True),
}


def backend_of(generator: Generator, own: Plugin | None = None) -> Backend:
    if own is None:
        return _TURBO if recipe_of(generator).is_turbo else BACKENDS[generator.backend]

    def open_own(recipe: Recipe, name: str, prompts: Sequence[str], store: Store) -> Renderer:
        from gen2balance.synthesis.own import OwnRenderer

        return OwnRenderer(own, recipe)

    seconds = own.declared("seconds_per_clip", 0)
    source = f"as {own} states" if seconds else "unknown until a clip is made"
    return Backend(_own_recipe, open_own, lambda recipe: seconds, source, revision=lambda *_: own.revision("render"))


def has_presets(generator: Generator) -> bool:
    return generator.backend in BACKENDS and BACKENDS[generator.backend].has_presets


def recipe_of(generator: Generator) -> Recipe:
    if generator.backend == POOL:
        return Recipe(POOL, **_given(generator, _SIZE))
    return BACKENDS[generator.backend].recipe(generator) if generator.backend in BACKENDS else _own_recipe(generator)


def collection(dataset: str, prompts: Prompts, generator: Generator) -> str:
    """The writer, its model, the exemplars and the seed are left out: changing them must orphan no clips."""
    label = [tag(generator.label)] if generator.label else []
    if generator.backend == POOL:
        return ".".join([tag(dataset), POOL, *label])
    if has_presets(generator):
        kind: str = generator.preset
    else:
        kind = tag(generator.backend.rpartition(":")[2])
    return ".".join([prompt_set(dataset, prompts), f"{kind}-{digest(recipe_of(generator).identity(), 8)}", *label])
