"""Typed reading of a decoded object, with complaints that name the field."""

from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import NoReturn, TypeVar

from gpumarket.records.errors import BadInput, quoted, suggestion

T = TypeVar("T")

MAX_INTEGER = 2**53 - 1


class Fields:
    """An object from outside. Null counts as absent, and each getter insists that its field is there."""

    __slots__ = ("path", "raw")

    def __init__(self, value: object, path: str = "") -> None:
        if not isinstance(value, dict):
            raise BadInput(f"{path or 'it'} is {quoted(value)}, but must be an object.")
        self.raw: Mapping[str, object] = value
        self.path = path

    def __contains__(self, key: str) -> bool:
        return self.raw.get(key) is not None

    def name(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key

    def refuse(self, key: str, wanted: str) -> NoReturn:
        if key not in self:
            raise BadInput(f"{self.name(key)} is missing. It must be {wanted}.")
        raise BadInput(f"{self.name(key)} is {quoted(self.raw[key])}, but must be {wanted}.")

    def only(self, known: Collection[str]) -> None:
        """Refuse unknown fields, where a mistyped limit must not turn into no limit."""
        for key in self.raw:
            if key not in known:
                raise BadInput(f"{quoted(self.name(key))} is not a known field.{suggestion(key, known)}")

    def maybe(self, key: str, get: Callable[[str], T]) -> T | None:
        return None if self.raw.get(key) is None else get(key)

    def text(self, key: str, longest: int = 256) -> str:
        value = self.raw.get(key)
        if not isinstance(value, str) or not 0 < len(value) <= longest:
            self.refuse(key, f"text of 1 to {longest} characters")
        return value

    def parsed(self, key: str, parse: Callable[[str], T]) -> T:
        text = self.text(key)
        try:
            return parse(text)
        except BadInput as error:
            raise BadInput(f"{self.name(key)}: {error}") from None

    def choice(self, key: str, choices: Collection[str]) -> str:
        value = self.raw.get(key)
        if not isinstance(value, str) or value not in choices:
            self.refuse(key, "one of " + ", ".join(choices))
        return value

    def integer(self, key: str, least: int = 0, most: int = MAX_INTEGER) -> int:
        value = self.raw.get(key)
        if type(value) is not int or not least <= value <= most:
            span = f"of at least {least}" if most == MAX_INTEGER else f"from {least} to {most}"
            self.refuse(key, f"a whole number {span}")
        return value

    def number(self, key: str, most: int) -> Fraction:
        return Fraction(self.exact(key, most))

    def exact(self, key: str, most: int) -> int | Decimal:
        value = self.raw.get(key)
        if isinstance(value, bool) or not isinstance(value, (int, Decimal)) or not 0 <= value <= most:
            self.refuse(key, f"a number from 0 to {most}")
        return value

    def flag(self, key: str) -> bool:
        value = self.raw.get(key)
        if value is not None and not isinstance(value, bool):
            self.refuse(key, "true or false")
        return bool(value)

    def items(self, key: str, most: int) -> list[object]:
        """A list. An absent one is empty."""
        value = self.raw.get(key)
        if value is None:
            return []
        if not isinstance(value, list) or len(value) > most:
            self.refuse(key, f"a list of at most {most} items")
        return value

    def texts(self, key: str, most: int, longest: int = 256) -> tuple[str, ...]:
        if not (found := self.items(key, most)):
            return ()
        texts = [item for item in found if isinstance(item, str) and 0 < len(item) <= longest]
        if len(texts) != len(found):
            self.refuse(key, f"a list of texts of 1 to {longest} characters")
        return tuple(texts)

    def block(self, key: str) -> "Fields":
        """An inner object. An absent one is empty."""
        value = self.raw.get(key)
        return Fields({} if value is None else value, f"{self.path}.{key}" if self.path else key)
