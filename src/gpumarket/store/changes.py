"""The latest changes of leases, bids and jobs. Triggers write each one in the transaction that makes it."""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from gpumarket.lease.token import Scope, Token
from gpumarket.store.database import Sql

KEPT_CHANGES = 10_000

# For each kind: its table, the columns that a change keeps, and what counts as a change. A voucher alone does not.
_WATCHED = {
    "lease": (
        "leases",
        "state open granted started_ms served_ms voucher buyer_end seller_end",
        "new.state != 'proposed'",
        "new.state != old.state OR new.state = 'ended' AND (new.open, new.paid, new.due, new.seller_end) "
        "IS NOT (old.open, old.paid, old.due, old.seller_end)",
    ),
    "job": (
        "runs",
        "finished text",
        "new.text != ''",
        "(new.finished, new.text) != (old.finished, old.text)",
    ),
    "bid": (
        "bids",
        "state finished budget order text",
        "1",
        '(new.state, new.finished, new."order", new.text) != (old.state, old.finished, old."order", old.text)',
    ),
}


class Mark(NamedTuple):
    """A place among the changes. The tag is random, since a restored backup uses its numbers again."""

    number: int = 0
    tag: int = 0


class Change(NamedTuple):
    mark: Mark
    kind: str
    row: Mapping[str, Any] | None  # Of its table, as it was then. None if that has been deleted since.


class ChangeRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql
        self.watchers: list[Callable[[], None]] = []  # They are told before the commit.

    def record(self) -> None:
        """From now on. The triggers belong to this connection, so a store that serves no API pays nothing."""
        connection = self._sql.connection
        connection.create_function("changed", 0, self._tell)
        for kind, (table, columns, exists, differs) in _WATCHED.items():
            then = ", ".join(f"""'{name}', new."{name}" """ for name in columns.split())
            is_sold = "new.role = 'seller'" if kind == "lease" else "0"
            for change, when in (("INSERT", exists), ("UPDATE", f"{exists} AND ({differs})")):
                connection.execute(
                    f"""CREATE TEMP TRIGGER {kind}_{change} AFTER {change} ON main.{table} WHEN {when} BEGIN
                    INSERT INTO changes (tag, kind, token, sold, subject, columns)
                    VALUES (random() & 0xffffffff, '{kind}', new.token, {is_sold}, new.id, json_object({then}));
                    DELETE FROM changes WHERE number <= last_insert_rowid() - {KEPT_CHANGES};
                    SELECT changed(); END"""
                )

    def _tell(self) -> None:
        for watcher in self.watchers:
            watcher()

    def latest(self) -> Mark:
        rows = self._sql.rows("SELECT number, tag FROM changes ORDER BY number DESC LIMIT 1")
        return Mark(*rows[0]) if rows else Mark()

    def has_all_after(self, mark: Mark) -> bool:
        if mark == Mark():
            return self.latest().number <= KEPT_CHANGES
        return bool(self._sql.rows("SELECT 1 FROM changes WHERE number = ? AND tag = ?", mark))

    def after(self, mark: Mark, kinds: Collection[str], token: Token | None, most: int) -> list[Change]:
        """Those that a token may see, oldest first."""
        rows = self._sql.rows(
            "SELECT * FROM changes WHERE number > ?1 AND instr(?2, kind) "
            "AND (?3 IS NULL OR token = ?3 OR sold AND ?4) ORDER BY number LIMIT ?5",
            [mark.number, " ".join(kinds), token and token.name, token and Scope.SELL in token.scopes, most],
        )
        found = []
        for row in rows:
            now = self._sql.rows(f"SELECT * FROM {_WATCHED[row['kind']][0]} WHERE id = ?", [row["subject"]])
            then = {**now[0], **json.loads(row["columns"])} if now else None
            found.append(Change(Mark(row["number"], row["tag"]), row["kind"], then))
        return found

    def unfinished(self, kind: str, token: Token | None) -> list[Mapping[str, Any]]:
        """The rows of what may still change."""
        is_open, is_sold = ("open", "role = 'seller'") if kind == "lease" else ("NOT finished", "0")
        rows = self._sql.rows(
            f"SELECT * FROM {_WATCHED[kind][0]} WHERE {is_open} "
            f"AND (?1 IS NULL OR token = ?1 OR {is_sold} AND ?2) ORDER BY number",
            [token and token.name, token and Scope.SELL in token.scopes],
        )
        return [dict(row) for row in rows]
