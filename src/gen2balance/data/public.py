"""What the file names of public data sets say."""

import re
from collections.abc import Iterable

from gen2balance.names import Span

UCF = re.compile(r"(v_([a-z]+)_g\d\d)_c\d\d", re.IGNORECASE)
KINETICS = re.compile(r"([\w-]{11})(?:_(0\d{5})_(0\d{5}))?", re.ASCII)
KINETICS_SECONDS = 10
HMDB = re.compile(r"(.+)_[fhlu]_[cn]m_np\d+_(?:fr|ba|le|ri)_(?:goo|med|bad)_\d+")
HMDB_SOURCE = "hmdb51:"
GENERATED = re.compile(r"(K100|UCF|RareAct)_generated_videos/(\d+)_(\d+)\.mp4$")


def stem(path: str) -> str:
    return re.sub(r"\.\w{2,5}$", "", path.rpartition("/")[2])


def kinetics_cut(path: str) -> Span | None:
    """The seconds in a name such as `ID_000040_000050.mp4`. A camera's date and time have the same shape."""
    match = KINETICS.fullmatch(stem(path))
    if match and match[2] and 0 < int(match[3]) - int(match[2]) <= KINETICS_SECONDS:
        return Span(int(match[2]), int(match[3]))
    return None


def public_id(path: str) -> str:
    """The UCF-101 group or the YouTube id in a clip's name."""
    name = stem(path)
    if match := UCF.fullmatch(name):
        return match[1].lower()
    is_bare_id = len(name) == 11 and "kinetics" in path.lower() and KINETICS.fullmatch(name)
    return name[:11] if is_bare_id or kinetics_cut(path) else ""


def hmdb_source(path: str, class_names: Iterable[str]) -> str:
    """The film or web video in a name such as `FILM_CLASS_f_cm_np1_le_goo_0.avi`. A film may span classes."""
    match = HMDB.fullmatch(stem(path))
    if not match:
        return ""
    film = match[1].lower()
    for name in class_names:
        ending = "_" + name.lower().replace(" ", "_")
        if film.endswith(ending):
            return HMDB_SOURCE + film.removesuffix(ending)
    return HMDB_SOURCE + film


def ucf_class(path: str) -> str:
    match = UCF.fullmatch(stem(path))
    return match[2] if match else ""
