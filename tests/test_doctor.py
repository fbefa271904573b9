import errno
import json
import os
import subprocess
import sys

import pytest

from gen2balance import hub
from gen2balance.doctor import benchmark, checks
from gen2balance.doctor.needs import Needs, needs_of
from gen2balance.errors import UserError
from gen2balance.store import Space, Store
from gen2balance.workspace.folder import Workspace

WITHOUT_WORKFLOW_TOOLS = "import sys\nsys.modules.update(snakemake=None, dvc=None, dvc_data=None)\n"


def verdicts(space, status=0):
    (findings,) = json.loads(space.run("gen2balance doctor --json 2>/dev/null", status=status)).values()
    assert all(bool(finding["remedy"]) == (finding["verdict"] != "ok") for finding in findings)
    return {finding["check"]: finding for finding in findings if finding["verdict"] != "ok"}, len(findings)


def test_a_sound_workspace_passes(lab):
    assert verdicts(lab(device="cpu")) == ({}, 11)


def test_it_looks_for_the_models_that_the_listed_tables_use(lab):
    space = lab(tables=["best"], encoders=["google/siglip2-base-patch16-224"])
    workspace = Workspace(space.root)
    for plan in (space.plan("results/best.csv"), None):
        assert needs_of(workspace, plan).models == ["google/siglip2-base-patch16-224"]
    assert needs_of(workspace, space.plan("results/quick.csv")).models == [workspace.settings.backbone.model]


def test_each_failure_names_its_remedy(lab, pretend_gpu, tmp_path):
    space = lab(prompts__writer="gemini", prompts__tier="profile", backbone__model=str(tmp_path / "absent"))
    found, _ = verdicts(space, status=2)
    assert found.keys() == {"driver", "CUDA", "model", "keys", "plan"}
    assert "NVIDIA 470.1" in found["driver"]["found"] and "Update the driver" in found["driver"]["remedy"]
    assert "GEMINI_API_KEY" in found["keys"]["remedy"] and "device: cpu" in found["CUDA"]["remedy"]


def test_a_store_that_lacks_room_links_or_leases(tmp_path, monkeypatch):
    needs = Needs(root=str(tmp_path), store=str(tmp_path / "store"), disk_gb=2, files=100, videos=["/absent.mp4"])

    def refuse(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(checks, "free_space", lambda folder: Space(10**9, 99))
    monkeypatch.setattr(os, "link", refuse)
    found = list(checks.of_files(needs, "held by nobody", online=False))
    assert [finding.check for finding in found] == ["disk", "inodes", "hard links", "leases", "videos"]
    assert all(finding.verdict == "FAIL" and finding.remedy for finding in found)


@pytest.mark.data
def test_a_download_is_sized_and_refused_if_it_does_not_fit(tmp_path, monkeypatch):
    model = "facebook/dinov2-small"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10**9)  # As some sites set it.
    assert hub.download_size(model) == pytest.approx(88e6, rel=0.02)
    monkeypatch.setattr(hub, "free_space", lambda folder: Space(10**6, None))
    with pytest.raises(UserError, match=r"is a download of 0\.1 GB.*HF_HOME"):
        hub.obtain(model, Store(tmp_path))
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.slow
def test_the_benchmark_runs_every_path_with_no_workspace_snakemake_or_dvc(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_WORKFLOW_TOOLS)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "gen2balance", "doctor", "--benchmark", "--json"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    paths = {timing["path"] for timing in json.loads(done.stdout)["timings"]}
    assert {"cache: build", "train: exact", "evaluate", "score: SigLIP", "fast, offloaded: clip"} <= paths
    assert "| load from files |" in done.stderr


def test_the_benchmark_keeps_its_time_limit(monkeypatch):
    monkeypatch.setattr(benchmark, "TOTAL_SECONDS", 0)
    found = list(benchmark.timings(given_gpu=False))
    assert [(timing.path, timing.seconds) for timing in found] == [(group, None) for group in benchmark.GROUPS]
