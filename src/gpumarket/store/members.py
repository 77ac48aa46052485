"""The invites that the operator of a private market has made, and who has taken each."""

from typing import NamedTuple

from gpumarket.store.database import Sql, first


class MemberRow(NamedTuple):
    name: str
    code: str
    key: str | None = None
    max_cards: int | None = None
    credit: int = 0
    credited: bool = False
    revoked: bool = False
    expires_ms: int = 0  # Of the last membership that it was given.


class MemberRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def all(self) -> list[MemberRow]:
        return self._where("true ORDER BY name")

    def named(self, name: str) -> MemberRow | None:
        return first(self._where("name = ?", name))

    def with_key(self, key: str) -> MemberRow | None:
        return first(self._where("key = ?", key))

    def with_code(self, code: str) -> MemberRow | None:
        return first(self._where("code = ?", code))

    def owed_credit(self) -> list[MemberRow]:
        return self._where("credit AND key IS NOT NULL AND NOT (credited OR revoked)")

    def save(self, *rows: MemberRow) -> None:
        """In one transaction of their own."""
        with self._sql.atomic():
            for row in rows:
                self._sql.write("DELETE FROM members WHERE name = ?", [row.name])
                self._sql.insert("members", row._asdict())

    def _where(self, condition: str, *values: str) -> list[MemberRow]:
        statement = f"SELECT {', '.join(MemberRow._fields)} FROM members WHERE {condition}"
        return [MemberRow(*row) for row in self._sql.rows(statement, values)]
