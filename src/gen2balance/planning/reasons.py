"""Why a row that was built is about to be trained again."""

from collections.abc import Iterable, Iterator
from typing import Any

from gen2balance.config import FORMAT_1_CACHE
from gen2balance.errors import UserError, some
from gen2balance.files import read_json
from gen2balance.jobs.row import WriteRow, result_of
from gen2balance.jobs.train import Train
from gen2balance.planning import code
from gen2balance.planning.keys import IN_STAGE, NO_EFFECT
from gen2balance.planning.runs import Experiment
from gen2balance.store import Store

NAMED = 3
_SHOWN_ELSEWHERE = IN_STAGE | NO_EFFECT | {"model"}


def _built_stages(row: WriteRow, store: Store) -> list[dict[str, Any]]:
    """The records of the stages that the row's metrics on disk came from."""
    if not row.files[0].exists():
        return []
    from gen2balance.training import checkpoint

    try:
        return checkpoint.lineage(store, read_json(result_of(row.files[0], store))["model"])
    except (UserError, OSError, KeyError):
        return [{}]


def _changed(prefix: str, old: dict[str, Any], new: dict[str, Any], skipped: Iterable[str] = ()) -> Iterator[str]:
    for name in [name for name in new if name in old and name not in skipped]:
        if old[name] != new[name] and old[name] != "auto":
            yield f"{prefix}{name} went from {old[name]} to {new[name]}"


def _differences(old: dict[str, Any], stage: Train) -> list[str]:
    if not old:
        return ["its checkpoint is not in the store (`dvc pull` brings one that was pushed)"]
    new = stage.record()
    found = list(_changed("its stage's ", {"options": {}} | old["stage"], new["stage"]))
    for section, values in new["settings"].items():
        before = (FORMAT_1_CACHE if section == "cache" else {}) | old["settings"].get(section, {})
        found += _changed(f"{section}.", before, values, _SHOWN_ELSEWHERE)
    if old["seed"] != new["seed"]:
        found.append(f"its first seed went from {old['seed']} to {new['seed']}")
    if old["backbone_key"] != new["backbone_key"]:
        found.append("the backbone's weights changed")
    edited = [name for name in code.differences(old.get("code", {}), new["code"]) if not name.startswith("setting.")]
    if edited:
        found.append(f"the code of {some(edited, NAMED)} changed")
    generated = sum(min(clips.needed, len(clips.ids)) for clips in stage.clips.generated)
    if (old["classes"], old["counts"]) != (new["classes"], new["counts"]):
        found.append("the real training clips changed")
    elif old.get("clips_key", new["clips_key"]) != new["clips_key"]:
        found.append(f"its clips changed ({old['clips']['generated']:,} generated ones then, up to {generated:,} now)")
    return found or ["its clips, or their scores or verdicts, changed"]


def retraining(rows: Iterable[tuple[Experiment, WriteRow]], pending: set[str], store: Store) -> list[str]:
    """One line for each reason, which names its rows. `pending` holds the keys of the stages that will be trained."""
    by_reason: dict[str, list[str]] = {}
    for experiment, row in rows:
        stage = next((stage for stage in experiment.runs[0].stages if stage.key in pending), None)
        built = _built_stages(row, store) if stage else []
        if stage and built:
            has_stage = stage.depth < len(built) or not built[0]
            found = (
                _differences(built[min(stage.depth, len(built) - 1)], stage) if has_stage else ["it has a new stage"]
            )
            by_reason.setdefault("; ".join(found), []).append(f"{experiment.table}/{experiment.row.name}")
    return [f"{', '.join(names)}: {reason}." for reason, names in by_reason.items()]
