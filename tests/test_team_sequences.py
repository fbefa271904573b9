"""Three clones do random things, with real git and a real DVC remote, and a model of what they should hold follows.

To be quick, jobs and DVC run in this process, and `dvc commit` versions what `dvc repro` would.
"""

import os
import random
from contextlib import chdir, suppress

import pytest
from dvc.repo import Repo
from support import Lab

from gen2balance.clipdir import clip_dirs
from gen2balance.commands.merge import merge
from gen2balance.errors import UserError
from gen2balance.files import file_hash
from gen2balance.pipeline import remote
from gen2balance.prompts.log import prompt_logs
from gen2balance.store import Store
from gen2balance.workspace import links, renames
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.judgements import stored_verdicts

WRITER = """
import uuid
from gen2balance.prompts.writer import Template, Usage

class Random(Template):
    def __init__(self, settings): ...
    def prompts(self, name, profile, briefs):
        return [f"{name} {uuid.UUID(int=DRAW(128))}" for _ in briefs], Usage("random")

DRAW = __import__("random").getrandbits
"""


class Killed(BaseException):
    pass


class Clone(Lab):
    """`clips_seen`, `prompts_seen` and `rejected` are what it must hold: all that it made, was told, or pulled."""

    def __init__(self, root, team):
        super().__init__(root)
        self.team, self.clips_seen, self.prompts_seen, self.rejected = team, set(), set(), set()

    def folders(self):
        return clip_dirs(Store(self.store))

    def held(self):
        clips = {file_hash(folder.path(name)) for folder in self.folders() for name in folder.made()}
        logs = prompt_logs(Store(self.store))
        return clips, {prompt["text"] for log in logs for prompt in log.prompts() + log.spares()}

    def name_classes(self):
        """Everyone reads the same real videos, so a rename there stops every clone that has not heard of it."""
        try:
            self.experiments()
        except UserError as error:
            assert "gen2balance rename" in str(error)
            renames.rename(Workspace(self.root), *str(error).split()[-2:])
        self.experiments().workspace.manifest.save(self.root / "data/manifest.json")

    def generate(self):
        self.name_classes()
        if any("dvc pull" in problem for problem in self.plan("clips").problems):
            self.pull()  # A kill cut a merge short.
        self.build("clips")

    def raise_b(self):
        self.set({"B": Workspace(self.root).settings.B + 1})
        self.generate()

    def train(self):
        """A stored model that a plan takes as done must have been trained on the very clips that the plan names."""
        self.generate()
        (stage,) = self.stages("quick", "filled")
        hashes = [file_hash(example.path) for example in self.examples(stage) if example.generated]
        assert not self.rejected.intersection(hashes)
        was_done = stage.done(Store(self.store))
        self.build()
        model = file_hash(Store(self.store).checkpoint(stage.key))
        assert (self.team.trained_on[model] if was_done else self.team.trained_on.setdefault(model, hashes)) == hashes

    def reject(self):
        clips = sorted((str(folder), name, folder.path(name)) for folder in self.folders() for name in folder.made())
        folder, name, path = self.team.rng.choice(clips)
        with open(self.root / "data/verdicts.csv", "a") as file:
            file.write(f"{folder}/{name},reject\n")
        self.rejected.add(file_hash(path))

    def rename(self):
        old = next(path.name for path in (self.team.videos / "train").iterdir() if path.name.startswith("waving"))
        for split in ("train", "test"):
            (self.team.videos / split / old).rename(self.team.videos / split / f"{old}-x")

    def commit_work(self):
        links.publish(Workspace(self.root), whole=True)
        with chdir(self.root), Repo(str(self.root)) as repo:
            for stage in ("clips", "models"):
                repo.commit(stage, force=True, allow_missing=True)
        self.commit()

    def pull(self):
        if not (self.root / ".git/MERGE_HEAD").exists():
            self.commit_work()
            self.run("git pull -q --no-rebase --no-commit origin main || git checkout --ours params.yaml")
            self.arriving = self.team.pushed
        assert merge(self.root) in ([], ["params.yaml"])
        self.commit_work()
        for own, theirs in zip((self.clips_seen, self.prompts_seen, self.rejected), self.arriving, strict=True):
            own |= theirs

    def push(self):
        self.pull()
        remote.push(Workspace(self.root), None)
        self.run("git push -q origin main")
        self.team.pushed = (*self.held(), set(self.rejected))

    def kill(self):
        """Dies at a random link, in the middle of making clips or of merging."""
        left, real = [self.team.rng.randrange(12)], os.link

        def link(source, target):
            if str(target).startswith(str(self.store)) and "claims" not in str(target):
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
            real(source, target)

        action = self.team.rng.choice([self.raise_b, self.pull])
        with pytest.MonkeyPatch.context() as patch, suppress(Killed):
            patch.setattr(os, "link", link)
            action()
        if action == self.pull:
            self.pull()

    def check(self):
        links.adopt(Workspace(self.root))
        clips, prompts = self.held()
        assert self.clips_seen <= clips and self.prompts_seen <= prompts
        self.clips_seen, self.prompts_seen = clips, prompts
        rejected = set()
        for folder in self.folders():
            records = folder.records()
            assert all(records[name][0]["sha256"] == file_hash(folder.path(name)) for name in folder.made())
            assert folder.made() <= set(folder.first(len(folder.made()) + 20)), "a clip is hidden"
            rejected |= {records[name][0]["sha256"] for name in stored_verdicts(folder)}
        assert rejected == self.rejected


class Team:
    def __init__(self, first, folder, seed):
        self.rng, self.videos, self.trained_on = random.Random(seed), first.videos, {}
        self.pushed = (set(), set(), set())
        random.seed(seed)
        (first.root / "writer.py").write_text(WRITER)
        first.set({"prompts": {"writer": "writer.py:Random", "tier": "diversity"}, "train.epochs": 1, "B": 2})
        first.run(f"dvc remote add -d shared {folder}/remote && gen2balance survey")
        first.commit()
        first.run(f"git clone -q --bare . {folder}/origin")
        self.clones = [Clone(first.clone(f"clone{n}").root, self) for n in range(3)]
        for number, clone in enumerate(self.clones):
            clone.run(f"git remote set-url origin {folder}/origin")
            clone.set({"generator.seed": number})
            clone.generate()


@pytest.mark.parametrize("seed", range(int(os.environ.get("GEN2BALANCE_TEST_SEQUENCES", 2))))
def test_no_sequence_loses_hides_or_misplaces_anything(lab, tmp_path, seed):
    team = Team(lab(), tmp_path, seed)
    steps = ["generate", "rename", "pull"] + 2 * ["raise_b", "train", "reject", "push", "kill"]
    for step in team.rng.sample(steps * 3, len(steps) * 3):
        clone = team.rng.choice(team.clones)
        print(clone.root.name, step)
        getattr(clone, step)()
        clone.check()

    for clone in team.clones:
        clone.push()
    tables = []
    for clone in team.clones:
        clone.pull()
        clone.check()
        assert clone.held() == team.pushed[:2] and clone.clips().keys() == team.clones[0].clips().keys()
        clone.set({"B": 3})
        clone.train()
        tables.append(clone.table())
    assert tables[0] == tables[1] == tables[2]
