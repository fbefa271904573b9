"""A small workspace, driven the way a user drives it."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

from gen2balance import config, video
from gen2balance.clipdir import clip_dirs
from gen2balance.names import seed_of
from gen2balance.pipeline import worker
from gen2balance.pipeline.executors import experiments_of
from gen2balance.planning.plan import make_plan
from gen2balance.store import Store
from gen2balance.synthesis.figures import Look, draw
from gen2balance.workspace import create, links, params
from gen2balance.workspace.folder import Workspace

AWKWARD_NAME = '=<b>kick</b> (it\'s "$HOME") {x} 踢'.replace("/", "|")
COUNTS = {"running": 5, "waving": 2, AWKWARD_NAME: 1}
COLOURS = {"running": (220, 60, 60), "waving": (60, 200, 60), AWKWARD_NAME: (60, 60, 220)}
QUICK = {
    "B": 4,
    "methods": {},
    "tables": ["quick"],
    "rows": {"quick": {"filled": {"method": "real-prior"}}},
    "generator": {"backend": "sketch", "width": 64, "height": 32, "frames": 9},
    "backbone": {"frames": 4, "size": 32},
    "video.stride": 2,
    "augment": {"operations": 0, "min_area": 0.5},
    "train": {"epochs": 12, "stage2_epochs": 4, "batch_size": 4, "lr": 0.3, "stage2_lr": 0.05, "warmup_epochs": 1},
    "cache": {"max_views": 2, "tokens": 0.25},
    "evaluation": {"temporal_views": 2, "spatial_views": 1},
}


def draw_clip(path, name="running", number=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    look = Look(COLOURS[name], COLOURS[name], (0, 0, 0), grain=4)
    video.write(path, draw(name, look, seed_of(path.parent.parent.name, name, number), (12, 32, 64), 25), 25)
    return path


def draw_videos(folder):
    for name, count in COUNTS.items():
        for split, clips in (("train", count), ("test", 4), ("pool", 5)):
            for number in range(clips):
                draw_clip(folder / split / name / f"{number}.mp4", name, number)
    return folder


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


class Lab:
    def __init__(self, root):
        self.root, self.store = Path(root), Path(root) / ".git" / "gen2balance"
        self.process = {}
        """Further arguments for each command's process."""

    @classmethod
    def create(cls, root, videos, backbone, settings):
        own = shutil.copytree(videos, root.with_name(f"{root.name}-videos"))
        create.create(root, "small", [f"dataset.train={own}/train", f"dataset.test={own}/test", "dataset.name=lab"])
        lab = cls(root)
        lab.videos = own
        lab.set(QUICK | {"backbone.model": str(backbone)})
        lab.set({key.replace("__", "."): value for key, value in settings.items()})
        lab.commit()
        return lab

    def set(self, overrides):
        path = self.root / "params.yaml"
        path.write_text(params.render(config.load(path).changed(overrides)))

    def with_flaky_generator(self, **options):
        shutil.copyfile(Path(__file__).with_name("flaky_generator.py"), self.root / "flaky.py")
        self.set({"generator.backend": "flaky.py:Flaky", "generator.options": options})
        return self

    def renders(self):
        """The seed of each clip that the flaky generator has drawn."""
        return (self.root / "renders.txt").read_text().split()

    def with_classes(self, count):
        """Adds classes of one clip each, up to `count` in all."""
        for number in range(len(COUNTS), count):
            for split in ("train", "test"):
                draw_clip(self.videos / split / f"class{number}" / "0.mp4", number=100 + number)
        return self

    def commit(self):
        self.run("git add -A && git commit -q --allow-empty -m step")

    def clone(self, name):
        self.run(f"git clone -q . ../{name}")
        other = Lab(self.root.with_name(name))
        other.run("git config user.name test && git config user.email test@localhost")
        return other

    def run(self, command, status=0):
        streams = {"text": True, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command, shell=True, cwd=self.root, timeout=900, **streams, **self.process)
        assert done.returncode == status or (status is None and done.returncode), done.stdout[-6000:]
        return done.stdout

    def fails(self, command):
        output = self.run(command, status=None)
        assert "Traceback" not in output, output[-6000:]
        return output

    def json(self, command):
        return json.loads(self.run(f"{command} 2>/dev/null"))

    def jobs(self, arguments=""):
        """How many jobs of each rule a dry run lists."""
        return Counter(re.findall(r"^(?:local)?rule (\w+):", self.run(f"snakemake -n {arguments}"), re.M))

    @contextmanager
    def background(self, command):
        """Yields the process. Its whole group, which is ours, is killed afterwards."""
        with open(self.root.with_suffix(".log"), "a") as log:
            process = subprocess.Popen(
                command, shell=True, cwd=self.root, stdout=log, stderr=log, start_new_session=True, **self.process
            )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def output(self):
        """Of the commands in the background."""
        return self.root.with_suffix(".log").read_text()

    def experiments(self):
        workspace = Workspace(self.root)
        links.adopt(workspace)
        return experiments_of(workspace)

    def plan(self, *targets):
        return make_plan(self.experiments(), targets or ["results/quick.csv"])

    def build(self, *targets):
        """Runs the planned jobs in this process, which spares each the start of torch. Other tests cover Snakemake."""
        plan, store = self.plan(*targets), Workspace(self.root).store
        assert plan.blockers == []
        with tempfile.TemporaryDirectory() as folder:
            for job in plan.graph.jobs.values():
                (file := Path(folder, "order.json")).write_text(worker.Order(job, store, [], None).to_json())
                worker.carry_out(worker.Order.read(file))
        links.publish(Workspace(self.root))

    def stages(self, table, row):
        """The jobs that train a row's first seed."""
        return self.experiments().experiment(table, row).runs[0].stages

    def examples(self, job):
        return job.clips.examples(Store(self.store))

    def files(self, *skipped):
        """Every file outside git's and Snakemake's own folders, and the store, with its bytes and its time."""
        paths = [path for path in self.root.rglob("*") if not path.is_relative_to(self.root / ".git")]
        paths += self.store.rglob("*")
        skipped = (".snakemake", "files.json", *skipped)
        return {
            path: (path.read_bytes(), path.stat().st_mtime_ns)
            for path in paths
            if path.is_file() and not any(part in str(path) for part in skipped)
        }

    def table(self, name="quick"):
        with open(self.root / "results" / f"{name}.csv", newline="") as file:
            return {row["row"]: row for row in csv.DictReader(file)}

    def clips(self):
        return {str(path.relative_to(self.store)): path.read_bytes() for path in self.store.glob("synthetic/*/*/*.mp4")}

    def made(self):
        """Every clip and page of prompts, with its time of making: a second making would show, even of equal bytes."""
        times = {
            str(clip_dir): {clip: [r["time"] for r in records] for clip, records in clip_dir.records().items()}
            for clip_dir in clip_dirs(Workspace(self.root).store)
        }
        assert all(len(made) == 1 for clip_dir in times.values() for made in clip_dir.values()), "a clip was made twice"
        clips = {
            name: (data, times[name.split("/", 1)[1].rpartition("/")[0]][Path(name).stem])
            for name, data in self.clips().items()
        }
        pages = (path for path in self.store.glob("prompts/*/*/*.json") if not path.name.startswith("correction-"))
        return clips | {str(path.relative_to(self.store)): path.read_bytes() for path in pages}

    def checkpoints(self):
        return {path.name: path.stat().st_mtime_ns for path in self.store.glob("checkpoints/models/*")}

    def assert_kept(self, before, new_clips=0):
        after = self.made()
        assert before.items() <= after.items()
        assert sum(name.endswith(".mp4") for name in after.keys() - before.keys()) == new_clips
        assert new_clips or after == before
        return after


class EditedPackage:
    """A copy of the package, as a researcher or a later release would have it. Start a command with `prefix`."""

    def __init__(self, folder):
        ignored = shutil.ignore_patterns("__pycache__")
        self.folder = shutil.copytree(Path(config.__file__).parent, folder / "edited/gen2balance", ignore=ignored)
        self.prefix = f"PYTHONPATH={self.folder.parent}"

    def edit(self, file, old, new):
        text = (self.folder / file).read_text()
        assert old in text
        (self.folder / file).write_text(text.replace(old, new))


def released_workspace(folder, version=1):
    """The workspace of tests/released, beside its videos, its models and an export."""
    with tarfile.open(Path(__file__).with_name("released") / f"format-{version}.tar.xz") as archive:
        archive.extractall(folder, filter="tar")
    space = Lab(folder / "workspace")
    space.run("git config user.name test && git config user.email test@localhost")
    return space
