"""The invite: one string that holds all that a node needs to join a market."""

import base64
import hashlib
import re
from dataclasses import dataclass
from typing import Self

from gpumarket.market.ask import read_market
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.fields import Fields
from gpumarket.records.keys import KEY_PREFIX, key_bytes
from gpumarket.records.packing import pack, unpack

CODE_BYTES = 16
MAX_CHARACTERS = 4096

_PREFIX = "gpumarket"
_VERSION = 1
_CHECK_BYTES = 4


@dataclass(frozen=True)
class Invite:
    market: str
    peers: tuple[str, ...]
    hub: str | None = None
    hub_key: str | None = None
    operator: str | None = None  # These two are for a private market.
    code: str | None = None  # In hex.

    def to_text(self) -> str:
        """Letters and digits only, so that no chat program takes a part of it for mark-up."""
        binary = {"hubKey": self.hub_key, "operator": self.operator, "code": self.code}
        fields = {"market": self.market, "peers": list(self.peers), "hub": self.hub}
        fields |= {name: key_bytes(value) for name, value in binary.items() if value}  # type: ignore[misc]
        body = pack({name: value for name, value in fields.items() if value})
        return f"{_PREFIX}{_VERSION}x" + base64.b32encode(body + _check(body)).decode().rstrip("=").lower()

    @classmethod
    def from_text(cls, text: str) -> Self:
        """It may have been wrapped over lines or quoted, and may come with the command in front of it."""
        compact = re.sub(r"[\s\u00ad\u200b\ufeff]", "", text[: 2 * MAX_CHARACTERS]).lower()
        found = re.search(rf"{_PREFIX}([0-9]{{1,3}})x([a-z0-9]+)", compact)
        if not found or len(compact) > MAX_CHARACTERS:
            mend = " Give a node's address with --peer." if compact.startswith("/") else ""
            raise BadInput(f"{quoted(text)} is not an invite, which starts with {_PREFIX}{_VERSION}x.{mend}")
        if int(found[1]) != _VERSION:
            raise BadInput("this invite was made by a newer gpumarket. Upgrade, and try it again.")
        try:
            whole = base64.b32decode(found[2].upper() + "=" * (-len(found[2]) % 8))
        except ValueError:
            whole = b""
        body = whole[:-_CHECK_BYTES]
        if whole[-_CHECK_BYTES:] != _check(body):
            raise BadInput("this invite is cut short or mistyped. Copy the whole of it again.")
        with within("invite"):
            fields = Fields(unpack(body))
            is_private, has_hub = "operator" in fields, "hub" in fields
            return cls(
                fields.parsed("market", read_market),
                fields.texts("peers", 16),
                fields.text("hub") if has_hub else None,
                KEY_PREFIX + _hex(fields, "hubKey", 32) if has_hub else None,
                KEY_PREFIX + _hex(fields, "operator", 32) if is_private else None,
                _hex(fields, "code", CODE_BYTES) if is_private else None,
            )


def _hex(fields: Fields, name: str, size: int) -> str:
    if not isinstance(value := fields.raw.get(name), bytes) or len(value) != size:
        fields.refuse(name, f"{size} bytes")
    return value.hex()


def _check(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()[:_CHECK_BYTES]
