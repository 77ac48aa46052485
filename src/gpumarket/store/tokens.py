"""The API's named tokens. A revoked one stays, since its leases name it."""

from typing import Any

from gpumarket.lease.token import Scope, Token
from gpumarket.store.database import Sql, first


class TokenRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def get(self, name: str) -> Token | None:
        return first(self._select("name = ?", name))

    def with_digest(self, digest: str) -> Token | None:
        return first(self._select("digest = ?", digest))

    def all(self) -> list[Token]:
        return self._select("1 ORDER BY rowid")

    def suspended(self) -> list[str]:
        return self._sql.column("SELECT name FROM tokens WHERE suspended AND NOT revoked")

    def suspend_all(self) -> None:
        self._sql.write("UPDATE tokens SET suspended = NOT revoked")

    def save(self, token: Token) -> None:
        scopes = " ".join(sorted(token.scopes))
        row = [token.name, token.digest, scopes, token.budget, token.max_cards, token.created_ms]
        self._sql.write(
            "INSERT INTO tokens VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, 0, 0, ?8, ?9) ON CONFLICT (name) DO UPDATE SET "
            "digest = ?2, scopes = ?3, budget = ?4, max_cards = ?5, revoked = ?7, max_priority = ?8, suspended = ?9",
            [*row, token.revoked, token.max_priority, token.suspended],
        )

    def _select(self, condition: str, *parameters: object) -> list[Token]:
        rows = self._sql.rows(f"SELECT * FROM tokens WHERE {condition}", parameters)
        return [_token(dict(row)) for row in rows]


def reached_by(token: Token | None, *, or_sold: bool = False) -> tuple[str, list[object]]:
    """The condition for a table's rows that a token may see, and its parameters. The owner sees all."""
    if token is None:
        return "1", []
    sees_sold = or_sold and Scope.SELL in token.scopes
    return "(token = ? OR role = 'seller')" if sees_sold else "token = ?", [token.name]


def _token(row: dict[str, Any]) -> Token:
    row |= {
        "scopes": frozenset(map(Scope, row["scopes"].split())),
        **{name: bool(row[name]) for name in ("revoked", "suspended")},
    }
    return Token(**row)
