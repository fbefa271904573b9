"""Reading files, and writes that a kill cannot leave half done."""

import errno
import hashlib
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from gen2balance.errors import UserError

FRAME = re.compile(r"(.*?)(\d+)\.(?:jpe?g|png|bmp|webp)", re.IGNORECASE)


def file_hash(path: Path | str, algorithm: str = "sha256") -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def names_in(folder: Path, prefix: str = "") -> list[str]:
    """The finished files and folders, or those with a prefix, in a folder that may not exist yet."""
    try:
        return sorted([name for name in os.listdir(folder) if name.startswith(prefix) and name[0] != "."])
    except (FileNotFoundError, NotADirectoryError):
        return []


@contextmanager
def temporary_path(path: Path) -> Iterator[Path]:
    """A hidden temporary name next to `path`, removed afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def replace(path: Path, data: bytes | str) -> None:
    with temporary_path(path) as temporary:
        temporary.write_bytes(data.encode() if isinstance(data, str) else data)
        temporary.replace(path)


def update(path: Path, text: str) -> None:
    """Writes a text file, unless it says this already."""
    if not path.exists() or path.read_bytes() != text.encode():
        replace(path, text)


def link(source: Path | str, target: Path | str) -> None:
    """Gives a file a second name, by a copy where the file system cannot link. An existing target is kept."""
    try:
        os.link(source, target)
    except FileExistsError:
        pass
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EPERM, errno.ENOTSUP, errno.EMLINK):
            raise
        if not os.path.exists(target):
            with temporary_path(Path(target)) as temporary:
                shutil.copy2(source, temporary)
                temporary.replace(target)


def remove_older(folder: Path, days: float) -> None:
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > days * 86_400:
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore it, or remove it.") from None


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """A file that a user typed or saved."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as UTF-8 ("CSV UTF-8" in a spreadsheet).') from None


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), str(path))


def parse_yaml(text: str, origin: str) -> Any:
    """YAML 1.2, as DVC reads it: `5e-4` is a number, `no` is text and a repeated key is an error."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        raise UserError(f"{origin} is not valid YAML: {error}") from None


def check_format(found: object, known: int, path: Path) -> None:
    if not isinstance(found, int) or not 1 <= found <= known:
        raise UserError(f"{path} has format {found}, and this release reads up to format {known}. Upgrade gen2balance.")


def size_of(path: Path) -> int:
    """The bytes in a file, or in a folder's files."""
    return sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())


def frame_files(folder: Path | str) -> list[str]:
    """The names of a clip's frames, in order: a folder's one numbered series of pictures, less any optical flow."""
    pictures = (FRAME.fullmatch(name) for name in names_in(Path(folder)))
    frames = [match for match in pictures if match and not match[1].startswith(("flow", "x_", "y_"))]
    if len({match[1] for match in frames}) > 1:
        return []
    return [match[0] for match in sorted(frames, key=lambda match: int(match[2]))]


def native_path(text: str) -> str:
    """A path as this locale's Python spells it. Names on disk are taken to be UTF-8 in every locale."""
    return os.fsdecode(text.encode(errors="surrogateescape"))


def path_text(path: str) -> str:
    """The inverse of `native_path`."""
    return os.fsencode(path).decode(errors="surrogateescape")
