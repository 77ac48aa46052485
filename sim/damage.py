"""Seeded damage to a good message: a field is changed or gone, or some bytes are."""

import copy
from collections.abc import Iterator
from random import Random
from typing import Any

import msgpack

ODD: list[object] = [
    None, True, 0, -1, 2**53, 2**64 - 1, -(2**63), 0.5, float("nan"), float("inf"), "", "x" * 300,
    "\x00\x1b[2J", "\U0001f4a3", b"", b"\xff" * 40, [], [None] * 300, {}, {"": {}}, {b"k": 1},
    "sha256:" + "0" * 64, "ed25519:" + "f" * 64,
    "9999-12-31T23:59:59.999Z", "0000-00-00T00:00:00.000Z", "-0.000001", "1e999", msgpack.ExtType(5, b"x"),
    msgpack.Timestamp(2**40), "/ip4/0.0.0.0/tcp/0/p2p/x", "{", '{"id": 1e999999}', "[" * 3000,
]  # fmt: skip


class Damage:
    def __init__(self, random: Random) -> None:
        self._random = random

    def packed(self, good: Any, *, near: bool = False) -> bytes:
        if self._random.random() < 0.25:
            return self.garbled(msgpack.packb(good))
        return bytes(msgpack.packb(self.changed(good, near=near)))

    def changed(self, good: Any, *, near: bool = False) -> Any:
        """With `near`, a value may be only a little wrong, and so an address or an image may become another."""
        whole = [copy.deepcopy(good)]
        holder, key = self._random.choice([*_places(whole)])
        if holder is not whole and self._random.random() < 0.2:
            del holder[key]
        elif near and self._random.random() < 0.6:
            holder[key] = self._random.choice(_neighbours(holder[key]))
        else:
            holder[key] = self._random.choice(ODD)
        return whole[0]

    def garbled(self, data: bytes) -> bytes:
        random, at = self._random, self._random.randrange(len(data) or 1)
        return random.choice(
            [
                data[:at],
                data[:at] + random.randbytes(random.randint(1, 4)) + data[at + 1 :],
                data[:at] + random.randbytes(1) + data[at + 1 :],
                random.randbytes(random.randrange(200)),
                data[:at] + b"\x91" * 2000,
                data[:at] + b"\xdd\xff\xff\xff\xff",
            ]
        )


def _neighbours(value: Any) -> list[Any]:
    """Other values of its type, which get past a check of shape."""
    match value:
        case bool():
            return [not value]
        case int():
            return [
                0,
                value - 1,
                value // 2,
                *(min(each, 2**63) for each in (value + 1, 1000 * value)),
                2**53 - 1,
            ]
        case str():
            return [value[:-1], value * 2, f"../{value}", f"{value}\0", f"{value}\n"]
        case bytes():
            return [value[:-1], value * 2, b"../" + value, value + b"\0", value + b"\xff", b"x" * 256]
        case list():
            return [value[1:], value[:-1], value * 2, value[::-1]]
    return ODD


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
