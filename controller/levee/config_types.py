"""The kinds of value that the tables of a config file are made of."""

from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
)

from levee import durations, state_dir
from levee.addresses import prefixes
from levee.text import is_one_line


def _listed(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _word(value: object) -> object:
    return value.strip().lower().replace("_", "-") if isinstance(value, str) else value


def _prefix(value: object) -> prefixes.Prefix:
    return prefixes.parse(str(value))


def _name(value: str) -> str:
    if not value or not is_one_line(value):
        raise ValueError(f"{value!r} is not a name; use printable text on one line")
    return value


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    assert info.context is not None
    return state_dir.beside(info.context["file"], path)


def _seconds(value: object) -> float:
    return durations.parse(str(value))


def _switched(value: object) -> object:
    return {} if value is True else None if value is False else value


T = TypeVar("T")

Many = Annotated[list[T], BeforeValidator(_listed)]
Some = Annotated[list[T], Field(min_length=1), BeforeValidator(_listed)]
Word = Annotated[T, BeforeValidator(_word)]
Switched = Annotated[T | None, BeforeValidator(_switched)]
"""A table that may also be written as `true`, for its defaults, or as `false`."""
Name = Annotated[str, AfterValidator(_name)]
LocalPath = Annotated[Path, AfterValidator(_beside_config)]
Address = Annotated[prefixes.Prefix, PlainValidator(_prefix), PlainSerializer(prefixes.show)]
Seconds = Annotated[float, PlainValidator(_seconds), PlainSerializer(float)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
