"""The base of every group of settings: it refuses an unknown key, and takes values as people type them."""

import difflib
import typing
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator


def doc(default: Any, meaning: str) -> Any:
    return Field(default, description=meaning)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if values is None:
            return {}
        if isinstance(values, dict) and (unknown := [str(key) for key in values if key not in cls.model_fields]):
            raise ValueError("; ".join(f"unknown key `{key}`: {cls._suggest(key)}" for key in unknown))
        return values

    @classmethod
    def _suggest(cls, key: str) -> str:
        known: dict[str, str] = {}
        for name, field in cls.model_fields.items():
            if isinstance(field.default, Section):
                known |= {inner: f"{name}.{inner}" for inner in type(field.default).model_fields}
        known |= {name.lower(): name for name in cls.model_fields}
        close = difflib.get_close_matches(key.lower(), known, n=1)
        return f"did you mean `{known[close[0]]}`?" if close else f"the keys are {', '.join(cls.model_fields)}"

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[info.field_name or ""].annotation
        if isinstance(value, bool) and kind is not bool:
            raise ValueError("true and false are not allowed here")
        if isinstance(value, str) and typing.get_origin(kind) is Literal:
            return value.strip().lower()
        if isinstance(value, str | int) and typing.get_origin(kind) is list:
            return [part.strip() for part in str(value).split(",")]
        return value
