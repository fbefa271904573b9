import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gen2balance import config
from gen2balance.errors import UserError
from gen2balance.files import parse_yaml
from gen2balance.names import identity, slug
from gen2balance.workspace import create, params, presets
from gen2balance.workspace.folder import Workspace

ROOT = Path(__file__).parent.parent


def read(text):
    return config.validated(parse_yaml(text, "params.yaml"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {epoch: 3}", "did you mean `epochs`"),
        ("epochs: 3", "did you mean `train.epochs`"),
        ("b: 3", "did you mean `B`"),
        ("train: {mode: quick}", "train.mode: Input should be 'cached' or 'exact'"),
        ("B: true", "B: true and false"),
        ("B: 2.5", "B: Input should be a valid integer"),
        ("B: 100001", "less than or equal to 100000"),
        ("train: {lr: .nan}", "train.lr"),
        ("B: 1\nB: 2", "duplicate key"),
        ("seeds: [1, 1]", "listed twice"),
        ("tables: [../x]", "tables.0"),
    ],
)
def test_a_bad_setting_is_named(text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_settings_as_people_type_them():
    found = read(
        "B: '20'\nseeds: 3\ntables: table5, main\ntrain: {lr: 5e-4, mode: Exact}\ncache:\ngenerator: {label: 2}"
    )
    assert (found.B, found.seeds, found.tables) == (20, [3], ["table5", "main"])
    assert (found.train.lr, found.train.mode, found.generator.label) == (0.0005, "exact", "2")


def test_paths_start_at_the_workspace_or_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/someone")
    assert Workspace(tmp_path).path("~/videos") == Path("/home/someone/videos")
    assert Workspace(tmp_path / ".dvc/tmp/exps/standalone/x").path("videos") == tmp_path / "videos"


def test_init_reads_paths_from_where_it_was_typed(tmp_path, monkeypatch):
    (tmp_path / "a: b #1").mkdir()
    monkeypatch.chdir(tmp_path)
    create.create(Path("w"), None, ["dataset.train=a: b #1", "train.lr=5e-4"])
    found = config.load(tmp_path / "w" / "params.yaml")
    assert (found.dataset.train, found.train.lr) == (str(tmp_path / "a: b #1"), 0.0005)
    assert (found.max_gpu_hours, found.prompts.send_videos) == (100, False)
    with pytest.raises(UserError, match=r"already has params\.yaml"):
        create.create(Path("w"), "small")


@pytest.mark.parametrize("preset", [None, *presets.PRESETS])
def test_a_preset_reads_back(preset):
    settings = create.settings_for(Path("/w"), preset, [])
    assert read(params.render(settings)) == settings


def test_the_repository_is_the_papers_workspace():
    assert (ROOT / "params.yaml").read_text() == params.render(create.settings_for(ROOT, "k100-lt", []))
    assert all((ROOT / name).read_text() == text for name, text in create.FILES.items() if name != ".gitignore")


@given(st.text(), st.text())
def test_slugs_are_safe_and_distinct(one, other):
    assert slug(one).isascii() and slug(one).replace("-", "").replace("_", "").isalnum() and slug(one)[0] != "-"
    assert (slug(one) == slug(other)) == (identity(one) == identity(other))


def test_slugs_are_stable():
    assert [slug(name) for name in ("Hammer  throw", "hammer_throw")] == ["hammer-throw"] * 2
    assert slug("hammer-throw") != "hammer-throw"


def test_planning_imports_nothing_heavy():
    code = "import sys, gen2balance.cli, gen2balance.commands.plan, gen2balance.pipeline.driver; "
    code += "gen2balance.jobs.kinds.kinds(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"torch", "decord", "diffusers", "snakemake", "dvc", "transformers"}


def test_training_needs_no_optional_package():
    code = "import sys, gen2balance.features.network, gen2balance.pipeline.models; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"decord", "diffusers", "snakemake", "dvc"}


def test_every_imported_library_is_declared_and_private_interfaces_are_bounded():
    declared = [
        Requirement(line) for line in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    ]
    names = {canonicalize_name(requirement.name): requirement for requirement in declared}
    owners = packages_distributions()
    for file in (ROOT / "src").rglob("*.py"):
        for module in re.findall(r"^ *(?:from ([\w.]+) import|import ([\w.]+))", file.read_text(), re.M):
            module = "".join(module)
            top = module.partition(".")[0]
            if top not in (*sys.stdlib_module_names, "gen2balance", "decord"):
                assert names.keys() & map(canonicalize_name, owners[top]), f"{file} imports {module}"
            if module.startswith(("dvc", "diffusers.", "snakemake")) or "._" in module:
                assert file.name.endswith("_adapter.py")
    for name in ("snakemake", "dvc", "dvc-data", "diffusers", "torch", "snakemake-executor-plugin-slurm"):
        major, minor = Version(version(name)).release[:2]
        assert version(name) in names[name].specifier and f"{major}.{minor + 1}" not in names[name].specifier
