"""Opens a trained model, for Python and for the commands."""

from itertools import chain
from pathlib import Path

from gen2balance import hub
from gen2balance.errors import UserError
from gen2balance.evaluation.accuracy import GROUPS
from gen2balance.evaluation.classifier import DESCRIPTION, Classifier
from gen2balance.files import read_json
from gen2balance.jobs.row import result_of
from gen2balance.names import identity
from gen2balance.training import checkpoint
from gen2balance.workspace.adoption import Adoption
from gen2balance.workspace.folder import Workspace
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


def load(model: str | Path) -> Classifier:
    """A row's model for its first seed, from a folder such as results/table5/g, or an exported model."""
    folder = Path(model).expanduser()
    if (folder / DESCRIPTION).is_file():
        return Classifier.exported(folder)
    if not (folder / "metrics.json").is_file():
        raise UserError(f"{folder} is neither a built row, such as results/table5/g, nor an exported model.")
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
    top = store.checkpoint(test["model"])
    record = checkpoint.read_record(top)
    backbone = _find_backbone(workspace, record["backbone"], record["backbone_key"])
    history: dict[str, object] = {
        "base": Path(backbone).name if hub.is_local(backbone) else backbone,
        "row": "/".join(folder.resolve().parts[-2:]),
        "mode": record["settings"]["train"]["mode"],
        "accuracy": {group: metrics[group] for group in (*GROUPS, "avg")},
    }
    spellings = {identity(name): name for name in workspace.saved_manifest.counts}  # A change of case retrains nothing.
    history["classes"] = [spellings.get(identity(name), name) for name in test["about"]["classes"]]
    return Classifier(hub.obtain(backbone, store, record["revision"]), test["about"] | history, top)
