"""Makes missing clips, each once, whoever else is working on them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from filelock import BaseFileLock, Timeout
from tqdm import tqdm

from gen2balance import video
from gen2balance.clipdir import ClipDir, id_of
from gen2balance.errors import PassingError, UserError, bullets, note
from gen2balance.files import names_in
from gen2balance.names import seed_of
from gen2balance.store import Store, free_space
from gen2balance.synthesis import guard, weights
from gen2balance.synthesis.generators import Backend, BatchRenderer, Renderer
from gen2balance.synthesis.recipe import Recipe
from gen2balance.synthesis.saving import ClipSaver

ATTEMPTS = 3
MIN_FREE_BYTES = 100 * 10**6
Claim = tuple[str, BaseFileLock]
"""A clip's id, and its lease."""


@dataclass(frozen=True)
class Wanted:
    """Some clips of one class."""

    clip_dir: ClipDir
    name: str
    prompts: Mapping[str, Mapping[str, Any]]
    """Each clip's entry in the class's prompt log, by id."""

    def missing(self) -> list[str]:
        made = set(map(id_of, self.clip_dir.made()))
        return [clip for clip in self.prompts if clip not in made]


def _claimed(clip_dir: ClipDir, clips: Sequence[str], size: int) -> Iterator[list[Claim]]:
    """The clips that are still missing, up to `size` at a time, with their leases held.

    Those that others are making come last. No lease is held back while waiting for them, or two jobs could wait for
    each other.
    """
    waiting = [(clip, clip_dir.store.lease("clip", str(clip_dir), clip)) for clip in clips]
    while waiting:
        taken = []
        batch = []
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
                continue
            batch.append((clip, lease))
            if len(batch) == size:
                yield batch
                batch = []
        if batch:
            yield batch
        if waiting := taken:
            time.sleep(0.5)


def _check_room(store: Store) -> None:
    if free_space(store.root).bytes < MIN_FREE_BYTES:
        raise PassingError(f"The disk that holds {store.root} is full. Finished clips are kept.")


@dataclass
class _Producer:
    """A loaded generator, at work on one class after another."""

    renderer: Renderer
    saver: ClipSaver
    seed: int
    common: dict[str, Any]
    """What every record holds."""
    loading: dict[str, float]
    """What only the job's first record holds."""
    waited: float = 0.0
    """Seconds that the GPU last waited for the encoders. They count in the next batch's time."""

    def __post_init__(self) -> None:
        self.batching = self.renderer if isinstance(self.renderer, BatchRenderer) else None

    def make(self, wanted: Wanted) -> list[str]:
        """Gives the clips that came out bad, and why. It stops after a few, since the fault is then not the seed's."""
        failed: list[str] = []
        missing = wanted.missing()
        with tqdm(desc=wanted.name, total=len(missing), delay=2, unit="clip") as bar:
            for batch in _claimed(wanted.clip_dir, missing, self.batching.batch_size if self.batching else 1):
                failed += self._make_batch(wanted, batch)
                bar.update(len(batch))
                if len(failed) >= ATTEMPTS:
                    break
        return failed

    def _make_batch(self, wanted: Wanted, batch: list[Claim]) -> list[str]:
        failed = []
        held = dict(batch)
        try:
            _check_room(wanted.clip_dir.store)
            shared_seconds = self.waited / len(batch) + self._start(wanted, list(held))
            for clip, _ in batch:
                started = time.monotonic()
                try:
                    frames, seed = self._good_clip(wanted, clip)
                except guard.BadClip as error:
                    failed.append(f"{clip}: {error}")
                    continue
                record = self._record(wanted, clip, seed, shared_seconds + time.monotonic() - started)
                self.saver.save(wanted.clip_dir, clip, frames, record, held.pop(clip))
            started = time.monotonic()
            self.saver.catch_up(queued=len(batch) - 1)
            self.waited = time.monotonic() - started
        finally:
            for lease in held.values():
                lease.release()
        return failed

    def _start(self, wanted: Wanted, clips: list[str]) -> float:
        """Does any work that a batch shares, and gives a clip's part of the seconds that a full batch takes."""
        if not self.batching:
            return 0.0
        started = time.monotonic()
        first_seeds = {clip: self._seeds(wanted.clip_dir, clip)[0][1] for clip in clips}
        self.batching.start([(wanted.prompts[clip]["text"], seed) for clip, seed in first_seeds.items()])
        return (time.monotonic() - started) / self.batching.batch_size

    def _seeds(self, clip_dir: ClipDir, clip: str) -> list[tuple[int, int]]:
        """The number and the seed of each attempt that this run may make."""
        first = len(names_in(clip_dir.store.rejected(str(clip_dir), clip)))
        return [(n, seed_of(self.seed, str(clip_dir), clip, n)) for n in range(first, first + ATTEMPTS)]

    def _good_clip(self, wanted: Wanted, clip: str) -> tuple[video.Frames, int]:
        clip_dir = wanted.clip_dir
        reason = ""
        for attempt, seed in self._seeds(clip_dir, clip):
            try:
                frames = self.renderer.render(wanted.prompts[clip]["text"], seed)
                guard.check(frames)
                return frames, seed
            except guard.BadClip as error:
                reason = str(error)
                note(f"{clip_dir}/{clip} came out {reason} with seed {seed}.")
                rejected = clip_dir.store.rejected(str(clip_dir), clip)
                clip_dir.store.put_json(rejected / f"{attempt}.json", {"seed": seed, "reason": reason})
        raise guard.BadClip(reason)

    def _record(self, wanted: Wanted, clip: str, seed: int, seconds: float) -> dict[str, Any]:
        entry = wanted.prompts[clip]
        record = {"class": wanted.name} | self.common | (self.batching.details if self.batching else {})
        record |= {"prompt": entry["text"], "writer": entry["writer"], "writer_model": entry["model"]}
        record |= {"seed": seed, "seconds": round(seconds, 3)} | self.loading
        self.loading = {}
        return record


def produce(classes: Sequence[Wanted], recipe: Recipe, seed: int, backend: Backend) -> None:
    """Loads the generator once for classes of one collection. A class that gives bad clips does not stop the next."""
    prompts = [wanted.prompts[clip]["text"] for wanted in classes for clip in wanted.missing()]
    if not prompts:
        return
    store = classes[0].clip_dir.store
    made_with = weights.claim(store, classes[0].clip_dir.collection, recipe)
    _check_room(store)
    backend.prepare(recipe, store)
    opened = time.monotonic()
    renderer = backend.open(recipe, classes[0].name, prompts, store)
    loading = {"loading": round(time.monotonic() - opened, 3)}
    common = {"settings": recipe.identity(), "revision": backend.revision(recipe, store), "hardware": renderer.hardware}
    common |= {"weights": made_with} if made_with else {}
    faults = []
    with ClipSaver(renderer.fps * (1 if recipe.frames == 1 else recipe.hold), recipe.hold) as saver:
        producer = _Producer(renderer, saver, seed, common, loading)
        for wanted in classes:
            if failed := producer.make(wanted):
                title = f"These clips of {wanted.name} came out bad {ATTEMPTS} times and were not kept."
                faults.append(bullets(f"{title} Another run tries new seeds:", failed))
            if len(faults) == ATTEMPTS and producer.loading:  # Not one clip was good, so stop paying.
                break
    if faults:
        raise UserError("\n".join(faults))
