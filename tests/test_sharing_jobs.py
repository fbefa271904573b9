import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gen2balance.errors import UserError
from gen2balance.store import Store
from gen2balance.synthesis import sharing
from gen2balance.synthesis.speed import Speed, canary_path


def sizes(shares):
    return [{number: part.stop - part.start for number, part in share.items()} for share in shares]


def test_only_classes_that_are_quicker_than_the_loading_share_a_job():
    counts = [10, 50, 0, 49, 300]
    assert sizes(sharing.by_class(counts, Speed(2, 100, ""), 720)) == [{1: 50}, {4: 300}, {0: 10, 3: 49}]
    assert len(list(sharing.by_class(counts, Speed(394, 300, ""), 10**5))) == 4
    assert len(list(sharing.by_class(counts, Speed(0.001, 5, ""), 720))) == 4


def test_a_shared_job_is_full_once_it_repays_its_loading_or_meets_the_time_limit():
    def classes(minutes):
        return [len(share) for share in sharing.by_class([40] * 30, Speed(2, 100, ""), minutes)]

    assert classes(720) == [13, 13, 4]  # 13 x 80 s is the first over ten times the loading.
    assert classes(30) == [9, 9, 9, 3]  # 27 minutes, less 15 for loading, are 360 clips.


def test_one_machine_loads_once_for_each_gpu():
    assert sizes(sharing.by_gpu([3, 0, 4, 3], 2)) == [{0: 3, 2: 2}, {2: 2, 3: 3}]
    assert sizes(sharing.by_gpu([1], 8)) == [{0: 1}]
    assert sizes(sharing.by_gpu([10_400], 2)) == [{0: 2600}] * 4


@given(st.lists(st.integers(0, 400), max_size=30), st.floats(0, 500), st.floats(0, 2000), st.integers(1, 720))
def test_every_clip_goes_to_exactly_one_job(counts, seconds, loading, minutes):
    wanted = Counter((number, clip) for number, count in enumerate(counts) for clip in range(count))
    by_class = sharing.by_class(counts, Speed(round(seconds, 3), loading, ""), minutes)
    for shares in (list(by_class), list(sharing.by_gpu(counts, minutes % 8 + 1))):
        dealt = [(n, clip) for share in shares for n, part in share.items() for clip in range(counts[n])[part]]
        assert Counter(dealt) == wanted and all(shares)


@pytest.fixture
def slow_to_load(lab):
    """Two classes that lack 2 and 3 clips, and a generator that was timed at a minute to load."""
    space = lab().with_flaky_generator()
    (canary,) = (job for job in space.plan("clips").graph.jobs.values() if job.is_canary)
    record = {"time": 1.0, "hardware": "elsewhere", "seconds": 1.0, "loading": 60.0}
    Store(space.store).put_json(canary_path(Store(space.store), canary.collection, canary.setup), record)
    return space


def the_job(space):
    (job,) = (job for job in space.plan("clips").graph.jobs.values() if job.kind == "generate")
    return job


def test_a_shared_job_loads_once_and_makes_the_clips_that_separate_jobs_would(slow_to_load, lab):
    plan, job = slow_to_load.plan(), the_job(slow_to_load)
    assert plan.bill.loading_hours == round(60 / 3600, 4) and ".and-1-more." in job.name
    assert any(job.id in needs for needs in plan.graph.needs.values())
    slow_to_load.build("clips")
    apart = lab("apart").with_flaky_generator()
    apart.build("clips")
    assert slow_to_load.clips() == apart.clips() and len(slow_to_load.renders()) == 5
    assert (slow_to_load.root / "loads.txt").read_text() == "loaded\n"


@pytest.mark.slow
def test_a_local_run_has_a_job_for_each_gpu(lab, pretend_gpu, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "98,99")
    space = lab(generator={"backend": "diffusers", "preset": "turbo"}).with_classes(6)
    assert space.json("gen2balance plan --json")["loading_hours"] == round(2 * 170 / 3600, 4)
    assert space.jobs("clips")["generate"] == 1 + 2  # With the canary.


def test_a_class_with_no_prompts_does_not_hold_up_the_others_in_its_job(slow_to_load):
    slow_to_load.build("prompts")
    job, store = the_job(slow_to_load), Store(slow_to_load.store)
    first, second = job.parts
    shutil.rmtree(store.root / "prompts" / job.prompt_set / first.folder)
    assert not job.obstacles(store)
    with pytest.raises(UserError, match="lacks some of its prompts"):
        job.run(store)
    assert len(slow_to_load.clips()) == len(second.ids) and job.obstacles(store) and not job.done(store)


@pytest.mark.parametrize(("bad", "clips", "renders"), [("'waving' in prompt", 6, 6 + 3), ("True", 0, 3 * 6)])
def test_a_class_of_bad_clips_is_passed_over_and_a_bad_generator_is_not(slow_to_load, bad, clips, renders):
    plugin = slow_to_load.root / "flaky.py"
    plugin.write_text(plugin.read_text().replace("if self.noise:", f"if {bad}:"))
    slow_to_load.with_classes(5).set({"B": 3})  # Waving lacks one clip, and three others lack two.
    with pytest.raises(UserError, match="came out bad"):
        slow_to_load.build("clips")
    assert (len(slow_to_load.clips()), len(slow_to_load.renders())) == (clips, renders)


@pytest.mark.parametrize(("preset", "cores"), [("turbo", 8), ("fast", 4)])
def test_a_turbo_job_asks_for_the_cores_that_encoding_needs(lab, preset, cores):
    space = lab(generator={"backend": "diffusers", "preset": preset, "width": None, "height": None, "frames": None})
    assert {job.cluster_threads for job in space.plan("clips").graph.jobs.values() if job.kind == "generate"} == {cores}
