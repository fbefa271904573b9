import errno
import hashlib
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gen2balance import store as store_module
from gen2balance import video
from gen2balance.clipdir import ClipDir, id_of, own_id
from gen2balance.errors import UserError, explained
from gen2balance.store import Store
from gen2balance.synthesis import guard, produce
from gen2balance.synthesis.generators import Backend
from gen2balance.synthesis.recipe import Recipe
from gen2balance.synthesis.sketch import Sketch

RECIPE = Recipe("sketch", width=64, height=32, frames=5)


def add(clip_dir, clip, data):
    with clip_dir.store.scratch() as file:
        file.write_bytes(data)
        clip_dir.add(clip, file, {})


@given(st.lists(st.tuples(st.integers(0, 4), st.binary(max_size=4)) | st.none(), max_size=12))
def test_every_content_that_is_added_stays_under_a_name_of_its_own_with_its_record(steps):
    with tempfile.TemporaryDirectory() as folder:
        clip_dir, added = ClipDir(Store(Path(folder)), "c", "n"), set()
        for step in steps:
            if step is None:
                clip_dir.pack()
            else:
                add(clip_dir, own_id(step[0]), step[1])
                added.add((own_id(step[0]), step[1]))
        held = {name: clip_dir.path(name).read_bytes() for name in clip_dir.made()}
        assert sorted((id_of(name), data) for name, data in held.items()) == sorted(added)
        recorded = {name: records[0]["sha256"] for name, records in clip_dir.records().items()}
        assert recorded == {name: hashlib.sha256(data).hexdigest() for name, data in held.items()}


def test_the_list_is_what_was_imported_and_then_our_own(tmp_path):
    clip_dir = ClipDir(Store(tmp_path), "c", "n")
    clip_dir.relist(["000000", "k100-1_7"])
    assert clip_dir.first(4) == ["000000", "k100-1_7", "000001", "000002"]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "format.json").write_text('{"format": 3}')
    with pytest.raises(UserError, match="Upgrade"):
        Store(tmp_path).open()


def test_a_file_system_with_no_links_gets_copies(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "cross-device")

    monkeypatch.setattr(os, "link", refuse)
    for data in (b"first", b"second"):
        Store(tmp_path).put(tmp_path / "a", data)
    assert (tmp_path / "a").read_bytes() == b"first"


class Scripted(Sketch):
    """Calls `script(number of the call, frames)` on each clip."""

    def __init__(self, script=lambda n, frames: frames):
        super().__init__(RECIPE, "running")
        self.script, self.seeds = script, []

    def render(self, prompt, seed):
        self.seeds.append(seed)
        return self.script(len(self.seeds), super().render(prompt, seed))


def make(folder, renderer, numbers=range(3)):
    clip_dir = ClipDir(Store(folder).open(), "c", "n")
    prompts = {own_id(n): {"text": f"prompt {n}", "writer": "template", "model": "template"} for n in numbers}
    backend = Backend(lambda _: RECIPE, lambda *_: renderer)
    produce.produce([produce.Wanted(clip_dir, "running", prompts)], RECIPE, 0, backend)
    return clip_dir


def test_jobs_that_overlap_make_each_clip_once(tmp_path):
    renderers = [Scripted() for _ in range(4)]
    threads = [threading.Thread(target=make, args=(tmp_path, r, range(n, 20))) for n, r in enumerate(renderers)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    seeds = [seed for renderer in renderers for seed in renderer.seeds]
    assert len(seeds) == len(set(seeds)) == 20 == len(ClipDir(Store(tmp_path), "c", "n").made())


def test_a_claim_from_a_dead_node_lapses(tmp_path, monkeypatch):
    import socket

    monkeypatch.setattr(store_module, "LEASE_SECONDS", 1.0)
    with Store(tmp_path).lease("clip", "c/n", "000000") as lease:
        marker, text = Path(lease.lock_file), Path(lease.lock_file).read_text()
    assert socket.gethostname() in text
    marker.write_text(text.replace(socket.gethostname(), "another-node"))
    records = make(tmp_path, Scripted()).records()
    assert list(records) == ["000001", "000002", "000000"]


def not_finite(frames):
    raise guard.BadClip("not finite")


def blotches(frames):
    return np.random.default_rng(0).integers(256, size=(5, 30, 52, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (not_finite, "not finite"),
        (np.zeros_like, "blank"),
        (lambda frames: frames[:1].repeat(5, 0), "frozen"),
        (lambda frames: np.random.default_rng(0).integers(256, size=frames.shape, dtype=np.uint8), "noise"),
        (blotches, "noise"),
    ],
)
def test_a_bad_clip_is_retried_with_other_seeds_and_never_kept(tmp_path, fault, reason):
    renderer = Scripted(lambda n, frames: frames if n in (2, 6) else fault(frames))
    with pytest.raises(UserError, match=f"000001: {reason}"):
        make(tmp_path, renderer)
    records = ClipDir(Store(tmp_path), "c", "n").records()
    assert {clip: r[0]["seed"] for clip, r in records.items()} == {
        "000000": renderer.seeds[1],
        "000002": renderer.seeds[5],
    }
    assert len(make(tmp_path, again := Scripted()).made()) == 3
    assert len({*renderer.seeds, *again.seeds}) == 7


def test_a_broken_generator_is_not_paid_for_a_whole_chunk(tmp_path):
    with pytest.raises(UserError):
        make(tmp_path, renderer := Scripted(lambda n, frames: frames * 0), range(100))
    assert len(renderer.seeds) == 9


@pytest.mark.parametrize("fault", ["memory", "disk", "signal"])
def test_a_fault_keeps_what_is_finished_and_the_rest_follows(tmp_path, monkeypatch, fault):
    import torch

    def script(n, frames):
        if n == 2 and fault != "disk":
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to") if fault == "memory" else SystemExit(143)
        return frames

    def write(*args, calls=[], real=video.write):  # noqa: B006
        calls.append(1)
        return real(Path("/dev/full") if fault == "disk" and len(calls) == 2 else args[0], *args[1:])

    monkeypatch.setattr(video, "write", write)
    with pytest.raises(BaseException) as caught:
        make(tmp_path, Scripted(script), range(2))
    assert (explained(caught.value) or "signal").startswith(
        {"memory": "Out of memory", "disk": "The disk is full", "signal": "signal"}[fault]
    )
    assert ClipDir(Store(tmp_path), "c", "n").made() == {"000000"}
    assert len(make(tmp_path, again := Scripted(), range(2)).made()) == 2 and len(again.seeds) == 1


def test_no_clip_is_rendered_for_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(produce, "MIN_FREE_BYTES", 10**18)
    with pytest.raises(UserError, match="is full"):
        make(tmp_path, renderer := Scripted())
    assert not renderer.seeds


def test_the_sketch_generator_reads_the_prompt():
    sketch = Sketch(RECIPE, "running")
    assert sketch.render("dim light", 0).mean() < 0.7 * sketch.render("bright light", 0).mean()
    assert not np.array_equal(sketch.render("quickly", 0), sketch.render("slowly", 0))


@pytest.mark.data
def test_the_guard_passes_every_real_wan_clip(data):
    paths = sorted((data / "wan_k100" / "generated").glob("*/*.mp4"))
    assert len(paths) == 68
    for path in paths:
        file = video.scan(path)
        guard.check(file.read(range(len(file))))
