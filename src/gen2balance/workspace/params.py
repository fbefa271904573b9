"""Writes params.yaml, with each setting's meaning in a comment beside it."""

import io
import json
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.representer import RoundTripRepresenter

from gen2balance.config import Settings
from gen2balance.strict import Section

COMMENT_COLUMN = 38


class _Representer(RoundTripRepresenter):
    """Writes `null`, where ruamel would write nothing."""


_Representer.add_representer(type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null"))


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Representer = _Representer
    yaml.width = 4096
    yaml.preserve_quotes = True
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml


def _dump(document: CommentedMap) -> str:
    text = io.StringIO()
    _yaml().dump(document, text)
    return text.getvalue()


def _styled(value: Any, *, in_list: bool = False) -> Any:
    """A list of plain values takes one line, and so does each item of any other list."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return int(value)
    if isinstance(value, dict):
        mapping = CommentedMap({key: _styled(inner) for key, inner in value.items()})
        if in_list or not value:
            mapping.fa.set_flow_style()
        return mapping
    if isinstance(value, list):
        items = CommentedSeq(_styled(item, in_list=True) for item in value)
        if not any(isinstance(item, dict) for item in value):
            items.fa.set_flow_style()
        return items
    return value


def _complete(mapping: CommentedMap, section: Section) -> None:
    """Adds each key of the section that the mapping lacks, in its place."""
    for position, (name, field) in enumerate(type(section).model_fields.items()):
        value = getattr(section, name)
        is_new = name not in mapping
        is_one_line = not is_new and isinstance(value, dict) and value and mapping[name].fa.flow_style()
        if is_one_line:  # The first release wrote `methods` and `rows` as one line of JSON.
            mapping[name] = _styled(json.loads(json.dumps(mapping[name])))
        if is_new:
            plain = section.model_dump(include={name}, exclude_defaults=name == "methods").get(name, {})
            mapping.insert(position, name, CommentedMap() if isinstance(value, Section) else _styled(plain))
        if (is_new or is_one_line) and field.description:
            mapping.yaml_add_eol_comment(field.description, name, COMMENT_COLUMN)
        if is_new and (isinstance(value, Section) or name == "methods"):
            mapping.yaml_set_comment_before_after_key(name, before="\n")
        if isinstance(value, Section) and isinstance(mapping[name], CommentedMap):
            _complete(mapping[name], value)


def render(settings: Settings) -> str:
    """Every setting is written out, since `dvc exp run -S` changes only keys that are there."""
    document = CommentedMap()
    _complete(document, settings)
    return _dump(document)


def completed(text: str, settings: Settings) -> str:
    """A user's params.yaml, which gave these settings, with the keys that it lacks. Its comments and order stay."""
    document = _yaml().load(text) or CommentedMap()
    _complete(document, settings)
    return _dump(document)
