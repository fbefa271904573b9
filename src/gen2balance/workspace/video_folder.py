"""Describes the shared clips for Hugging Face `datasets`, which then loads their folder as it is."""

import json

from gen2balance.clipdir import clip_dirs
from gen2balance.files import names_in, update
from gen2balance.workspace.folder import Workspace
from gen2balance.workspace.judgements import stored_verdicts
from gen2balance.workspace.renames import folder_of
from gen2balance.workspace.tracked import DERIVED, TRACKED


def describe(workspace: Workspace, card: str) -> None:
    """Lists only what is in the tracked folder, so a pool that is not published stays unnamed."""
    folder = workspace.root / TRACKED["synthetic"]
    present_names = {folder_of(workspace, name): name for name in workspace.saved_manifest.counts}
    lines = []
    for clip_dir in clip_dirs(workspace.store):
        clips = [name[:-4] for name in names_in(folder / str(clip_dir)) if name.endswith(".mp4")]
        records = clip_dir.records() if clips else {}
        verdicts = stored_verdicts(clip_dir) if clips else {}
        for clip in clips:
            record = records.get(clip, [{}])[-1]
            line = {
                "file_name": f"{clip_dir}/{clip}.mp4",
                "class": present_names.get(clip_dir.name.partition(".")[0]) or record.get("class", clip_dir.name),
                "prompt": record.get("prompt") or "",
                "collection": clip_dir.collection,
                "verdict": verdicts.get(clip, "none"),
            }
            lines.append(json.dumps(line) + "\n")
    for name, text in zip(DERIVED, ("".join(lines), card), strict=True):
        file = workspace.root / "data" / name
        if lines:
            update(file, text)
        else:
            file.unlink(missing_ok=True)
