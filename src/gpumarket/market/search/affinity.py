"""Affinities: rules over labels, written `KEY OP VALUE`."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any, Self

from msgspec import Struct

from gpumarket.market.offers.labels import LABEL_KEY, Labels, plain_value
from gpumarket.records.errors import BadInput, quoted

VERSION_KEYS = ("gpu.driver", "gpu.runtime")
ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}

_RULE = re.compile(r"\s*(.*?)\s*(:in:|[<>=!~]+)\s*(.*?)\s*", re.IGNORECASE | re.DOTALL)
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]{1,2})?")
_VERSION = re.compile(r"(?:([a-z]{2,}) ?)?v?([0-9]{1,9}(?:\.[0-9]{1,9})*)")
_OPERATORS = "<, <=, =, !=, >, >= or :in:"


@lru_cache(maxsize=4096)
def as_number(text: str) -> int | Decimal | None:
    if text.isascii() and text.isdigit():
        return int(text)  # It is a third the size, and quicker to compare.
    return Decimal(text) if _NUMBER.fullmatch(text) else None


@lru_cache(maxsize=4096)
def _as_version(text: str) -> tuple[str | None, tuple[int, ...]] | None:
    """The product, if one is named as in "cuda 12.4", and the parts without trailing zeros."""
    found = _VERSION.fullmatch(text)
    if not found:
        return None
    return found[1], tuple(map(int, re.sub(r"(\.0+)+$", "", found[2]).split(".")))


class Affinity(Struct, frozen=True):
    key: str
    op: str
    value: str

    @classmethod
    def of(cls, text: str) -> Self:
        """A rule that has passed `parse`, in this release or an earlier one."""
        found = _RULE.fullmatch(text)
        assert found
        key, op, value = found.groups()
        key, op = key.lower(), op.lower().replace("==", "=", 1)
        # A fragment such as "x86" is not respelt as a whole value would be.
        return cls(key, op, value.lower() if op == ":in:" and key == "arch" else plain_value(key, value))

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _RULE.fullmatch(text) if len(text) <= 400 else None
        if not found:
            raise BadInput(f"{quoted(text)} is not a rule. Write KEY OP VALUE, where OP is {_OPERATORS}.")
        key, op, value = found[1].lower(), found[2].lower().replace("==", "=", 1), found[3]
        if found[2] != "==" and found[2].lower() not in (*ORDERS, "=", "!=", ":in:"):
            raise BadInput(f"{quoted(text)}: {quoted(found[2])} is not an operator. Use {_OPERATORS}.")
        if not LABEL_KEY.fullmatch(key) or not value:
            raise BadInput(f"{quoted(text)} needs a label before {op} and a value after it.")
        rule = cls.of(text)
        if op in ORDERS and rule._comparable(rule.value) is None:
            raise BadInput(
                f"{quoted(text)}: {op} needs a number or a version, and {quoted(value)} is neither."
            )
        return rule

    def __str__(self) -> str:
        return f"{self.key}{self.op}{self.value}"

    def holds(self, labels: Labels) -> bool:
        values = labels.get(self.key)
        if not values:
            return False
        return (all if self.op == "!=" else any)(map(self.holds_for, values))

    def holds_for(self, label: str) -> bool:
        if self.op == ":in:":
            return self.value in label or (self.key == "arch" and plain_value("arch", self.value) == label)
        pair = self._comparable(label)
        if self.op in ORDERS:
            return pair is not None and ORDERS[self.op](*pair)
        equal = pair[0] == pair[1] if pair else label == self.value
        return equal == (self.op == "=")

    def _comparable(self, label: str) -> tuple[object, object] | None:
        """The label and the rule's value as two numbers or two versions, if they are."""
        if self.key not in VERSION_KEYS:
            numbers = as_number(label), as_number(self.value)
            if None not in numbers:
                return numbers
        have, want = _as_version(label), _as_version(self.value)
        if have is None or want is None:
            return None
        if self.key in VERSION_KEYS:
            agrees = None in (want[0], have[0]) or want[0] == have[0]
        else:
            agrees = want[0] is have[0] is None  # "zen2" is a name, not version 2.
        return (have[1], want[1]) if agrees else None
