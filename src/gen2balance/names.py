"""Names for things: hashes, seeds, the spellings of a class, and the address of a segment."""

import hashlib
import json
import re
import unicodedata
from typing import NamedTuple


def digest(value: object, length: int = 16) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def seed_of(*names: object) -> int:
    """A 60-bit seed that depends on the names alone."""
    return int(digest(names, 15), 16)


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


def phrase(name: str) -> str:
    """A class name as words: `HandstandWalking` and `handstand_walking` give `handstand walking`."""
    return identity(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def clip_uid(folder: str, clip: str) -> str:
    """Sixteen hex digits for a clip of COLLECTION/CLASS. A pool clip's id is its content's hash already."""
    if len(clip) == 16 and "-" not in clip:
        return clip
    return hashlib.sha256(f"{folder}/{clip}".encode()).hexdigest()[:16]


class Span(NamedTuple):
    """A part of a recording, in seconds from its first frame."""

    start: float
    end: float


def address(path: str, span: Span | None) -> str:
    """A clip's path. A segment's ends in a W3C media fragment, as in `talk.mp4#t=40.000,50.000`."""
    return f"{path}#t={span.start:.3f},{span.end:.3f}" if span else path


def parse_address(clip: str) -> tuple[str, Span | None]:
    match = re.fullmatch(r"(.*)#t=(\d+(?:\.\d+)?),(\d+(?:\.\d+)?)", clip, re.DOTALL)
    return (match[1], Span(float(match[2]), float(match[3]))) if match else (clip, None)
