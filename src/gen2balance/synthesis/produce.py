"""Makes the missing clips of one class, each once, whoever else is working on it."""

import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np
from filelock import BaseFileLock, Timeout
from tqdm import tqdm

from gen2balance import hub, video
from gen2balance.errors import UserError, bullets, note
from gen2balance.files import file_hash, names_in, seed_of
from gen2balance.store import Shelf, Store
from gen2balance.synthesis import guard
from gen2balance.synthesis.recipe import Recipe

ATTEMPTS = 3
MIN_FREE_BYTES = 100 * 10**6


class Renderer(Protocol):
    fps: int
    hardware: str

    def render(self, prompt: str, seed: int) -> video.Frames: ...


def open_renderer(recipe: Recipe, name: str, prompts: Sequence[str], store: Store) -> Renderer:
    if recipe.backend == "sketch":
        from gen2balance.synthesis.sketch import Sketch

        return Sketch(recipe, name)
    from gen2balance.synthesis.diffusion import load

    return load(recipe, prompts, store)


def _claimed(shelf: Shelf, clips: Sequence[str]) -> Iterator[tuple[str, BaseFileLock]]:
    """Each clip that is still missing, with its lease held. Those that others are making come last."""
    waiting = [(clip, shelf.store.lease("clip", str(shelf), clip)) for clip in clips]
    while waiting:
        taken = []
        for clip, lease in waiting:
            if shelf.path(clip).exists():
                continue
            try:
                lease.acquire(blocking=False)
            except Timeout:
                taken.append((clip, lease))
                continue
            if shelf.path(clip).exists():
                lease.release()
            else:
                yield clip, lease
        if waiting := taken:
            time.sleep(0.5)


def produce(
    shelf: Shelf,
    name: str,
    recipe: Recipe,
    seed: int,
    prompts: Mapping[str, Mapping[str, Any]],
    opener: Callable[[Recipe, str, Sequence[str], Store], Renderer] = open_renderer,
) -> None:
    """`prompts` maps each wanted id to its entry in the class's book."""
    made = shelf.made()
    missing = [clip for clip in prompts if clip not in made]
    if not missing:
        return
    store = shelf.store
    renderer = opener(recipe, name, [prompts[clip]["text"] for clip in missing], store)
    revision = hub.revision(recipe.model, store) if recipe.model else None
    common = {"class": name, "settings": recipe.identity(), "revision": revision, "hardware": renderer.hardware}

    def save(clip: str, frames: video.Frames, record: dict[str, Any], lease: BaseFileLock) -> None:
        with store.scratch() as file:
            try:
                fps = renderer.fps * (1 if recipe.frames == 1 else recipe.hold)
                video.write(file, np.repeat(frames, recipe.hold, axis=0), fps)
                shelf.add(clip, file, record)
            finally:
                lease.release()

    failed: list[str] = []
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:  # Leaving the block, even on a signal, waits for the last clip.
        for clip, lease in tqdm(_claimed(shelf, missing), name, len(missing), delay=2, unit="clip"):
            started, entry = time.monotonic(), prompts[clip]
            try:
                if shutil.disk_usage(store.root).free < MIN_FREE_BYTES:
                    raise UserError(f"The disk that holds {store.root} is full. Finished clips are kept.")
                frames, used = _good_clip(shelf, clip, renderer, entry["text"], seed)
            except guard.BadClip as error:
                lease.release()
                failed.append(f"{clip}: {error}")
                if len(failed) == ATTEMPTS:  # The fault is the generator's, so stop paying for it.
                    break
                continue
            except BaseException:
                lease.release()
                raise
            written_by = {"prompt": entry["text"], "writer": entry["writer"], "writer_model": entry["model"]}
            record = common | written_by | {"seed": used, "seconds": round(time.monotonic() - started, 3)}
            earlier, writing = writing, writer.submit(save, clip, frames, record, lease)
            if earlier:
                earlier.result()
    if writing:
        writing.result()
    if failed:
        title = f"These clips of {name} came out bad {ATTEMPTS} times and were not kept. Another run tries new seeds:"
        raise UserError(bullets(title, failed))


def _good_clip(shelf: Shelf, clip: str, renderer: Renderer, prompt: str, seed: int) -> tuple[video.Frames, int]:
    rejected = shelf.store.root / "rejected" / str(shelf) / clip
    first, reason = len(names_in(rejected)), ""
    for attempt in range(first, first + ATTEMPTS):
        used = seed_of(seed, str(shelf), clip, attempt)
        try:
            frames = renderer.render(prompt, used)
            guard.check(frames)
            return frames, used
        except guard.BadClip as error:
            reason = str(error)
            note(f"{shelf}/{clip} came out {reason} with seed {used}.")
            shelf.store.put_json(rejected / f"{attempt}.json", {"seed": used, "reason": reason})
    raise guard.BadClip(reason)


def take_from_pool(shelf: Shelf, name: str, sources: Mapping[str, str]) -> None:
    """Copies pool videos, whose ids are the start of their hashes. A link would let an edit reach the store."""
    for clip, lease in _claimed(shelf, list(sources)):
        with shelf.store.scratch() as file:
            try:
                shutil.copyfile(sources[clip], file)
                if not file_hash(file).startswith(clip):
                    raise UserError(f"{sources[clip]} changed during the run. Run again.")
                shelf.add(
                    clip,
                    file,
                    {"class": name, "settings": {"backend": "pool"}, "source": sources[clip].rpartition("/")[2]},
                )
            finally:
                lease.release()
