"""What a checker reports, and the arithmetic that checkers share. It is written from protocol/ alone."""

import base64
import hashlib
from collections.abc import Iterable
from typing import NamedTuple, Self

import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from sim.evidence import Evidence, Json, Sighting


class Finding(NamedTuple):
    at_ms: int
    node: str
    lease: str | None
    what: str

    @classmethod
    def of(cls, seen: Sighting, what: str) -> Self:
        return cls(seen.at_ms, seen.node, seen.lease, what)


def micro_usd(text: str) -> int:
    return int(text.replace(".", ""))


def value_of(record: Json, duration_ms: int) -> int:
    return duration_ms * micro_usd(record["usdPerHour"]) // 3_600_000


def is_past_limits(record: Json, duration_ms: int) -> bool:
    past_budget = record["budgetUsd"] and value_of(record, duration_ms) > micro_usd(record["budgetUsd"])
    return bool(past_budget or (record["termMs"] and duration_ms > record["termMs"]))


def id_of(record: Json) -> str:
    return "sha256:" + hashlib.sha256(_canonical(record)).hexdigest()


def is_signed_by(record: Json, key: str) -> bool:
    message = f"openswarm:sig:v1:{record['type']}\n".encode() + _canonical(record)
    for entry in record["sigs"]:
        if entry["key"] == key:
            try:
                Ed25519PublicKey.from_public_bytes(bytes.fromhex(key[8:])).verify(
                    base64.b64decode(entry["sig"]), message
                )
            except InvalidSignature:
                return False
            return True
    return False


def honest_histories(evidence: Evidence, role: str) -> Iterable[tuple[Json, list[Sighting]]]:
    for (node, lease), history in evidence.histories.items():
        if history[0].role == role and node not in evidence.dishonest:
            yield evidence.records[lease], history


def both_honest(evidence: Evidence, record: Json) -> bool:
    return not evidence.dishonest.intersection((record["buyer"], record["seller"]))


def clear_spans(start_ms: float, end_ms: float, blocked: Iterable[tuple[float, float]]) -> list[float]:
    """The lengths of the parts of a span that nothing blocks."""
    lengths = []
    for block_start_ms, block_end_ms in sorted(blocked):
        if block_start_ms < end_ms and block_end_ms >= start_ms:
            lengths.append(max(0, block_start_ms - start_ms))
            start_ms = block_end_ms
    return [*lengths, max(0, end_ms - start_ms)]


def _canonical(record: Json) -> bytes:
    return rfc8785.dumps({key: value for key, value in record.items() if key != "sigs"})
