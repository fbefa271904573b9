"""Names, hashes and writes that a kill cannot leave half done."""

import errno
import hashlib
import json
import os
import re
import shutil
import time
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from gen2balance.errors import UserError


def digest(value: object, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def seed_of(*names: object) -> int:
    """A 60-bit seed that depends on the names alone."""
    return int(digest(names, 15), 16)


def file_hash(path: Path | str, algorithm: str = "sha256") -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def identity(name: str) -> str:
    """What two spellings of one class share: case, spacing and underscores do not count."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().replace("_", " ").split())


def slug(name: str) -> str:
    """A name that is safe in a path or a command. It ends in a hash wherever characters were lost."""
    plain = identity(name)
    safe = "-".join(re.findall(r"[a-z0-9]+", plain))[:48].strip("-")
    return safe if safe and safe.replace("-", " ") == plain else f"{safe or 'x'}_{digest(plain, 8)}"


def tag(name: str) -> str:
    """The slug of a data set, label or model, in whose names a hyphen is as good as a space."""
    return slug(name.replace("-", " "))


def names_in(folder: Path) -> list[str]:
    """The finished files and folders in a folder that may not exist yet."""
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except FileNotFoundError:
        return []


@contextmanager
def beside(path: Path) -> Iterator[Path]:
    """A hidden temporary name next to `path`, removed afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


def replace(path: Path, data: bytes | str) -> None:
    with beside(path) as temporary:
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
            with beside(Path(target)) as temporary:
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
    if found != known:
        raise UserError(f"{path} has format {found}, and this release reads format {known}. Upgrade gen2balance.")
