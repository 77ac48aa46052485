"""Reading, copying and putting back a daemon's files, from outside."""

import shutil
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from gpumarket.client.home import Daemon, Home, command_for, write_private
from gpumarket.daemon import hub_database
from gpumarket.daemon.home_check import (
    VITAL,
    has_database,
    is_lost,
    open_read_only,
    require_current_ledger,
    saved_database,
)
from gpumarket.daemon.hub_settings import HubSettings
from gpumarket.daemon.lock import holding
from gpumarket.daemon.roster import Roster
from gpumarket.hub.audit import Audit, audit, audit_rows
from gpumarket.hub.database import Sqlite
from gpumarket.hub.postgres.url import DatabaseUrl
from gpumarket.jobs.trees.copying import copy_pinned
from gpumarket.lease.jobs.mounts import VOLUME_PINS
from gpumarket.records.errors import BadInput, CannotDo

_BESIDE_THE_DATABASE = {
    "node": ("node.key", "config.toml", "api.token", "webhook.secret", "peers.json", "mcp/*.json"),
    "hub": ("hub.key", "hub.toml", "hub-webhook.secret"),
}
# Whom the owner has let in or shut out since the backup, as far as the database that is replaced can still say.
_CARRIED_OVER = (
    "UPDATE tokens SET revoked = 1 WHERE digest IN (SELECT digest FROM replaced.tokens WHERE revoked)",
    # Unless the backup is the later of the two.
    "INSERT OR REPLACE INTO members ({columns}) SELECT {columns} FROM replaced.members AS theirs WHERE NOT EXISTS "
    "(SELECT 1 FROM main.members WHERE code = theirs.code AND (revoked OR expires_ms > theirs.expires_ms))",
    "INSERT OR IGNORE INTO invites SELECT * FROM replaced.invites",
    "UPDATE invites SET revoked = 1 WHERE code IN (SELECT code FROM replaced.invites WHERE revoked)",
    "UPDATE members SET revoked = 1 WHERE code IN (SELECT code FROM replaced.members WHERE revoked)",
    "INSERT OR IGNORE INTO blocks SELECT key FROM replaced.blocks",
)
# The two databases may be of different releases.
_SHARED_COLUMNS = (
    "SELECT group_concat(name) FROM pragma_table_info('members', 'main') "
    "WHERE name IN (SELECT name FROM pragma_table_info('members', 'replaced'))"
)


def audit_home(home: Home) -> Audit:
    if where := hub_database.database_of(home, {}):
        with hub_database.ledger_at(home, where) as sql, sql.scanning() as scan:
            return audit_rows(scan, Roster.of(home).names())
    with _database(home, "hub") as ledger:
        return audit(ledger, Roster.of(home).names())


def back_up(home: Home, daemon: Daemon, target: Home, *, is_final: bool = False) -> None:
    """The copy is a home from which the daemon starts. Its database appears last, and only when it is whole.

    After a final one the source runs no more, so the copy misses nothing."""
    if daemon == "hub" and (where := hub_database.database_of(home, {})):
        return _hand_on(home, where, target) if is_final else _back_up_postgres(home, where, target)
    with _database(home, daemon) as database:
        _make_room(home, daemon, target)
        _copy_lost_files(home, target, daemon)
        with _draft(database, target, daemon, is_final) as draft:
            draft.replace(target.path / f"{daemon}.db")
        return None


def _back_up_postgres(home: Home, where: DatabaseUrl, target: Home) -> None:
    """Into a hub.db. So the copy needs no server, names none, and has no password."""
    with hub_database.ledger_at(home, where) as sql, sql.scanning() as scan:
        from gpumarket.hub.postgres.copying import copy_out

        _make_room(home, "hub", target)
        agreed = hub_database.agreed_settings(hub_database.facts_in(sql))
        HubSettings.load(home, {**agreed, "database": None}).save(target)
        _copy_lost_files(home, target, "hub")
        write_private(draft := target.path / "draft-of-hub.db", b"")
        try:
            with closing(Sqlite(draft)) as copy:
                copy_out(scan, copy)
                with copy.atomic():
                    _mark(copy.connection, "hub")
            draft.replace(target.path / "hub.db")
        finally:
            draft.unlink(missing_ok=True)


def _hand_on(home: Home, where: DatabaseUrl, target: Home) -> None:
    """The books stay in their database, which other processes may be serving. The copy is one more home for it."""
    _make_room(home, "hub", target)
    hub_database.save_password(target, where)
    _copy_lost_files(home, target, "hub")


def _make_room(home: Home, daemon: Daemon, target: Home) -> None:
    target.create()
    if (
        (target.path / f"{daemon}.db").exists()
        or has_database(target, daemon)
        or is_anothers(home, target, daemon)
    ):
        raise CannotDo(
            "exists", f"{target.path} holds a {daemon} already, which is never replaced. Name a new folder."
        )


def restore(home: Home, daemon: Daemon, backup: Home) -> Path | None:
    """Returns the folder that has the database which was there. Any other file that the home still has is newer."""
    if lost := [name for name in VITAL[daemon] if is_lost(backup.path / name)]:
        raise BadInput(f"{backup.path} is no backup of a {daemon}: it has no {lost[0]}.")
    if daemon == "hub" and saved_database(home):
        raise CannotDo(
            "exists",
            "this hub's books are in PostgreSQL, where none are replaced. Stop all of its processes, restore into a "
            "new --home, and there run `gpumarket hub move --database URL` with an empty database.",
        )
    home.create()
    if backup.path.samefile(home.path):
        raise BadInput("that is the home itself. Name the folder of a backup.")
    if is_anothers(home, backup, daemon):
        raise CannotDo("exists", f"{home.path} has another {daemon}.key than the backup. Give a new --home.")
    with (
        holding(home.path, daemon),
        _database(backup, daemon) as database,
        _draft(database, home, daemon) as draft,
    ):
        path, aside = home.path / f"{daemon}.db", None
        if daemon == "node" and not is_lost(path):
            _carry_over(path, draft)
        for old in sorted(home.path.glob(f"{daemon}.db*")):
            aside = aside or Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y-%m-%d-"), dir=home.path))
            shutil.move(old, aside)
        _copy_lost_files(backup, home, daemon)
        draft.replace(path)
    return aside


def mark_as_backup(folder: Home, daemon: Daemon) -> None:
    """A final copy is one no more once a daemon goes on from it. One that cannot be written stays as it is."""
    if not is_lost(path := folder.path / f"{daemon}.db"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as copy, copy:
            _mark(copy, daemon)


def _mark(copy: sqlite3.Connection, daemon: Daemon) -> None:
    """However the copy comes to be started, its daemon then knows that it may have missed something."""
    if daemon == "node":
        copy.execute("INSERT OR REPLACE INTO notes VALUES ('generation', '-1')")
    elif copy.execute("SELECT 1 FROM pragma_table_info('withdrawals') WHERE name = 'decision'").fetchone():
        copy.execute("UPDATE withdrawals SET state = 'recalled' WHERE id IS NOT NULL AND decision IS NULL")


def is_anothers(one: Home, other: Home, daemon: Daemon) -> bool:
    keys = (home.path / f"{daemon}.key" for home in (one, other))
    return len({key.read_bytes() for key in keys if not is_lost(key)}) > 1


def _copy_volumes(source: Home, target: Home) -> None:
    """A volume that the target has is newer, and stays."""
    if (trees := source.path / "trees").exists():
        try:
            copy_pinned(trees, target.path / "trees", VOLUME_PINS)
        except sqlite3.Error as error:
            raise CannotDo("storage", f"the volumes in {trees} cannot be copied: {error}.") from None


def _copy_lost_files(source: Home, target: Home, daemon: Daemon) -> None:
    for pattern in _BESIDE_THE_DATABASE[daemon]:
        for path in source.path.glob(pattern):
            if is_lost(copy := target.path / path.relative_to(source.path)):
                copy.parent.mkdir(mode=0o700, exist_ok=True)
                write_private(copy, path.read_bytes())
    if daemon == "node":
        _copy_volumes(source, target)


@contextmanager
def _draft(
    database: sqlite3.Connection, target: Home, daemon: Daemon, is_final: bool = False
) -> Iterator[Path]:
    write_private(draft := target.path / f"draft-of-{daemon}.db", b"")
    try:
        with closing(sqlite3.connect(draft)) as copy, copy:
            database.backup(copy)
            if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(f"it is damaged ({verdict})")
            if not is_final:
                _mark(copy, daemon)
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def _carry_over(replaced: Path, draft: Path) -> None:
    with closing(sqlite3.connect(draft.as_uri(), uri=True, isolation_level=None)) as copy:
        columns = None
        with suppress(sqlite3.Error):  # Damage to it may be why there is a restore.
            copy.execute(f"ATTACH '{replaced.as_uri()}?mode=ro' AS replaced")
            (columns,) = copy.execute(_SHARED_COLUMNS).fetchone()
        for statement in _CARRIED_OVER:
            with suppress(sqlite3.Error):
                copy.execute(statement.format(columns=columns))


@contextmanager
def _database(home: Home, daemon: Daemon) -> Iterator[sqlite3.Connection]:
    if daemon == "hub":
        require_current_ledger(home)
    if is_lost(path := home.path / f"{daemon}.db"):
        raise CannotDo(
            f"no_{daemon}",
            f"there is no {daemon} in {home.path}. Start one with {command_for(daemon, 'up')}.",
        )
    try:
        with open_read_only(path) as connection:
            yield connection
    except sqlite3.Error as error:
        raise CannotDo("storage", f"{path}: {error}.") from None
