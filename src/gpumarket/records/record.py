"""OpenSwarm records: signed JSON objects, whose id is the hash of their canonical bytes."""

import base64
import binascii
import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import orjson

from gpumarket.records.canonical import MAX_DEPTH, Value, canonical_bytes, checked, holds_proto_key
from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.fields import Fields
from gpumarket.records.keys import Identity, is_signed, read_key, short_id
from gpumarket.records.units import format_instant, read_instant

MAX_SIGNATURES = 16

_OWN_VERSION = "0.1"
_VERSION = re.compile(r"0\.[0-9]+(\.[0-9]+)?")
_TYPE = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)+")
_ID = re.compile(r"sha256:[0-9a-f]{64}")


@dataclass(frozen=True, slots=True)
class Record:
    """A well-formed record. Whether its signatures are good is a question for `signers`."""

    id: str
    type: str
    created_ms: int
    body: Mapping[str, Value] = field(repr=False)
    sigs: tuple[Mapping[str, Value], ...] = field(repr=False)
    signed_bytes: bytes = field(repr=False)

    @classmethod
    def read(cls, value: object, of_type: str | None = None, max_depth: int = MAX_DEPTH) -> Self:
        body = checked(value, max_depth)
        if not isinstance(body, dict):
            raise BadInput(f"it is {quoted(value)}, but a record is an object.")
        fields = Fields(body)
        if body.get("openswarm") != _OWN_VERSION and not _VERSION.fullmatch(fields.text("openswarm")):
            fields.refuse("openswarm", 'a version "0.x"')
        kind = fields.text("type")
        if not (kind == of_type if of_type else _TYPE.fullmatch(kind)):
            fields.refuse("type", of_type or 'a name like "protocol.noun"')
        created_ms = fields.parsed("createdAt", read_instant)
        sigs = body.pop("sigs", None)
        if not isinstance(sigs, list) or len(sigs) > MAX_SIGNATURES:
            raise BadInput(f"sigs must be a list of at most {MAX_SIGNATURES} signatures.")
        entries = (*[entry for entry in sigs if isinstance(entry, dict)],)
        if len(entries) != len(sigs):
            raise BadInput("each entry of sigs must be an object.")
        canonical = canonical_bytes(body)
        return cls(id_of(canonical), kind, created_ms, body, entries, signed_bytes_of(kind, canonical))

    @classmethod
    def received(cls, value: object, of_type: str | None, max_bytes: int, max_depth: int = MAX_DEPTH) -> Self:
        """One from a peer or a hub. Its size is checked first, since reading it takes far longer."""
        try:
            size = len(orjson.dumps(value, default=str))
        except orjson.JSONEncodeError:
            raise BadInput("it is nested too deep, or holds a value that JSON cannot carry.") from None
        if size > max_bytes:
            raise BadInput(f"it has more than {max_bytes} bytes.")
        return cls.read(value, of_type, max_depth)

    @classmethod
    def from_text(cls, text: str) -> Self:
        """The inverse of `to_text`, for what this program stored itself."""
        return cls.read(json.loads(text))

    @classmethod
    def write(cls, kind: str, now_ms: int, fields: Mapping[str, object], signer: Identity) -> Self:
        head = {"openswarm": _OWN_VERSION, "type": kind, "createdAt": format_instant(now_ms)}
        return cls.read({**head, **fields, "sigs": []}).signed_by(signer)

    def signed_by(self, signer: Identity) -> Self:
        if holds_proto_key(self.signed_bytes):
            raise BadInput("it holds the key __proto__, which JavaScript cannot read.")
        return replace(self, sigs=(*self.sigs, signature_entry(signer.key, signer.sign(self.signed_bytes))))

    def signature_of(self, key: str) -> bytes | None:
        """The first that claims to be this key's, unchecked."""
        for entry in self.sigs:
            if entry.get("key") == key and entry.get("alg") == "ed25519":
                text = entry.get("sig")
                try:
                    return _read_base64(text) if isinstance(text, str) else None
                except BadInput:
                    break
        return None

    def signers(self) -> list[str]:
        """The keys that signed. One bad Ed25519 signature spoils the record. Other algorithms are ignored."""
        keys: list[str] = []
        for entry in self.sigs:
            if entry.get("alg") != "ed25519":
                continue
            fields = Fields(entry, "sigs")
            key = fields.parsed("key", read_key)
            if not is_signed(key, self.signed_bytes, fields.parsed("sig", _read_base64)):
                raise BadInput(f"the signature of {key} does not match the record.", "forged")
            if key not in keys:
                keys.append(key)
        if not keys:
            raise BadInput("it has no ed25519 signature.", "forged")
        return keys

    def require_signers(self, *keys: str) -> None:
        signers = self.signers()
        for key in keys:
            if key not in signers:
                raise BadInput(f"it lacks the signature of {short_id(key)}.", "forged")

    @property
    def fields(self) -> Fields:
        return Fields(self.body)

    def to_json(self) -> dict[str, Value]:
        return {**self.body, "sigs": [dict(entry) for entry in self.sigs]}

    def to_text(self) -> str:
        return json.dumps(self.to_json(), separators=(",", ":"))


def id_of(canonical: bytes) -> str:
    return f"sha256:{hashlib.sha256(canonical).hexdigest()}"


def signed_bytes_of(kind: str, canonical: bytes) -> bytes:
    return b"openswarm:sig:v1:%b\n%b" % (kind.encode(), canonical)


def signature_entry(key: str, signature: bytes) -> dict[str, Value]:
    return {"alg": "ed25519", "key": key, "sig": base64.b64encode(signature).decode()}


def read_id(text: str) -> str:
    if not _ID.fullmatch(text):
        raise BadInput(f'{quoted(text)} is not an id: "sha256:" and 64 lower-case hex digits.')
    return text


def _read_base64(text: str) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        raise BadInput(f"{quoted(text)} is not base64.") from None
