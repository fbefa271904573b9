"""Makes the missing clips of one class, each once, whoever else is working on it."""

import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from filelock import BaseFileLock, Timeout
from tqdm import tqdm

from gen2balance import video
from gen2balance.clipdir import ClipDir, id_of
from gen2balance.errors import PassingError, UserError, bullets, note
from gen2balance.files import names_in
from gen2balance.names import seed_of
from gen2balance.store import Store, free_space
from gen2balance.synthesis import guard, weights
from gen2balance.synthesis.generators import Backend, Renderer
from gen2balance.synthesis.recipe import Recipe

ATTEMPTS = 3
MIN_FREE_BYTES = 100 * 10**6


def _claimed(clip_dir: ClipDir, clips: Sequence[str]) -> Iterator[tuple[str, BaseFileLock]]:
    """Each clip that is still missing, with its lease held. Those that others are making come last."""
    waiting = [(clip, clip_dir.store.lease("clip", str(clip_dir), clip)) for clip in clips]
    while waiting:
        taken = []
        for clip, lease in waiting:
            if clip_dir.is_taken(clip):
                continue
            try:
                lease.acquire(blocking=False)
            except Timeout:
                taken.append((clip, lease))
                continue
            if clip_dir.is_taken(clip):
                lease.release()
            else:
                yield clip, lease
        if waiting := taken:
            time.sleep(0.5)


def _check_room(store: Store) -> None:
    if free_space(store.root).bytes < MIN_FREE_BYTES:
        raise PassingError(f"The disk that holds {store.root} is full. Finished clips are kept.")


def produce(
    clip_dir: ClipDir,
    name: str,
    recipe: Recipe,
    seed: int,
    prompts: Mapping[str, Mapping[str, Any]],
    backend: Backend,
) -> None:
    """`prompts` maps each wanted id to its entry in the class's prompt log."""
    made = set(map(id_of, clip_dir.made()))
    missing = [clip for clip in prompts if clip not in made]
    if not missing:
        return
    store = clip_dir.store
    made_with = weights.claim(store, clip_dir.collection, recipe)
    _check_room(store)
    backend.prepare(recipe, store)
    opened = time.monotonic()
    renderer = backend.open(recipe, name, [prompts[clip]["text"] for clip in missing], store)
    loading = {"loading": round(time.monotonic() - opened, 3)}
    revision = backend.revision(recipe, store)
    common = {"class": name, "settings": recipe.identity(), "revision": revision, "hardware": renderer.hardware}
    common |= {"weights": made_with} if made_with else {}

    def save(clip: str, frames: video.Frames, record: dict[str, Any], lease: BaseFileLock) -> None:
        with store.scratch() as file:
            try:
                fps = renderer.fps * (1 if recipe.frames == 1 else recipe.hold)
                video.write(file, np.repeat(frames, recipe.hold, axis=0), fps)
                clip_dir.add(clip, file, record)
            finally:
                lease.release()

    failed: list[str] = []
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:  # Leaving the block, even on a signal, waits for the last clip.
        for clip, lease in tqdm(_claimed(clip_dir, missing), name, len(missing), delay=2, unit="clip"):
            started = time.monotonic()
            entry = prompts[clip]
            try:
                _check_room(store)
                frames, used = _good_clip(clip_dir, clip, renderer, entry["text"], seed)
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
            record = common | written_by | {"seed": used, "seconds": round(time.monotonic() - started, 3)} | loading
            loading = {}  # Only a job's first clip records it.
            earlier = writing
            writing = writer.submit(save, clip, frames, record, lease)
            if earlier:
                earlier.result()
    if writing:
        writing.result()
    if failed:
        title = f"These clips of {name} came out bad {ATTEMPTS} times and were not kept. Another run tries new seeds:"
        raise UserError(bullets(title, failed))


def _good_clip(clip_dir: ClipDir, clip: str, renderer: Renderer, prompt: str, seed: int) -> tuple[video.Frames, int]:
    rejected = clip_dir.store.rejected(str(clip_dir), clip)
    first = len(names_in(rejected))
    reason = ""
    for attempt in range(first, first + ATTEMPTS):
        used = seed_of(seed, str(clip_dir), clip, attempt)
        try:
            frames = renderer.render(prompt, used)
            guard.check(frames)
            return frames, used
        except guard.BadClip as error:
            reason = str(error)
            note(f"{clip_dir}/{clip} came out {reason} with seed {used}.")
            clip_dir.store.put_json(rejected / f"{attempt}.json", {"seed": used, "reason": reason})
    raise guard.BadClip(reason)
