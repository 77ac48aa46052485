"""Answers to POSTs that had an Idempotency-Key, for when they are repeated."""

from typing import NamedTuple

from gpumarket.store.database import Sql

KEPT_ANSWERS = 1000  # For each token, so that none can push out another's.


class Answer(NamedTuple):
    asked: bytes  # A digest of the request.
    sealed: bytes


class AnswerRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def get(self, key: bytes) -> Answer | None:
        rows = self._sql.rows("SELECT asked, sealed FROM answers WHERE key = ?", [key])
        return Answer(*rows[0]) if rows else None

    def add(self, key: bytes, token: str | None, answer: Answer) -> None:
        self._sql.insert("answers", {"key": key, "token": token, **answer._asdict()})
        self._sql.write(
            "DELETE FROM answers WHERE number IN "
            "(SELECT number FROM answers WHERE token IS ? ORDER BY number DESC LIMIT -1 OFFSET ?)",
            [token, KEPT_ANSWERS],
        )
