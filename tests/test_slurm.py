"""A real one-node cluster on loopback, with no accounting."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import wait_for

from gen2balance.pipeline import gpus

CLUSTER = Path(__file__).with_name("slurm-cluster")
pytestmark = pytest.mark.xdist_group("slurm")


@pytest.fixture(scope="module")
def cluster():
    """Gives the log of finished jobs."""
    with tempfile.TemporaryDirectory(prefix="slurm") as folder, pytest.MonkeyPatch.context() as patch:
        os.chmod(folder, 0o755)  # munged insists that anyone can reach its socket.
        subprocess.run([CLUSTER, "up", folder], check=True, env=os.environ | {"CPUS": "16"})
        patch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        patch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
        try:
            yield Path(folder, "jobs.txt")
        finally:
            subprocess.run([CLUSTER, "down", folder], check=True)


def submitted(space):
    """The comment, partition and GPUs of each of this workspace's jobs."""
    jobs = [line for line in space.run("scontrol -o show jobs").splitlines() if f"WorkDir={space.root} " in line]
    return [
        tuple(re.search(rf"\b{key}=(\S+)", job)[1] for key in ("Comment", "Partition", "TresPerJob")) for job in jobs
    ]


@pytest.mark.slurm
def test_table5_on_the_cluster_equals_the_local_one(lab, cluster):
    here, there = lab("here", train__precision="fp32"), lab("there", train__precision="fp32")
    with there.background("snakemake --profile slurm results/table5.csv") as driver:
        wait_for(lambda: submitted(there))
        (there.root / "params.yaml").write_text("B: [edited while jobs are queued")
        assert driver.wait() == 0, there.root.with_suffix(".log").read_text()
    there.run("git checkout params.yaml")
    here.run("snakemake results/table5.csv")
    assert there.table("table5") == here.table("table5") and there.clips() == here.clips()
    jobs = submitted(there)
    assert {job[1:] for job in jobs} == {("h100", "gres:gpu:1")}
    rules = sorted(re.match(r"rule_([a-z]+)", job[0])[1] for job in jobs)
    assert rules == ["cache"] * 2 + ["evaluate"] + ["generate"] * 2 + ["train"] * 7
    assert any("waving" in job[0] for job in jobs) and any("kick" in job[0] for job in jobs)


@pytest.mark.slurm
def test_dvc_sends_its_jobs_to_the_cluster(lab, cluster):
    space = lab(B=2)
    space.run("snakemake clips")
    made = space.made()
    space.run("dvc exp run --temp -n more -S B=3 -S executor=slurm && dvc exp apply more")
    space.assert_kept(made, 2)
    assert space.table()["filled"]["B"] == "3" and cluster.read_text().count(f"WorkDir={space.root}/.dvc/tmp") == 6


@pytest.mark.slurm
def test_a_job_that_is_requeued_and_then_runs_out_of_time_resumes(lab, cluster):
    space = lab(B=6)
    experiments = space.experiments()
    clip_dir = experiments.selector.fill(experiments.settings)["waving"].source.clip_dir
    blocked = [clip_dir.store.lease("clip", str(clip_dir), clip) for clip in ("000001", "000002")]

    def running():
        lines = space.run("squeue -h -t running -o '%i %k'").splitlines()
        return next((line.split()[0] for line in lines if "waving" in line), None)

    [lease.acquire() for lease in blocked]  # The job makes its other clips, and then waits for these.
    with space.background("snakemake --profile slurm clips") as driver:
        wait_for(lambda: len(space.clips()) == 8)
        assert space.json("gen2balance plan --json")["clips_missing"] == 2
        made, job = space.made(), running()
        space.run(f"scontrol requeue {job}")
        wait_for(lambda: "PENDING" in space.run(f"squeue -h -j {job} -o %T"))
        blocked[0].release()
        space.run(f"scontrol update JobId={job} StartTime=now")
        wait_for(lambda: len(space.clips()) == 9)
        space.run(f"scontrol update JobId={job} EndTime=now+1")
        wait_for(lambda: re.search(rf"JobId={job} .*JobState=TIMEOUT", cluster.read_text()))
        wait_for(lambda: running() not in (None, job))
        blocked[1].release()
        assert driver.wait() == 0, space.root.with_suffix(".log").read_text()
    space.assert_kept(made, 2)


@pytest.mark.parametrize(("storage", "command"), [("slurmdbd", "sacct"), ("none", "squeue")])
def test_the_status_command_follows_the_clusters_accounting(tmp_path, monkeypatch, storage, command):
    (scontrol := tmp_path / "scontrol").write_text(
        f"#!/bin/sh\necho 'AccountingStorageType = accounting_storage/{storage}'\n"
    )
    scontrol.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert gpus.slurm_status_command() == command


def test_big_classes_are_cut_to_fit_the_profiles_time_limit(lab):
    space = lab(B=102, generator={"backend": "diffusers", "width": None, "height": None, "frames": None})
    assert space.jobs("--profile slurm clips")["generate"] == 6  # 96 clips of 394 s fit in 12 hours.
    space.run("sed -i 's/runtime: 720/runtime: 240/' slurm/config.yaml")
    assert space.jobs("--profile slurm clips")["generate"] == 12
