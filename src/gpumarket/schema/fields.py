"""The annotations with which a shape describes its fields. They import pydantic only when it reads them."""

import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, get_type_hints

from typing_extensions import TypedDict

from gpumarket.records.fields import MAX_INTEGER
from gpumarket.records.money import usd_of

Json = dict[str, Any]


class Body(TypedDict):
    """What a route takes. Null counts as absent, where a field's type has it."""


Body.__pydantic_config__ = {"extra": "forbid", "strict": True}  # type: ignore[attr-defined]


class Field:
    """What a field means, pydantic's bounds on it, and how the command line shows it.

    Its option is named after it, less any unit, unless it has a `flag`. With no `metavar` it is a switch.
    """

    def __init__(
        self, about: str = "", metavar: str = "", flag: str = "", wanted: str = "", **bounds: Any
    ) -> None:
        self.about, self.metavar, self.flag = about, metavar, flag
        self.wanted = wanted  # In words, for an error, where its bounds say it badly.
        self._bounds = bounds

    @property
    def range(self) -> tuple[int, int]:
        """Of a whole number."""
        return self._bounds["ge"], self._bounds["le"]

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        import pydantic

        return handler(Annotated[source, pydantic.Field(**self._bounds)])

    def __get_pydantic_json_schema__(self, core: Any, handler: Any) -> Json:
        return {**handler(core), **({"description": self.about} if self.about else {})}


class Checked:
    """A type that JSON Schema can describe, but that needs a function of ours to check it."""

    def __init__(self, check: Callable[[Any], object], **schema: Any) -> None:
        self._check, self._schema = check, schema

    def __get_pydantic_core_schema__(self, _source: Any, _handler: Any) -> Any:
        from pydantic_core import core_schema

        def check(value: object) -> object:
            if self._check(value) is False:
                raise ValueError
            return value

        return core_schema.no_info_after_validator_function(check, core_schema.any_schema())

    def __get_pydantic_json_schema__(self, _core: Any, _handler: Any) -> Json:
        return dict(self._schema)


def whole(about: str, least: int = 1, most: int = MAX_INTEGER, metavar: str = "N", flag: str = "") -> Field:
    return Field(about, metavar, flag, ge=least, le=most)


def text(longest: int, pattern: str = "", least: int = 1) -> Checked:
    """Unlike pydantic's `str`, it accepts a file name that is not valid UTF-8."""
    return Checked(
        lambda value: (
            isinstance(value, str) and least <= len(value) <= longest and bool(re.match(pattern, value))
        ),
        type="string",
        maxLength=longest,
        **({"minLength": least} if least else {}),
        **({"pattern": pattern} if pattern else {}),
    )


def amount(word: str = "") -> Checked:
    """USD, as a string or a number. Or else this word."""
    number = {"type": "number", "minimum": 0, "exclusiveMaximum": 10**9}
    spelt = "".join(f"[{letter.upper()}{letter}]" for letter in word)
    pattern = rf"^\s*(\$?\s*([0-9]{{1,9}}(\.[0-9]{{0,40}})?|\.[0-9]{{1,40}}){word and '|'}{spelt})\s*$"
    return Checked(
        lambda value: (word and str(value).strip().lower() == word) or usd_of(value),
        anyOf=[{"type": "string", "pattern": pattern}, number],
    )


def fields_of(shape: Any) -> dict[str, tuple[Any, Field]]:
    """Each field's type, and its description."""
    found = {}
    for name, hint in get_type_hints(shape, include_extras=True).items():
        while not hasattr(hint, "__metadata__"):  # Required or NotRequired.
            (hint,) = hint.__args__
        found[name] = hint.__origin__, hint.__metadata__[-1]
    return found


def keyword_of(name: str) -> str:
    """A field's name less its unit, for options and keywords whose values carry one: `vram`, for `vram_mb`."""
    return re.sub("_(mb|gb|ms|bps)$", "", name)


Text = Annotated[str, text(256)]
Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Amount = Annotated[str | int | Decimal, amount()]
Share = Annotated[
    float | Decimal,
    Checked(
        lambda value: type(value) in (int, float, Decimal) and 0 <= value <= 1,
        type="number",
        minimum=0,
        maximum=1,
    ),
]
# In answers.
Usd = Annotated[str, Field(pattern=r"^[0-9]+\.[0-9]{6}$")]
Instant = Annotated[str, Checked(bool, type="string", format="date-time")]
