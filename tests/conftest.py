import os
import sys
from pathlib import Path

import mocks
import pytest
import random_models
from hypothesis import settings
from support import Lab, draw_videos

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def environment():
    """No test may reach a real service with the developer's key, or need an activated environment."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("GOOGLE_", "GEMINI_", "OPENAI_", "AWS_")):
                patch.delenv(name)
        patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        patch.setenv("DVC_NO_ANALYTICS", "1")
        yield


@pytest.fixture(scope="session")
def data():
    return Path(os.environ["GEN2BALANCE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def videomae(tmp_path_factory):
    folder = tmp_path_factory.mktemp("videomae")
    random_models.backbone("videomae", folder)
    return folder


@pytest.fixture(scope="session")
def wan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny-wan"
    random_models.wan().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    return draw_videos(tmp_path_factory.mktemp("videos"))


@pytest.fixture
def lab(tmp_path, videos, videomae):
    """Makes small workspaces, each with its own copy of the videos."""
    return lambda name="w", **settings: Lab.create(tmp_path / name, videos, videomae, settings)


@pytest.fixture
def pretend_gpu(tmp_path, monkeypatch):
    """For commands: nvidia-smi lists one GPU with an old driver, and CUDA does not start on it."""
    (tmp_path / "bin").mkdir()
    answers = "case $1 in -L) echo 'GPU 0: Pretend';; *driver*) echo 470.1;; *) echo Pretend;; esac"
    (tmp_path / "bin/nvidia-smi").write_text(f"#!/bin/sh\n{answers}\n")
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")


@pytest.fixture
def no_compiler(tmp_path, monkeypatch):
    """torch.compile then fails for real, in this process."""
    import torch
    from torch._inductor import config

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "compiled"))
    monkeypatch.setenv("CC", str(tmp_path / "absent"))
    with config.patch({"cpp.cxx": (str(tmp_path / "absent"),), "compile_threads": 1}):
        yield
    torch.compiler.set_stance("default")
    torch.compiler.reset()


@pytest.fixture
def server(monkeypatch):
    with mocks.Service() as service:
        monkeypatch.setenv("GEMINI_API_KEY", mocks.KEY)
        monkeypatch.setenv("OPENAI_API_KEY", mocks.KEY)
        yield service
