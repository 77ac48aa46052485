"""Copies a whole ledger from SQLite to PostgreSQL or back, and checks the copy."""

from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any

from gpumarket.hub.database import Database, Scan, Sqlite
from gpumarket.hub.postgres.database import Postgres
from gpumarket.records.errors import CannotDo

# With the column that orders each. One comes after those that it refers to.
TABLES = {
    "facts": "name",
    "payees": "key",
    "stopped_hooks": "hook",
    "tallies": "seller",
    **dict.fromkeys(("accounts", "transfers", "passes", "leases", "holds"), "number"),
    **dict.fromkeys(("withdrawals", "intents", "outbox", "forestalled"), "number"),
}

_OF_PROCESSES = ("settings", "leader", "unfreeze")  # Facts that are no part of the books.
_SENT_AT_ONCE = 500


def copy_in(source: Scan, target: Postgres) -> None:
    """In the caller's transaction. Balances are copied as they are, and not posted again, so the audit has its say."""
    target.write("ALTER TABLE transfers DISABLE TRIGGER transfers_post")
    _copy(source, target)
    target.write("ALTER TABLE transfers ENABLE TRIGGER transfers_post")
    for table in (table for table, order in TABLES.items() if order == "number"):
        target.write(f"SELECT setval(pg_get_serial_sequence('{table}', 'number'), max(number)) FROM {table}")
        target.write(f"ANALYZE {table}")


def copy_out(source: Scan, target: Sqlite) -> None:
    with target.atomic():
        trigger = target.value("SELECT sql FROM sqlite_master WHERE name = 'transfers_post'")
        target.write("DROP TRIGGER transfers_post")
        _copy(source, target)
        target.write(trigger)


def require_same(one: Scan, other: Scan) -> None:
    for table in TABLES:
        for ours, theirs in zip_longest(_rows(one, table), _rows(other, table)):
            if ours != theirs:
                row = (ours or theirs)[TABLES[table]]
                raise CannotDo("unbalanced", f"the two ledgers differ in the table {table}, at {row}.")


def _copy(source: Scan, target: Database) -> None:
    for table in TABLES:
        rows = _rows(source, table)
        while some := [*islice(rows, _SENT_AT_ONCE)]:
            names, marks = '", "'.join(some[0]), ", ".join("?" * len(some[0]))
            for row in some:
                target.write(f'INSERT INTO {table} ("{names}") VALUES ({marks})', [*row.values()])
            target.rows("SELECT 1")  # Writes wait in memory until something is read.


def _rows(scan: Scan, table: str) -> Iterator[dict[str, Any]]:
    for row in scan(f"SELECT * FROM {table} ORDER BY {TABLES[table]}"):
        if table != "facts" or row["name"] not in _OF_PROCESSES:
            yield dict(row)
