"""How a user reads and corrects a class's profile."""

import io
import unicodedata
from pathlib import Path

from pydantic import ValidationError

from gen2balance.errors import UserError
from gen2balance.files import parse_yaml, read_text, replace
from gen2balance.names import digest
from gen2balance.prompts.writer import Profile

ADVICE = """\
# Correct anything below but `written`. A correction gives this class new prompts and clips, and destroys none:
# undo it, or delete this file, and the earlier ones are used again.
"""
CHECKSUM = "# checksum: "


def fingerprint(profile: Profile) -> str:
    """What an editor may change unasked does not count, since a new fingerprint means new clips."""
    texts = (profile.definition, *profile.must_see, "", *profile.must_not_see)
    return digest([" ".join(unicodedata.normalize("NFC", text).split()) for text in texts], 8)


def offer(written: Profile, corrected: Profile | None, path: Path) -> None:
    """Writes a profile where the user can read and correct it."""
    from ruamel.yaml import YAML

    text = io.StringIO()
    yaml = YAML()
    yaml.width = 110
    yaml.dump((corrected or written).model_dump() | {"written": f"p{fingerprint(written)}"}, text)
    body = ADVICE + text.getvalue()
    replace(path, body if corrected else f"{body}{CHECKSUM}{digest(body, 8)}\n")


def read(path: Path) -> Profile | None:
    """The corrected profile, if the file says something else than the writer did."""
    text = read_text(path)
    body, _, checksum = text.rpartition(CHECKSUM)
    if checksum.strip() == digest(body, 8):  # Parsing hundreds of unedited files would slow every command.
        return None
    saved = parse_yaml(text, str(path))
    if not isinstance(saved, dict) or "written" not in saved:
        raise UserError(f"{path} has lost its `written` line. Restore it, or delete the file to get the original back.")
    written = saved.pop("written")
    for key in ("must_see", "must_not_see"):
        saved[key] = [saved[key]] if isinstance(saved.get(key), str) else saved.get(key) or []
    try:
        profile = Profile.model_validate(saved)
    except ValidationError as error:
        fault = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None
    return None if written == f"p{fingerprint(profile)}" else profile
