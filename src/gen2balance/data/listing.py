"""Lists the clips in a folder of class folders, and accounts for everything else in it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from gen2balance.data import public
from gen2balance.data.entries import TRAIN, Entry, Listing, part_named
from gen2balance.errors import UserError, bullets, some
from gen2balance.files import FRAME, frame_files, native_path, path_text
from gen2balance.names import identity

MAX_CLIPS = 1_000_000
ENDINGS = (
    "mp4|m4v|mov|qt|f4v|avi|divx|mkv|webm|gif|mpg|mpeg|m2v|mod|tod|ts|mts|m2ts|flv|wmv|asf|ogv|ogm|3gp|3g2|mxf|y4m|dv|"
    "vob|h264|264|h265|265|hevc|dav|rm|rmvb|ivf|nut|wtv|mjpeg|mjpg"
)
VIDEO = re.compile(rf"\.({ENDINGS})$", re.IGNORECASE)
NOT_VIDEO = re.compile(
    r"(\.(txt|md|csv|tsv|json|xlsx?|xml|ya?ml|pdf|html|py|sh|dvc|log|jpe?g|png|bmp|webp|wav|mp3|np[yz]|pkl|pt|mat)"
    r"|README|LICENSE)$",
    re.IGNORECASE,
)
LITTER = re.compile(r"\._.*|\.DS_Store|\.git\w*|\.dvc\w*|__MACOSX|@eaDir|Thumbs\.db|desktop\.ini")
"""What operating systems and tools leave behind."""


@dataclass
class Contents:
    """Paths relative to a folder."""

    videos: list[str] = field(default_factory=list)
    frame_folders: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    """Files that do not end like a video, and are not frames."""
    passed_over: list[str] = field(default_factory=list)
    """Hidden files and folders, empty folders, and second links to one folder, each with the reason."""
    faults: list[str] = field(default_factory=list)


def contents(folder: Path) -> Contents:
    found = Contents()
    seen: dict[str, str] = {}

    def unlisted(error: OSError) -> None:
        found.faults.append(f"The folder {error.filename} cannot be listed: {error.strerror}.")

    for parent, folders, files in os.walk(folder, onerror=unlisted, followlinks=True):
        here = path_text(os.path.relpath(parent, folder))
        prefix = "" if here == "." else f"{here}/"
        if (first := seen.setdefault(os.path.realpath(parent), here)) != here:
            found.passed_over.append(f"{here} (the same folder as {first})")
            folders.clear()
            continue
        names = sorted(name for name in folders + files if not LITTER.fullmatch(name))
        found.passed_over += [f"{prefix}{path_text(name)} (hidden)" for name in names if name.startswith(".")]
        if prefix and not names:
            found.passed_over.append(f"{here} (empty)")
        shown = {name for name in names if not name.startswith(".")}
        folders[:] = sorted(shown.intersection(folders))
        _sort_files(found, parent, prefix, sorted(shown.intersection(files)))
        if len(found.videos) + len(found.frame_folders) > MAX_CLIPS:
            raise UserError(f"{folder} holds more than the limit of {MAX_CLIPS:,} videos.")
    return found


def _sort_files(found: Contents, parent: str, prefix: str, names: list[str]) -> None:
    videos = [prefix + path_text(name) for name in names if VIDEO.search(name)]
    others = [name for name in names if not VIDEO.search(name)]
    if prefix and others and not videos and len(frame_files(parent)) > 1:
        found.frame_folders.append(prefix.rstrip("/"))
        others = [name for name in others if not FRAME.fullmatch(name)]
    found.videos += videos
    for name in others:
        if os.path.exists(path := os.path.join(parent, name)):
            found.others.append(prefix + path_text(name))
        else:
            found.faults.append(f"{path} is a link to {os.readlink(path)}, which is not there.")


def videos_under(folder: Path) -> list[str]:
    """Relative paths of the video files below a folder."""
    found = contents(folder)
    if found.faults:
        raise UserError(bullets(f"{folder} cannot be read whole:", found.faults))
    return list(map(native_path, found.videos))


def with_source(entry: Entry) -> Entry:
    """Adds what the clip's name says of its source. A `source` column has the last word."""
    known = entry.public_id or public.public_id(entry.path)
    class_names = [entry.label, *entry.path.split("/")[-2:-1]]
    return entry._replace(public_id=known, source=entry.source or known or public.hmdb_source(entry.path, class_names))


def _has_split_folders(folder: Path, clips: list[str]) -> bool:
    """Whether the top folders are train, val and test. A single `train` among other folders is a class."""
    tops = {path.partition("/")[0] for path in clips}
    parts = {top: part for top in tops if (part := part_named(top))}
    if not parts or not (len(parts) == len(tops) or (len(parts) > 1 and TRAIN in parts.values())):
        return False
    loose = [path for path in clips if path.count("/") == 1 and path.partition("/")[0] in parts]
    if loose:
        raise UserError(
            f"{folder / loose[0]} has no class. Inside {some(sorted(parts))}, put every video in a subfolder named "
            "after its class."
        )
    return True


def _check_spellings(folder: Path, class_folders: set[str]) -> None:
    spellings: dict[str, str] = {}
    for name in sorted(class_folders):
        if any("\ud800" <= character <= "\udfff" for character in name):
            raise UserError(f"In {folder}, the name {name!a} is not UTF-8. Rename it, or convert all with `convmv`.")
        if (other := spellings.setdefault(identity(name), name)) != name:
            raise UserError(
                f"In {folder}, `{other}` and `{name}` differ only by case or spacing. Merge or rename them."
            )


def list_folder(folder: Path) -> Listing:
    """A class folder's clips are its videos. With none, they are its folders of frames, or else its other files."""
    found = contents(folder)
    if found.faults:
        raise UserError(bullets(f"{folder} cannot be read whole:", found.faults))
    if loose := [path for path in found.videos if "/" not in path]:
        raise UserError(f"{folder / loose[0]} has no class. Put every video in a subfolder named after its class.")
    is_split = _has_split_folders(folder, found.videos or found.frame_folders)
    depth = 2 if is_split else 1

    def class_folder(path: str) -> str:
        *above, _ = path.split("/", depth)
        is_inside = len(above) == depth and (not is_split or part_named(above[0]))
        return "/".join(above) if is_inside else ""

    clips: list[str] = []
    unknown_endings = [path for path in found.others if not NOT_VIDEO.search(path)]
    for kind in (found.videos, found.frame_folders, unknown_endings):
        taken = {"", *map(class_folder, clips)}
        clips += [path for path in kind if class_folder(path) not in taken]
    _check_spellings(folder, set(map(class_folder, clips)))
    entries = []
    for path in clips:
        names = path.split("/")
        part = part_named(names[0]) if is_split else None
        entries.append(with_source(Entry(path, names[depth - 1].strip(), part=part or "")))
    return Listing(entries, _notes(folder, found, clips, depth))


def _notes(folder: Path, found: Contents, clips: list[str], depth: int) -> list[str]:
    used = set(clips)
    notes = []
    if frames := [path for path in found.frame_folders if path in used]:
        notes.append(f"In {folder}, each of these folders of pictures is read as a clip: {some(frames, 3)}.")
    if inner := sorted({"/".join(path.split("/")[: depth + 1]) for path in clips if path.count("/") > depth}):
        notes.append(
            f"In {folder}, inner folders are merged into the class above them: {some(inner)}. If they are classes, "
            "move them up. If they are people or days, name them in a list's `source` column."
        )
    unused = {
        "videos outside the train, val and test folders": found.videos,
        "folders of pictures that lie beside videos, or in no class folder": found.frame_folders,
        "files that do not end like a video": found.others,
        "files and folders": found.passed_over,
    }
    for kind, paths in unused.items():
        if left := [path for path in paths if path not in used]:
            notes.append(f"In {folder}, these {kind} are not used: {some(left)}.")
    return notes
