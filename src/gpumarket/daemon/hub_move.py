"""Moves a hub's books from hub.db to PostgreSQL. It only reads hub.db."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from typing import TYPE_CHECKING

from gpumarket.client.home import Home, command_for, write_private
from gpumarket.daemon import hub_database
from gpumarket.daemon.home_check import (
    is_lost,
    moved_ledger,
    open_read_only,
    require_current_ledger,
    require_whole,
    saved_database,
)
from gpumarket.daemon.hub_settings import HubSettings
from gpumarket.daemon.lock import holder, holding
from gpumarket.hub.audit import Audit, audit_rows
from gpumarket.hub.database import HUB, Scan, Sqlite, scanning
from gpumarket.hub.postgres import schema
from gpumarket.records.errors import BadInput, CannotDo

if TYPE_CHECKING:
    from gpumarket.hub.postgres.database import Postgres


def move(home: Home, changes: Mapping[str, object]) -> tuple[Audit, list[str]]:
    """Returns the copy's audit, and warnings. Wherever it is cut off, it can be run again."""
    if (where := hub_database.database_of(home, changes)) is None:
        raise BadInput("--database must name a PostgreSQL database.")
    if saved_database(home):
        raise CannotDo(
            "moved",
            "this hub keeps its books in PostgreSQL already. To take them to another database, stop all of its "
            "processes, run `gpumarket hub backup DIR`, and restore and move that copy, as docs/postgres.md says.",
        )
    if (mark := moved_ledger(home)).exists() and mark.read_text(encoding="utf-8").strip() != where.url:
        require_current_ledger(home)  # Only the same move may be repeated, since hub.db may be out of date.
    if is_lost(home.path / "hub.db"):
        raise CannotDo(
            "no_hub", f"there is no hub in {home.path}. Start one with {command_for('hub', 'up')}."
        )
    if holder(home.path, "hub"):
        raise CannotDo(
            "already_running", f"the hub is running. Stop it first with {command_for('hub', 'down')}."
        )
    with holding(home.path, "hub"), hub_database.opened(where) as sql:
        require_whole(home, "hub", afresh=False)
        settings = HubSettings.load(home, {"database": where.url})
        warnings = hub_database.examine_server(sql)
        write_private(draft := home.path / "draft-of-hub.db", b"")
        try:
            with open_read_only(home.path / "hub.db") as old, closing(sqlite3.connect(draft)) as copy:
                old.backup(copy)
            # It may be of an earlier release, so it is the draft that is migrated.
            with closing(Sqlite(draft)) as source, scanning(source.connection) as scan:
                hub_database.require_this_hub(home, {row[0]: row[1] for row in scan("SELECT * FROM facts")})
                found = _copy(home, scan, sql, settings)
        except sqlite3.Error as error:
            raise CannotDo("storage", f"{home.path / 'hub.db'}: {error}.") from None
        finally:
            draft.unlink(missing_ok=True)
        hub_database.save_password(home, where)
        settings.save(home)
    return found, warnings


def _copy(home: Home, source: Scan, sql: "Postgres", settings: HubSettings) -> Audit:
    """In one transaction. hub.db is barred before the commit, so that never both can be served."""
    from gpumarket.hub.postgres.copying import copy_in, require_same

    with sql.locking(HUB):
        schema.migrate(sql)
        if is_taken := "key" in hub_database.facts_in(sql):
            if not moved_ledger(home).exists():
                raise CannotDo(
                    "exists",
                    f"{sql.where.url} holds a hub already, which is never replaced. Name an empty database.",
                )
        else:
            copy_in(source, sql)
            hub_database.publish(sql, settings.shared())
        try:
            require_same(source, sql.scan)
        except CannotDo as error:
            if error.code == "unbalanced" and is_taken:
                raise CannotDo(
                    "exists",
                    f"{sql.where.url} has other books than hub.db. If they were moved there and have been used "
                    "since, start the hub with `gpumarket hub up --database URL`.",
                ) from None
            raise
        if (found := audit_rows(sql.scan)).problems:
            raise CannotDo(
                "unbalanced",
                f"the books do not balance, so nothing was moved: {found.problems[0]}. "
                "`gpumarket hub audit` lists all.",
            )
        write_private(moved_ledger(home), f"{sql.where.url}\n".encode())
    return found
