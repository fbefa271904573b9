"""Real one-node clusters on loopback: one with no accounting, and one with it, used by someone who is not root."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import pytest
import random_models
from ordinary_user import OrdinaryUser
from support import Lab, wait_for

from gen2balance.pipeline import gpus, slurm

CLUSTER = Path(__file__).with_name("slurm-cluster")
pytestmark = pytest.mark.xdist_group("slurm")


@contextmanager
def running_cluster(**options):
    with tempfile.TemporaryDirectory(prefix="slurm", dir="/tmp") as folder:
        os.chmod(folder, 0o755)  # munged insists that anyone can reach its socket.
        subprocess.run([CLUSTER, "up", folder], check=True, env=os.environ | {"CPUS": "24"} | options)
        try:
            yield Path(folder)
        finally:
            subprocess.run([CLUSTER, "down", folder], check=True)


@pytest.fixture(scope="module")
def plain_cluster():
    with running_cluster() as folder:
        yield folder


@pytest.fixture
def cluster(plain_cluster, monkeypatch):
    """Gives the log of finished jobs."""
    monkeypatch.setenv("SLURM_CONF", str(plain_cluster / "slurm.conf"))
    return plain_cluster / "jobs.txt"


@pytest.fixture(scope="module")
def user():
    with tempfile.TemporaryDirectory(prefix="user", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield OrdinaryUser(Path(folder))


@pytest.fixture(scope="module")
def accounting_cluster(user):
    with running_cluster(ACCOUNTS=user.entry.pw_name, PORT="16827") as folder:
        yield folder


@pytest.fixture
def users_lab(accounting_cluster, user, videos, videomae, monkeypatch):
    """Makes workspaces in the user's home, for the cluster that keeps accounts."""
    monkeypatch.setenv("SLURM_CONF", str(accounting_cluster / "slurm.conf"))

    def create(name, **settings):
        space = Lab.create(user.home / name, videos, videomae, settings)
        space.run(f"cp -r {videomae} backbone && chmod -R a+rX backbone")
        space.set({"backbone.model": "./backbone"})
        return space

    return create


def admin(command):
    return subprocess.run(command, shell=True, check=True, text=True, stdout=subprocess.PIPE).stdout


def submitted(space, *keys):
    """The name, and any other fields, of each of this workspace's jobs."""
    jobs = [line for line in admin("scontrol -o show jobs").splitlines() if f"WorkDir={space.root} " in line]
    fields = [dict(re.findall(r"(\w+)=(\S+)", job)) for job in jobs]
    return [tuple(job.get(key) for key in ("JobName", *keys)) for job in fields]


def running(name):
    lines = admin("squeue -h -t running -o '%i %j'").splitlines()
    return next((line.split()[0] for line in lines if name in line), None)


@pytest.mark.slurm
def test_table5_on_the_cluster_equals_the_local_one(lab, cluster):
    here, there = (lab(name, train__precision="fp32", device="cpu") for name in ("here", "there"))
    with there.background("snakemake --profile slurm results/table5.csv") as driver:
        wait_for(lambda: submitted(there))
        (there.root / "params.yaml").write_text("B: [edited while jobs are queued")
        assert driver.wait(600) == 0, there.output()
    there.run("git checkout params.yaml")
    here.build("results/table5.csv")
    assert there.table("table5") == here.table("table5") and there.clips() == here.clips()
    jobs = submitted(there, "Partition", "TresPerJob")
    assert {job[1:] for job in jobs} == {("h100", "gres:gpu:1")}
    assert Counter(name.partition("-")[0] for name, *_ in jobs) == {
        "cache": 2,
        "evaluate": 1,
        "generate": 2,
        "train": 7,
    }
    names = " ".join(name for name, *_ in jobs)
    assert "generate-waving." in names and "train-balanced-softmax-on-filled.stage1.seed0." in names


@pytest.mark.slurm
def test_dvc_sends_its_jobs_to_a_cluster_with_no_gpus(lab, monkeypatch):
    space = lab(B=2, device="cpu", train__mode="exact")
    space.run("snakemake clips")
    made = space.made()
    with running_cluster(GPUS="0", PORT="16837") as folder:
        monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        space.run("dvc exp run --temp -n more -S B=3 -S executor=slurm && dvc exp apply more")
        cpus = Counter(re.findall(r" Name=([a-z]+).* ProcCnt=(\d+)", (folder / "jobs.txt").read_text()))
    space.assert_kept(made, 2)
    assert space.table()["filled"]["B"] == "3"
    assert cpus == {("generate", "4"): 2, ("train", "20"): 1, ("evaluate", "8"): 1}  # However few this host has.


@pytest.mark.slurm
def test_a_job_that_is_requeued_and_then_runs_out_of_time_resumes(lab, cluster):
    space = lab(B=6, device="cpu")
    experiments = space.experiments()
    clip_dir = experiments.selector.fill(experiments.settings)["waving"].source.clip_dir
    blocked = [clip_dir.store.lease("clip", str(clip_dir), clip) for clip in ("000001", "000002")]
    [lease.acquire() for lease in blocked]  # The job makes its other clips, and then waits for these.
    with space.background("snakemake --profile slurm clips") as driver:
        wait_for(lambda: len(space.clips()) == 8)
        assert space.json("gen2balance plan --json")["clips_missing"] == 2
        made, job = space.made(), running("waving")
        name = admin(f"squeue -h -j {job} -o %j").strip()
        space.run(f"scontrol requeue {job}")
        wait_for(lambda: not admin(f"squeue -h -t running,completing -n {name}"))
        time.sleep(2)  # If a job starts again at once, SLURM may take its old script's end for the new one's.
        blocked[0].release()
        space.run(f"scontrol update JobId={job} StartTime=now || true")
        wait_for(lambda: len(space.clips()) == 9, 300)
        job = running("waving")
        space.run(f"scontrol update JobId={job} EndTime=now+1")
        wait_for(lambda: re.search(rf"JobId={job} .*JobState=TIMEOUT", cluster.read_text()))
        wait_for(lambda: running("waving") not in (None, job))
        blocked[1].release()
        assert driver.wait(600) == 0, space.output()
    space.assert_kept(made, 2)


@pytest.mark.slurm
def test_cancelling_pre_emption_a_submit_limit_and_passing_faults_all_end_in_the_right_table(users_lab, lab, user):
    settings = {"B": 6, "device": "cpu", "train__precision": "fp32"}
    space = user.take_over(users_lab("troubled", **settings).with_flaky_generator())
    assert space.run("id -u").strip() != "0" and gpus.slurm_status_command() == "sacct"
    space.run("touch hold-waving memory-kicking disk-kicking")
    held = space.root / "held-waving"

    def limit(jobs):
        admin(f"sacctmgr --immediate modify user {user.entry.pw_name} set MaxSubmitJobs={jobs}")
        shown = f"scontrol show assoc_mgr flags=assoc users={user.entry.pw_name}"
        wait_for(lambda: jobs < 0 or f"MaxSubmitJobs={jobs}(" in admin(shown))

    def step(rule):
        time.sleep(1)  # Leaves the jobs some CPU.
        return space.json("gen2balance status --json")["steps"][rule]

    def next_held_job(*earlier):
        job = wait_for(lambda: (job := running("waving")) not in earlier and job, 300)
        held.unlink(missing_ok=True)
        wait_for(held.exists)
        return job

    limit(2)
    try:
        with space.background("snakemake --profile slurm") as driver:
            cancelled = next_held_job()
            space.run(f"scancel {cancelled}")
            pre_empted = next_held_job(cancelled)
            wait_for(lambda: step("generate")["done"] == 3 and step("cache")["done"] == 1, 300)
            wait_for(lambda: admin("squeue -h -o %i").split() == [pre_empted])  # So that no other job is pre-empted.
            assert step("generate") == {"done": 3, "running": 1, "failed": 0, "left": 0}  # With the canary.
            assert step("train") == {"done": 0, "running": 0, "failed": 0, "left": 1}
            limit(-1)
            space.run("sbatch --partition urgent --exclusive --output /dev/null --job-name urgent --wrap true")
            wait_for(lambda: "PREEMPTED" in admin(f"scontrol show job {pre_empted}"))
            space.run("rm hold-waving")
            assert driver.wait(600) == 0, space.output()
    finally:
        limit(-1)
    wait_for(lambda: re.search("CANCELLED by.*PREEMPTED", admin(f"sacct -aXP -j {cancelled},{pre_empted}"), re.S))
    assert "the rest wait here" in space.output() and space.output().count("Trying to restart") == 4
    assert "message: None" not in space.output()
    logs = {log.name.partition(".")[0]: log.read_text() for log in space.root.glob("logs/*/generate/*.log")}
    assert "as CANCELLED" in logs["waving"] and "as PREEMPTED" in logs["waving"]
    assert any("Out of memory" in log and "The disk is full" in log for log in logs.values())
    assert len(space.renders()) == len(set(space.renders())) == len(space.clips()) == 10

    here = lab(**settings).with_flaky_generator()
    here.run("snakemake")
    figures = [
        {key: value for key, value in own.table()["filled"].items() if "hours" not in key} for own in (space, here)
    ]
    assert figures[0] == figures[1] and space.clips() == here.clips()
    assert [len(own.made()) for own in (space, here)] == [len(here.made())] * 2


@pytest.mark.slurm
@pytest.mark.parametrize(("device", "message"), [("auto", "The GPU does not work: "), ("cpu", "came out bad 3 times")])
def test_a_gpu_that_does_not_work_or_a_generator_of_noise_costs_one_job(users_lab, user, device, message):
    """This cluster's GPUs are pretend ones, so with `device: auto` CUDA does not start."""
    space = users_lab(f"doomed-{device}", device=device).with_flaky_generator(noise=True).with_classes(100)
    user.take_over(space)
    assert space.jobs("--profile slurm")["generate"] == 100
    output = space.fails("CUDA_VISIBLE_DEVICES= snakemake --profile slurm")
    assert message in output.partition("why jobs failed:")[2] and not space.clips()
    assert [name.partition(".")[0] for (name,) in submitted(space)] == ["generate-canary"]
    assert message in next(space.root.glob("logs/*/generate/canary.*.log")).read_text()


@pytest.mark.slurm
@pytest.mark.parametrize(("partition", "message"), [("short", "cannot start: PartitionTimeLimit"), ("h200", "refused")])
def test_a_job_that_slurm_will_never_run_fails_at_once(lab, cluster, partition, message):
    space = lab(B=2, device="cpu")
    space.run(f"sed -i 's/slurm_partition: h100/slurm_partition: {partition}/' slurm/config.yaml")
    output = space.fails("snakemake --profile slurm clips")
    assert message in output and "Check slurm_partition" in output and "Trying to restart" not in output
    assert {state for _, state in submitted(space, "JobState")} <= {"CANCELLED"}


@pytest.mark.slurm
def test_an_interrupted_run_cancels_its_jobs_even_inside_an_allocation(lab, cluster):
    space = lab(B=6, device="cpu").with_flaky_generator()
    space.run("touch hold-kicking")
    space.process = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.default_int_handler)}
    with space.background("SLURM_JOB_ID=1 exec snakemake --profile slurm clips") as driver:
        wait_for((space.root / "held-kicking").exists, 300)
        driver.send_signal(signal.SIGINT)
        assert driver.wait(600)
    wait_for(lambda: not admin("squeue -h"))
    assert [state for name, state in submitted(space, "JobState") if "kick" in name] == ["CANCELLED"]


@pytest.mark.slurm
def test_the_doctor_examines_a_real_job(users_lab, user):
    space = user.take_over(users_lab("examined", device="cpu"))
    _, job = space.json("gen2balance doctor --profile slurm --json").values()
    assert {finding["verdict"] for finding in job} == {"ok"}
    assert {"memory", "hard links", "leases", "model", "videos"} <= {finding["check"] for finding in job}

    space.run(
        "sed -i 's/^device: cpu/device: auto/' params.yaml && sed -i 's/mem_mb: 96000/mem_mb: 2000/' slurm/*.yaml"
    )
    here, job = space.run("CUDA_VISIBLE_DEVICES= gen2balance doctor --profile slurm", status=2).split("A job on")
    assert "FAIL" not in here and re.search(r"FAIL +CUDA.*\n.*device: cpu", job)
    assert re.search(r"FAIL +memory +2 GB.*\n +Raise mem_mb", job)
    assert submitted(space, "TresPerJob")[-1][1] == "gres:gpu:1"

    space.run("sed -i 's/slurm_partition: h100/slurm_partition: h200/' slurm/config.yaml")
    assert re.search(
        r"FAIL +job .*partition.*\n +Check slurm_partition", space.fails("gen2balance doctor --profile slurm")
    )


def fake_command(folder, name, output):
    (folder / name).write_text(f"#!/bin/sh\nprintf '{output}'\n")
    (folder / name).chmod(0o755)


@pytest.mark.parametrize(("storage", "command"), [("slurmdbd", "sacct"), ("none", "squeue")])
def test_the_status_command_follows_the_clusters_accounting(tmp_path, monkeypatch, storage, command):
    fake_command(tmp_path, "scontrol", f"AccountingStorageType = accounting_storage/{storage}")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpus.slurm_status_command() == command


def test_the_queue_outranks_the_accounts_which_tell_only_of_forgotten_jobs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    fake_command(tmp_path, "sacct", r"1|PREEMPTED\n2|CANCELLED by 1000\n3|RUNNING\n")
    assert slurm.states(["1"], [], accounts=True) is None  # A controller that does not answer has lost no job.
    fake_command(tmp_path, "squeue", r"1|PENDING|BeginTime\n")
    found = slurm.states(["1", "2", "3"], [], accounts=True)
    assert [state.name for state in found.values()] == ["PENDING", "CANCELLED", slurm.FORGOTTEN]


def test_big_classes_are_cut_to_fit_the_profiles_time_limit(lab):
    space = lab(B=102, generator={"backend": "diffusers", "width": None, "height": None, "frames": None})
    canary = 1
    assert space.jobs("--profile slurm clips")["generate"] == canary + 6  # 96 clips of 394 s fit in 12 hours.
    space.run("sed -i 's/runtime: 720/runtime: 240/' slurm/config.yaml")
    assert space.jobs("--profile slurm clips")["generate"] == canary + 12


@pytest.mark.slurm
def test_a_budgets_rounds_on_the_cluster_equal_the_local_ones(lab, cluster, tmp_path):
    encoders = [str(random_models.encoder("dinov2", tmp_path / "encoder"))]
    settings = {"tables": ["best"], "encoders": encoders, "fill": {"budget": 2}, "train__precision": "fp32"}
    here, there = (lab(name, device="cpu", **settings) for name in ("here", "there"))
    there.run("snakemake --profile slurm")
    while here.plan("results/best.csv").graph.jobs:
        here.build("results/best.csv")
    assert there.table("best") == here.table("best") and there.clips() == here.clips() and len(here.clips()) == 2
