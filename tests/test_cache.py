"""The token cache's files."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import Lab, wait_for

from gen2balance.config import Backbone, Cache
from gen2balance.data import benchmarks
from gen2balance.features.backbones import likely_config
from gen2balance.features.cache import TokenCache
from gen2balance.features.layout import Example, make_room, views_for
from gen2balance.features.packs import VIEWS_PER_PACK, Packs, view_name
from gen2balance.names import digest
from gen2balance.store import Store
from gen2balance.workspace import create

CLIPS = [Example(f"clip{n}", "", 0, 4) for n in range(200)]


class Named(TokenCache):
    """A view's bytes are its name, so that a paper-sized cache takes seconds."""

    def __init__(self, folder):
        super().__init__(folder, likely_config(Backbone()), Cache(), None)
        self.made = []

    def _make(self, example, views):
        self.made += [view_name(example.uid, view) for view in views]
        return {view_name(example.uid, view): f"{view_name(example.uid, view):24}".encode() for view in views}

    def text(self, example, view):
        self.read(example, view, into := np.empty(24, np.uint8))
        return into.tobytes().decode().strip()


def test_k100_lt_at_b_990_takes_under_5000_files(tmp_path):
    """The planned jobs cache the generated clips. There are no real videos here, so each class stands for a job."""
    create.create(tmp_path / "w", "k100-lt", ["B=990"])
    space = Lab(tmp_path / "w")
    jobs = [space.examples(job) for job in space.plan("results/table5.csv").graph.jobs.values() if job.kind == "cache"]
    for row in benchmarks.classes("k100-lt"):
        views = views_for(row.clips, Cache())
        jobs.append([Example(digest([row.name, n]), "", 0, views) for n in range(row.clips)])
    cache = Named(tmp_path / "tokens")
    for job in jobs:
        cache.build(job)
    files = len(list((tmp_path / "tokens").rglob("*")))
    print(f"{len(cache.made):,} views of {len(jobs)} jobs are in {files:,} files")
    assert len(cache.made) == len(set(cache.made)) > 200_000 and files < 5000


def test_a_kill_loses_at_most_one_pack_and_the_cache_only_grows(tmp_path):
    script = f"""
import pathlib, sys, time
sys.path[:0] = {sys.path!r}
from test_cache import CLIPS, Named
class Stuck(Named):
    def _make(self, example, views):
        time.sleep(1000 * (example == CLIPS[150]))
        return super()._make(example, views)
Stuck(pathlib.Path({str(tmp_path)!r})).build(CLIPS)
"""
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        try:
            wait_for(lambda: len(list(tmp_path.glob("*.pack"))) == 2)
        finally:
            process.kill()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.pack")}
    cache = Named(tmp_path)
    cache.build(CLIPS)
    assert len(cache.made) == 800 - 2 * VIEWS_PER_PACK
    cache.build([clip._replace(views=5) for clip in CLIPS])
    assert len(cache.made) == 1000 - 2 * VIEWS_PER_PACK and not Packs(tmp_path).missing("clip0", 5)
    assert before.items() < {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.pack")}.items()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-30],
        lambda data: b"",
        lambda data: data.replace(b"clip0.0 clip0.1", b"clip0.1 clip0.0", 1),
        lambda data: data.replace(b"clip5.1   ", b"clip5.2   "),
        lambda data: None,
    ],
)
def test_a_damaged_or_deleted_pack_is_made_again_and_no_other(tmp_path, damage):
    Named(tmp_path).build(CLIPS)
    (first,) = (path for path in tmp_path.iterdir() if path.read_bytes().startswith(b"clip0.0 "))
    data = damage(first.read_bytes())
    first.unlink() if data is None else first.write_bytes(data)
    cache = Named(tmp_path)
    cache.build(CLIPS)
    assert all(cache.text(clip, view) == view_name(clip.uid, view) for clip in CLIPS for view in range(4))
    assert len(cache.made) == VIEWS_PER_PACK and len(list(tmp_path.iterdir())) == 4


def test_a_cache_that_is_deleted_while_it_is_read_comes_back_in_packs(tmp_path):
    cache = Named(tmp_path / "tokens")
    cache.build(CLIPS)
    shutil.rmtree(tmp_path / "tokens")
    assert [cache.text(clip, 1) for clip in CLIPS] == [view_name(clip.uid, 1) for clip in CLIPS]
    assert len(list((tmp_path / "tokens").iterdir())) == 4


def test_the_views_of_an_earlier_release_are_cleared_away(tmp_path):
    store = Store(tmp_path)
    store.put(store.token_cache("key") / "00" / "00ab.0", b"view")
    Named(store.token_cache("key")).build(CLIPS[:1])
    make_room(store, {"key": 1}, 10)
    assert [path.suffix for path in store.token_cache("key").iterdir()] == [".pack"]
