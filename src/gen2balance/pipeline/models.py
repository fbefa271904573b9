"""Opens a trained model, for Python and for the commands."""

from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from gen2balance import hub
from gen2balance.config import FrozenModel
from gen2balance.errors import UserError, note
from gen2balance.evaluation.accuracy import GROUPS
from gen2balance.evaluation.classifier import Classifier
from gen2balance.evaluation.frozen import FrozenClassifier
from gen2balance.evaluation.model import DESCRIPTION, FORMAT, Model
from gen2balance.files import check_format, read_json
from gen2balance.jobs.row import result_of
from gen2balance.names import identity
from gen2balance.pipeline.executors import experiments_of
from gen2balance.planning.targets import table_file
from gen2balance.scoring.named import NamedEncoder
from gen2balance.training import checkpoint
from gen2balance.workspace import upgrade
from gen2balance.workspace.adoption import Adoption
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.judgements import Judgements
from gen2balance.workspace.tracked import TRACKED


def _find_backbone(workspace: Workspace, recorded: str, key: str) -> str:
    """A backbone's folder may have been moved or overwritten, so it is known by its content wherever a row names it."""
    if not hub.is_local(recorded):
        return recorded
    settings = workspace.settings
    overrides = [{"backbone": keys} for keys in settings.studies.backbones.values()]
    overrides += [row.set for rows in settings.rows.values() for row in rows.values()]
    of_rows = (workspace.with_settings(changes).settings.backbone.model for changes in overrides)
    for model in chain([recorded, settings.backbone.model], of_rows):
        if hub.is_local(model) and Path(model).exists() and workspace.model_key(model) == key:
            return model
    raise UserError(f"This model was trained on the backbone that was in {recorded}. Set backbone.model to a copy.")


def _find_encoder(workspace: Workspace, recorded: dict[str, Any]) -> NamedEncoder:
    """One on the hub is taken at the commit that was used. A folder or a class is known by its content."""
    settings = FrozenModel.model_validate(recorded["settings"])
    if recorded["revision"]:
        folder = hub.obtain(settings.model, workspace.store, recorded["revision"])
        return NamedEncoder(settings.model_copy(update={"model": str(folder)}))
    for model in (settings, *workspace.settings.encoders):
        with suppress(UserError):
            if workspace.encoder_identity(model) == recorded["identity"]:
                return NamedEncoder(settings.model_copy(update={"model": model.model}), workspace.own_encoder(model))
    raise UserError(f"The encoder {settings.model} has changed since this model was fitted. Build its row again.")


def _staleness(workspace: Workspace, folder: Path, model_key: str) -> str:
    """Nothing is claimed where the row cannot be planned, as in a workspace that has not been upgraded."""
    table, row = folder.resolve().parts[-2:]
    with suppress(UserError):
        upgrade.require_current(workspace)
        Judgements(workspace).save()
        experiment = experiments_of(workspace).experiment(table, row)
        run = next((run for run in experiment.runs if run.fold is None), experiment.runs[0])
        if run.model_keys[-1] != model_key:
            return (
                f"The model of {folder} is stale: the clips, the settings or the code have changed since it was built. "
                f"`snakemake {table_file(table)}` brings it up to date."
            )
    return ""


def _exported(folder: Path) -> Model:
    about = read_json(folder / DESCRIPTION)
    check_format(about.get("format"), FORMAT, folder / DESCRIPTION)
    return FrozenClassifier.exported(folder, about) if "encoders" in about else Classifier(folder, about)


def _short(model: str) -> str:
    return Path(model).name if hub.is_local(model) else model


def _of_checkpoint(workspace: Workspace, file: Path, about: dict[str, Any]) -> Model:
    record = checkpoint.read_record(file)
    if "encoders" in record:
        names = [_short(FrozenModel.model_validate(own["settings"]).model) for own in record["encoders"]]
        encoders = [_find_encoder(workspace, own) for own in record["encoders"]]
        return FrozenClassifier(encoders, file, about | {"encoders": names, "clips": record["clips"]})
    backbone = _find_backbone(workspace, record["backbone"], record["backbone_key"])
    about |= {"base": _short(backbone), "mode": record["settings"]["train"]["mode"]}
    return Classifier(hub.obtain(backbone, workspace.store, record["revision"]), about, file)


def load(model: str | Path) -> Model:
    """A row's model for its first seed, from a folder such as results/best/real, or an exported model.

    If the row is out of date, this says so on standard error, and in the model's `stale`.
    """
    folder = Path(model).expanduser()
    if (folder / DESCRIPTION).is_file():
        return _exported(folder)
    if not (folder / "metrics.json").is_file():
        raise UserError(f"{folder} is neither a built row, such as results/best/real, nor an exported model.")
    workspace = Workspace.around(folder)
    store = workspace.store
    metrics = read_json(folder / "metrics.json")
    described = result_of(folder / "metrics.json", store)
    if not (described.exists() and store.checkpoint(read_json(described)["model"]).exists()):
        with Adoption(store) as adoption:
            adoption.take(workspace.root / TRACKED["checkpoints"], "checkpoints")
    if not described.exists():
        raise UserError(f"The model of {folder} is not here. Run `dvc pull`, or build the row again.")
    test = read_json(described)
    spellings = {identity(name): name for name in workspace.saved_manifest.counts}  # A change of case retrains nothing.
    history = {
        "row": "/".join(folder.resolve().parts[-2:]),
        "accuracy": {group: metrics[group] for group in (*GROUPS, "avg")},
        "classes": [spellings.get(identity(name), name) for name in test["about"]["classes"]],
    }
    found = _of_checkpoint(workspace, store.checkpoint(test["model"]), test["about"] | history)
    found.stale = _staleness(workspace, folder, test["model"])
    if found.stale:
        note(found.stale)
    return found
