"""gpumarket.toml: a project's options for `run`, kept beside its code."""

import re
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gpumarket.cli.options.common import read_file
from gpumarket.client.home import typed_path
from gpumarket.lease.jobs.mounts import split_data
from gpumarket.records.errors import BadInput, quoted, suggestion, within
from gpumarket.records.jsontext import decode_text

_MAX_BYTES = 2**18
_OPERATOR = re.compile(r"&&?|\|\|?|;|[12]?>>?|<")


class Option(NamedTuple):
    name: str  # Of the order's field.
    kind: type  # bool, int, str or list.
    takes_pairs: bool = False


def read_project(path: Path, options: Mapping[str, Option]) -> dict[str, Any]:
    """Each value as if it had been typed, by the name of its field. `options` are by flag, without the dashes."""
    found: dict[str, Any] = {}
    for key, value in _load(path).items():
        flag = key.lstrip("-").replace("_", "-")
        if flag not in options:
            raise BadInput(f"{quoted(key)} is not an option of run.{suggestion(flag, options)}")
        if (option := options[flag]).name in found:
            raise BadInput(f"{flag} is given twice.")
        with within(key):
            found[option.name] = _command(value) if flag == "command" else _typed(option, value)
            if option.name in ("inputs", "outputs"):
                found[option.name] = _beside(path, found[option.name])
            elif option.name == "data":
                found["data"] = [
                    f"{_beside(path, each)}:{place}" for each, place in map(split_data, found["data"])
                ]
    return found


def _load(path: Path) -> dict[str, Any]:
    data = read_file(path, _MAX_BYTES)
    try:
        return tomllib.loads(decode_text(data), parse_float=str)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BadInput(f'it is not TOML: {error}. Write each line like image = "python:3.12".') from None


def _typed(option: Option, value: object) -> object:
    if option.kind is bool or option.kind is int:
        if type(value) is not option.kind:
            raise BadInput(
                f"it must be {'true or false' if option.kind is bool else 'a whole number'}, with no quotes."
            )
        return value
    if option.kind is str:
        return _text(value)
    if isinstance(value, dict) and option.takes_pairs:
        return [f"{name}={_text(each)}" for name, each in value.items()]
    items = value if isinstance(value, list) else [value]
    return items if option.name == "ports" else [*map(_text, items)]


def _text(value: object) -> str:
    if type(value) not in (str, int):
        raise BadInput(f"it has {quoted(value)}, where text in quotes belongs.")
    return str(value)


def _command(value: object) -> list[str]:
    if isinstance(value, list):
        return [*map(_text, value)]
    try:
        words = shlex.split(_text(value))
    except ValueError as error:
        raise BadInput(f"{str(error).lower().rstrip('.')}.") from None
    if any(map(_OPERATOR.fullmatch, words)):
        raise BadInput('no shell reads it. For && or a pipe, write ["sh", "-c", "..."].')
    return words


def _beside(path: Path, text: str) -> str:
    if not text:
        raise BadInput('it is empty. For the folder of this file, write ".".')
    return str(path.parent / typed_path(text))
