"""What keeps a long run from wasting GPU time: the canary, the limit, retries, and `status`."""

import errno
import json
import os
import time
from dataclasses import asdict

import pytest
from support import wait_for

from gen2balance import hardware, video
from gen2balance.commands.gc import garbage
from gen2balance.errors import UserError, may_pass
from gen2balance.jobs.base import JobId
from gen2balance.pipeline import allowance, journal
from gen2balance.pipeline.journal import Attempt, Journal
from gen2balance.pipeline.supervisor import Supervisor
from gen2balance.planning.experiments import Experiments
from gen2balance.planning.machine import Machine
from gen2balance.planning.plan import make_plan
from gen2balance.store import LEASE_SECONDS, Store
from gen2balance.workspace.folder import Workspace


def canaries(plan):
    return [job for job in plan.graph.jobs.values() if job.is_canary]


def test_every_gpu_job_waits_for_a_canary_once_for_each_recipe_and_hardware(lab):
    space = lab().with_flaky_generator()
    plan = space.plan()
    (canary,) = canaries(plan)
    others = [job for job in plan.graph.jobs.values() if job.gpu and job is not canary]
    assert len(others) == 6 and all(canary.id in plan.graph.needs[job.id] for job in others)
    space.build("clips")
    assert len(space.renders()) == len(space.clips()) == 5

    space.set({"B": 5})
    assert not canaries(space.plan())
    other_gpu = Experiments(Workspace(space.root), Machine(True, "bf16", hardware="another GPU"))
    assert canaries(make_plan(other_gpu, ["clips"]))
    for change in ({"generator.offload": "blocks"}, {"generator.offload": "none", "generator.frames": 13}):
        space.set(change)
        assert canaries(space.plan())


def test_the_canarys_time_prices_the_run_again(lab):
    space = lab(B=12, max_gpu_hours=10 / 3600).with_flaky_generator(seconds=1.0)  # It claims 0.01 s for its 28 clips.
    output = space.fails("snakemake")
    assert "over max_gpu_hours" in output.partition("why jobs failed:")[2] and "measured here on 1 clips" in output
    assert len(space.renders()) == len(space.clips()) == 1 and not list(space.store.glob("cache/tokens/*/*"))
    assert "This run cannot start" in space.fails("snakemake")


def test_a_local_gpu_that_does_not_work_costs_one_job_whose_log_says_why(lab, pretend_gpu):
    space = lab().with_flaky_generator()
    output = space.fails("snakemake --retries 5")
    (log,) = space.root.glob("logs/*/generate/*.log")
    assert "The GPU does not work: " in log.read_text() and "`device: cpu`" in log.read_text()
    assert "message: The GPU does not work" in output and "message: None" not in output
    assert len(list(space.root.glob("logs/*/attempts/generate.*"))) == 1 and not (space.root / "loads.txt").exists()


def test_a_canary_that_met_a_bad_prompt_tries_another_class_next(lab):
    space = lab().with_flaky_generator(noise=True)
    for _ in range(2):
        with pytest.raises(UserError, match="noise"):
            space.build("clips")
    assert len(list(space.store.glob("rejected/*/*"))) == 2 and len(space.renders()) == 6 and not space.clips()


def test_time_on_failed_and_killed_jobs_counts_against_the_limit(lab, tmp_path):
    space = lab().with_flaky_generator()
    plan, run, store = space.plan("clips"), Journal(tmp_path / "run"), Store(space.store)
    jobs = [job for job in plan.graph.jobs.values() if job.kind == "generate"]
    run.write_outline({"allowance": allowance.outline(1.0, jobs, plan.speeds)})
    now = time.time()
    run.record(Attempt(*jobs[1].id, now - 9000, now - 7000, "failed"))
    assert allowance.overrun(run, store) is None
    run.record(Attempt(*jobs[2].id, now - 3000, now - 1200, "running"))  # It has long been silent.
    assert "1.06 of them on jobs that failed" in allowance.overrun(run, store)
    space.build("prompts")
    supervisor = Supervisor(store, run, plan.graph.jobs, on_cpu=False)
    assert "over max_gpu_hours" in supervisor.refusal(jobs[1].id)
    space.build("clips")
    assert allowance.overrun(run, store) is None  # Nothing is left to refuse.


def test_a_job_records_its_time_as_it_goes(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "HEARTBEAT_SECONDS", 0.01)
    job, run = next(iter(lab().plan().graph.jobs.values())), Journal(tmp_path)
    with run.attempting(job, gpu=True):
        assert wait_for(lambda: run.attempts()[0].seconds) < LEASE_SECONDS and run.attempts()[0].state == "running"
    assert [attempt.state for attempt in run.attempts(job.id)] == ["done"]


def test_a_canary_gives_up_when_a_fault_comes_twice(lab, tmp_path):
    (canary,), run = canaries(lab().with_flaky_generator().plan()), Journal(tmp_path)
    for _ in range(2):
        with pytest.raises(MemoryError), run.attempting(canary, gpu=True):
            raise MemoryError
    assert [attempt.final for attempt in run.attempts()] == [False, True]


def raised(work):
    with pytest.raises(Exception) as caught:
        work()
    return caught.value


def test_which_faults_are_tried_again(tmp_path, monkeypatch):
    (broken := tmp_path / "broken.mp4").write_text("no video")
    lasting = [UserError("The loss stopped being finite"), raised(lambda: video.scan(broken)), PermissionError()]
    monkeypatch.setattr(video.opening, "READ_SECONDS", 0.01)
    slow_read = raised(lambda: video.opening.guarded("slow.mp4", lambda: time.sleep(0.2)))
    passing = [slow_read, MemoryError(), OSError(errno.ENOSPC, "full"), RuntimeError("ECC"), hardware.GpuError("", "")]
    assert not any(map(may_pass, lasting)) and all(map(may_pass, passing))


def test_a_job_that_a_full_disk_left_mute_is_explained_and_tried_again(lab, tmp_path):
    space = lab()
    plan, run = space.plan(), Journal(tmp_path / "run")
    run.folder.mkdir()
    (run.folder / ".probe-run").symlink_to("/dev/full")
    supervisor = Supervisor(Store(space.store), run, plan.graph.jobs, on_cpu=False)
    attempt = supervisor.failed(next(iter(plan.graph.jobs)), None)
    assert attempt.error.startswith("The disk is full") and not attempt.final
    assert supervisor.complaints() == [attempt.error] and supervisor.failed(JobId("mine", ""), None) is None


@pytest.mark.slow
def test_a_passing_fault_is_retried_and_a_lasting_one_is_not(lab):
    space = lab(train__lr=1e30).with_flaky_generator()
    space.run("touch memory-kicking")
    output = space.fails("snakemake --retries 5")
    assert output.count("Trying to restart") == 1 and "Out of memory" not in output.partition("why jobs failed")[2]
    assert len(space.renders()) == len(set(space.renders())) == len(space.clips()) == 5

    found = space.json("gen2balance status --json")
    assert found["steps"]["generate"] == {"done": 3, "running": 0, "failed": 0, "left": 0}
    assert found["steps"]["train"] == {"done": 0, "running": 0, "failed": 1, "left": 0}
    assert found["steps"]["evaluate"]["left"] == 1 and found["running"] == []
    (failure,) = found["failures"]
    assert "stopped being finite" in failure["error"] and failure["error"] in open(failure["log"]).read()  # noqa: SIM115


@pytest.mark.slow
def test_status_during_a_run_and_after_a_push(lab, tmp_path):
    space = lab().with_flaky_generator()
    space.run("touch hold-waving")
    with space.background("snakemake clips") as driver:
        wait_for(lambda: len(space.clips()) == 4 and (space.root / "held-waving").exists())
        (run,) = Journal.of_runs(space.root / "logs")
        wait_for(lambda: [attempt.state for attempt in run.attempts()].count("running") == 1)
        earlier = Attempt("generate", "earlier", 0, 7200, "failed", gpu=True)
        (old := space.root / "logs/0/attempts").mkdir(parents=True)
        (old / "generate.earlier@0.json").write_text(json.dumps(asdict(earlier)))
        (old.parent / "run.json").write_text("{}")
        os.utime(old.parent / "run.json", (0, 0))
        found = space.json("gen2balance status --json")
        assert found["steps"]["generate"] == {"done": 2, "running": 1, "failed": 0, "left": 0}
        assert (found["clips_made"], found["clips_left"], found["clips_unpushed"]) == (4, 1, 4)
        assert found["gpu_hours_spent"] == found["gpu_hours_failed"] == 2 and found["hours_left"] is not None
        assert "Time left:  about" in space.run("gen2balance status")
        space.run("rm hold-waving")
        assert driver.wait(600) == 0
    space.run(f"dvc remote add -d shared {tmp_path}/remote && dvc repro clips")
    assert space.json("gen2balance status --json")["clips_unpushed"] == 5
    space.run("gen2balance push")
    space.set({"B": 5})
    space.build("clips")
    assert "Not pushed: 2 clips" in space.run("gen2balance status")


def test_the_local_writer_is_a_gpu_job_after_its_download(lab):
    plan = lab(prompts={"writer": "local", "model": "owner/model"}).plan()
    (writer,) = plan.writers
    assert writer.gpu and [plan.graph.jobs[job].model for job in plan.graph.needs[writer.id]] == ["owner/model"]


def test_a_generators_copy_is_garbage_once_no_clip_is_missing(lab, wan):
    space = lab(generator={"backend": "diffusers", "model": str(wan)})
    (copy := Store(space.store).model_copies / "tiny-wan.0123").mkdir(parents=True)
    assert copy not in garbage(Workspace(space.root))
    space.set({"B": 0})
    assert copy in garbage(Workspace(space.root))


def test_the_plan_counts_loading_and_the_download(lab):
    space = lab(B=102, generator={"backend": "diffusers", "width": None, "height": None, "frames": None})
    bill = space.plan("clips").bill
    assert bill.loading_hours == 6 * 300 / 3600 and "after a download of about 80 GB" in str(bill)
    assert bill.gpu_hours == pytest.approx(298 * 393.7 / 3600 + bill.loading_hours, abs=0.01)
