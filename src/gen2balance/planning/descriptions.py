"""What each class is, in words."""

from gen2balance.data.descriptions import PROFILES
from gen2balance.errors import UserError
from gen2balance.prompts.log import PromptLog
from gen2balance.synthesis.recipe import prompt_set
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.judgements import stored_correction
from gen2balance.workspace.renames import folder_of


def descriptions(workspace: Workspace) -> dict[str, str]:
    """From the user's table, or from the definitions in the action profiles, as corrected."""
    settings = workspace.settings
    if settings.dataset.descriptions != PROFILES:
        return workspace.manifest.descriptions
    found = {}
    for name in workspace.manifest.counts:
        log = PromptLog(
            workspace.store, prompt_set(settings.dataset.name, settings.prompts), folder_of(workspace, name)
        )
        profile = stored_correction(log) or log.profile()
        if not profile:
            raise UserError(f"dataset.descriptions is {PROFILES}, and `{name}` has none. Run `snakemake profiles`.")
        found[name] = profile.definition
    return found
