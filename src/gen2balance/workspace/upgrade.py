"""Brings a workspace's own files up to date, and keeps what the user wrote in them."""

import re
import subprocess
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from gen2balance import config
from gen2balance.errors import UserError
from gen2balance.files import read_text, replace
from gen2balance.names import digest, tag
from gen2balance.workspace import params
from gen2balance.workspace.create import template
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.ledger import LEDGER, Ledger
from gen2balance.workspace.presets import PRESETS

VERSION = 2
VERSION_FILE = "workflow/version"
"""Says which release's Snakefile and dvc.yaml a workspace has. Version 1 had no such file."""
ADVICE = "This workspace is from an earlier release. Run `gen2balance upgrade`, which keeps your edits."

# Version 1 copied these rules into each workspace. A block with one of these hashes is as it was copied.
_COPIED_RULES = ("workflow/rules/clips.smk", "workflow/rules/models.smk", "workflow/rules/results.smk")
_COPIED_BLOCKS = {
    *("40a67008", "9a1366f5", "5e0b1e7f", "0edd42d9", "dc787f15", "e329f0ab", "cccd0782", "301acad6", "05e9eb8e"),
    *("5305f96b", "c42300ad", "a1eaa247", "8aaf78fe", "946503c6", "3958b1fa", "3c5304c8", "96e9f62f", "dc45ee03"),
    *("e5d2a032", "2e9b6a0e"),
}
_FIXED_RULES = {"profiles", "prompts", "clips", "models", "scores", "row", "table", "leaks", "page"}
"""Copied rules that a workspace cannot replace with its own. It can replace those that run a job, such as `train`."""
_INCLUDE = "include: driver.rules"
_BEFORE_VIEWS = "        - results/${item}.tex: {cache: false}\n"
_RELEASED_VIEWS = """\
      metrics:
        - results/${item}: {cache: false}
      plots:
        - results/per_class/${item}: {cache: false, x: rank, y: accuracy, x_label: "class, largest first"}
        - results/curves/${item}: {cache: false, x: epoch, y: loss}
"""
_PLOT_TEMPLATE = "workflow/plots/rows.json"


def version(root: Path) -> int:
    path = root / VERSION_FILE
    if not path.exists():
        return 1
    text = read_text(path).strip()
    if not text.isdecimal() or int(text) > VERSION:
        raise UserError(f"{path} says `{text}`, and this release knows version {VERSION}. Upgrade gen2balance.")
    return int(text)


def require_current(workspace: Workspace) -> None:
    if version(workspace.root) < VERSION and (workspace.root / "Snakefile").exists():
        raise UserError(ADVICE)


@dataclass
class Upgrade:
    files: dict[str, str | None] = field(default_factory=dict)
    """The new text of each file, or None to remove it."""
    notes: list[str] = field(default_factory=list)


def _blocks(text: str) -> list[str]:
    """A Snakefile's top-level statements. Each starts at an unindented line, or at the comments just above one."""
    blocks: list[str] = []
    for line in text.splitlines(keepends=True):
        follows_comment = bool(blocks) and all(earlier.startswith("#") for earlier in blocks[-1].splitlines())
        if blocks and (follows_comment or line[0].isspace()):
            blocks[-1] += line
        else:
            blocks.append(line)
    return blocks


def _is_copied(block: str) -> bool:
    return digest(block.split(), 8) in _COPIED_BLOCKS


def _use_packaged_rules(root: Path, upgrade: Upgrade) -> None:
    kept = []
    for name in _COPIED_RULES:
        if (root / name).exists():
            upgrade.files[name] = None
            kept += [block for block in _blocks(read_text(root / name)) if not _is_copied(block)]
    own_rules = []
    for block in kept:
        rule = re.search(r"^rule (\w+):", block, re.MULTILINE)
        if rule and rule[1] in _FIXED_RULES:
            upgrade.notes.append(f"Your edit of `rule {rule[1]}` no longer applies. It is a comment in the Snakefile.")
            own_rules.append(textwrap.indent(block.rstrip(), "# "))
        else:
            own_rules.append(block.rstrip())
            if rule:
                upgrade.notes.append(f"Your `rule {rule[1]}` has moved to the Snakefile.")
    snakefile = read_text(root / "Snakefile")
    includes = "|".join(map(re.escape, _COPIED_RULES))
    first, *rest = re.split(rf"^include: *[\"'](?:{includes})[\"'] *\n?", snakefile, flags=re.MULTILINE)
    if not rest and _INCLUDE not in snakefile:
        raise UserError(f"The Snakefile does not include the rules. Add the line `{_INCLUDE}`, and upgrade again.")
    if rest:
        before, after = ("".join(b for b in _blocks(part) if not _is_copied(b)) for part in (first, "".join(rest)))
        parts = [before.rstrip(), *own_rules, _INCLUDE, after.strip()]
        upgrade.files["Snakefile"] = "\n\n\n".join(filter(None, parts)) + "\n"
    else:  # The Snakefile is new already: an upgrade was cut short, or the user has edited it.
        missing = [rule for rule in own_rules if rule not in snakefile]
        upgrade.files["Snakefile"] = snakefile.replace(_INCLUDE, "\n\n\n".join([*missing, _INCLUDE]))


def _update_stages(root: Path, upgrade: Upgrade) -> None:
    """The fingerprints persist, since DVC deletes other outputs before a stage runs. Tables get fewer, better views."""
    if not (root / "dvc.yaml").exists():
        return
    text = re.sub(r"(data/inputs/\w+\.json: \{cache: false)\}", r"\1, persist: true}", read_text(root / "dvc.yaml"))
    views = read_text(template() / "dvc.yaml").partition(_BEFORE_VIEWS)[2]
    upgrade.files["dvc.yaml"] = text.replace(_BEFORE_VIEWS + _RELEASED_VIEWS, _BEFORE_VIEWS + views)
    if views not in text and _BEFORE_VIEWS + _RELEASED_VIEWS not in text:
        upgrade.notes.append(
            f"Your edited table stage is kept. {template() / 'dvc.yaml'} has the new metrics and plots."
        )
    if not (root / _PLOT_TEMPLATE).exists():
        upgrade.files[_PLOT_TEMPLATE] = read_text(template() / _PLOT_TEMPLATE)


def _untrack_judgements(root: Path) -> None:
    """Git and DVC take tracked files back to an earlier state. The store keeps these now."""
    ignore = root / "data" / ".gitignore"
    lines = read_text(ignore).splitlines() if ignore.exists() else []
    replace(ignore, "\n".join([*lines, *(line for line in ("/profiles", "/verdicts.csv") if line not in lines)]) + "\n")
    command = [
        "git",
        "rm",
        "-r",
        "--cached",
        "--force",
        "--quiet",
        "--ignore-unmatch",
        "data/profiles",
        "data/verdicts.csv",
    ]
    subprocess.run(command, cwd=root, capture_output=True)


def _drop_other_projects(workspace: Workspace, upgrade: Upgrade) -> None:
    """Version 1 published all that a shared store held."""
    ledger = Ledger.read(workspace.root)
    prefix = f"{tag(workspace.settings.dataset.name)}."
    others = sorted({name.partition("/")[0] for name in ledger.clips if not name.startswith(prefix)})
    if workspace.shares_store and (workspace.root / LEDGER).exists():
        ledger.only(lambda name: name.startswith(prefix)).write(workspace.root)
        upgrade.notes += [
            f"{name} is not of this data set, and is no longer published. The store keeps it." for name in others
        ]


def _trained_as(settings: config.Settings, upgrade: Upgrade) -> config.Settings:
    """Stored rows are kept, except in a benchmark. Its classes are so large that version 1 scored too low on them."""
    if "plain_views" in settings.cache.model_fields_set:
        return settings
    if settings.dataset.benchmark != "none":
        upgrade.notes.append("Cached rows will be trained again, on plain views, which score closer to exact mode.")
        preset = config.Settings().changed(PRESETS[settings.dataset.benchmark])
        keeps_schedule = settings.train.epochs == preset.train.epochs
        return settings.changed({"train.cached_epochs": preset.train.cached_epochs}) if keeps_schedule else settings
    upgrade.notes.append(
        "Cached rows train as before. With classes of over 100 clips, set cache.plain_views to true and "
        "cache.token_noise to 1, which trains them again and should score higher."
    )
    return settings.changed({"cache": config.FORMAT_1_CACHE})


def apply(root: Path) -> Upgrade:
    """Works everything out before it writes, and marks the new version last, so it can be run again after any fault."""
    upgrade = Upgrade()
    settings = config.load(root / "params.yaml")
    if version(root) == VERSION:
        return upgrade
    _use_packaged_rules(root, upgrade)
    _update_stages(root, upgrade)
    upgrade.files["params.yaml"] = params.completed(read_text(root / "params.yaml"), _trained_as(settings, upgrade))
    for name, text in upgrade.files.items():
        if text is not None:
            replace(root / name, text)
    for name, text in upgrade.files.items():
        if text is None:
            (root / name).unlink()
    _untrack_judgements(root)
    _drop_other_projects(Workspace(root), upgrade)
    upgrade.files[VERSION_FILE] = f"{VERSION}\n"
    replace(root / VERSION_FILE, f"{VERSION}\n")
    return upgrade
