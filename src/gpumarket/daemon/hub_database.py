"""A hub's home whose books are in PostgreSQL: reaching them, and agreeing with the other processes on settings."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING

from gpumarket.client.home import Home, write_private
from gpumarket.daemon.home_check import is_lost, moved_ledger, read_generation, saved_database
from gpumarket.daemon.hub_settings import SHARED, HubSettings
from gpumarket.daemon.keyfiles import load_identity
from gpumarket.hub.database import HUB, Unavailable
from gpumarket.hub.postgres import schema
from gpumarket.hub.postgres.url import DatabaseUrl
from gpumarket.records.errors import BadInput, CannotDo, within
from gpumarket.records.keys import short_id

if TYPE_CHECKING:
    from gpumarket.hub.postgres.database import Postgres

PASSWORD_FILE = "hub-database.password"

_OLDEST_SERVER = 14  # It ends the session of a frozen leader.


def database_of(home: Home, changes: Mapping[str, object]) -> DatabaseUrl | None:
    """The one that was just named, or else the saved one. A saved password is sent only where it was given for."""
    saved = saved_database(home)
    if not (text := changes.get("database", saved)):
        return None
    with within("--database"):
        named = DatabaseUrl.read(str(text))
    password = named.password or (os.environ.get("PGPASSWORD") if "database" in changes else None)
    if not password and named.url == saved and (path := home.path / PASSWORD_FILE).exists():
        if path.stat().st_mode & 0o077:  # As after an editor has made it anew.
            path.chmod(0o600)
        password = path.read_text(encoding="utf-8", errors="replace").rstrip("\r\n")
    # An error about its encoding would quote it.
    return DatabaseUrl(named.url, password and password.encode(errors="replace").decode())


def save_password(home: Home, where: DatabaseUrl) -> None:
    if where.password:
        write_private(home.path / PASSWORD_FILE, f"{where.password}\n".encode())
    else:
        (home.path / PASSWORD_FILE).unlink(missing_ok=True)


@contextmanager
def opened(where: DatabaseUrl, *, is_serving: bool = False) -> Iterator["Postgres"]:
    """Its failures are told to the operator with their cause."""
    if not (find_spec("psycopg") and find_spec("greenback")):
        raise CannotDo("no_extra", "PostgreSQL needs an extra. Install it: pip install 'gpumarket[postgres]'")
    from gpumarket.hub.postgres.database import Postgres

    try:
        with closing(Postgres(where, is_serving=is_serving)) as sql:
            yield sql
    except Unavailable as error:
        raise CannotDo("database", f"the database {where.url} cannot be used: {error.cause}.") from None


def examine_server(sql: "Postgres") -> list[str]:
    """Raises if it will not do, and otherwise returns warnings."""
    settings = sql.pairs("SELECT name, setting FROM pg_settings")
    if int(settings["server_version_num"]) < _OLDEST_SERVER * 10_000:
        raise Unavailable(
            f"it is PostgreSQL {settings['server_version']}, and a hub needs {_OLDEST_SERVER} or later"
        )
    if settings["server_encoding"] not in ("UTF8", "SQL_ASCII"):
        raise Unavailable(
            f"its encoding is {settings['server_encoding']}. Make one with `createdb -E UTF8 -T template0`"
        )
    if settings["transaction_read_only"] == "on":
        raise Unavailable("it is read-only, as a standby is. Name the primary")
    return ["The database runs with fsync off, so a power cut can lose or damage the books."] * (
        settings["fsync"] == "off"
    )


def facts_in(sql: "Postgres") -> dict[str, str]:
    return sql.pairs("SELECT name, value FROM facts") if schema.version(sql) else {}


def require_this_hub(home: Home, facts: Mapping[str, str]) -> None:
    path = home.path / "hub.key"
    if is_lost(path) or load_identity(path).key != facts["key"]:
        raise BadInput(
            f"the database holds the hub {short_id(facts['key'])}, and {path} is "
            f"{'missing' if is_lost(path) else 'another key'}. For one more process of that hub, copy its hub.key "
            "into a new --home. For another hub, make another database.",
            "wrong_hub",
        )


@contextmanager
def ledger_at(home: Home, where: DatabaseUrl) -> Iterator["Postgres"]:
    """For a command that reads the books of this home's hub."""
    with opened(where) as sql:
        if "key" not in (facts := facts_in(sql)):
            raise CannotDo("no_hub", f"the database {where.url} holds no hub.")
        require_this_hub(home, facts)
        yield sql


def agreed_settings(facts: Mapping[str, str]) -> dict[str, object]:
    """As changes to a home's own."""
    agreed = json.loads(facts.get("settings", "{}"))
    return {name: agreed[name] for name in SHARED if name in agreed}


def publish(sql: "Postgres", settings: Mapping[str, object]) -> None:
    """In the caller's transaction, while no process runs. What the last ones left behind goes."""
    sql.write("DELETE FROM facts WHERE name IN ('settings', 'leader', 'unfreeze')")
    sql.write("INSERT INTO facts VALUES ('settings', ?)", [json.dumps(settings)])


def prepare(
    home: Home, sql: "Postgres", changes: Mapping[str, object], *, afresh: bool
) -> tuple[HubSettings, list[str]]:
    """Before anything is written. Returns warnings, and the settings: the database's, but for those just given."""
    warnings, facts = examine_server(sql), facts_in(sql)
    if not (is_lost(home.path / "hub.db") or moved_ledger(home).exists()):
        raise BadInput(
            f"the hub in {home.path} keeps its books in hub.db. "
            "Take them along with `gpumarket hub move --database URL`, or give a new --home.",
            "not_moved",
        )
    if "key" in facts:
        require_this_hub(home, facts)
    elif read_generation(home, "hub") and not afresh:
        raise BadInput(
            f"{home.path} has been used, but the database {sql.where.url} holds no hub. Name the right one, or "
            "restore it. To start with no balances on purpose: `gpumarket hub up --afresh`.",
            "home_damaged",
        )
    own, settings = (
        HubSettings.load(home, changes),
        HubSettings.load(home, {**agreed_settings(facts), **changes}),
    )
    if "webhook" not in changes:
        _require_same_secret(home, settings, facts)
    if (taken := own.differences(settings)) and read_generation(home, "hub"):
        warnings.append(f"The database's settings replace those in hub.toml: {', '.join(taken)}.")
    return settings, warnings


def join(home: Home, sql: "Postgres", settings: HubSettings, is_starting: bool) -> None:
    """A process that starts alone may migrate the database and change its settings. Any other must fit them."""
    from gpumarket.hub.postgres.team import enlist, members

    with sql.locking(HUB):
        facts, may_change = facts_in(sql), is_starting and not members(sql)
        if may_change:
            schema.migrate(sql)
            publish(sql, {**settings.shared(), "webhook_secret": _secret_digest(home, settings)})
        elif not facts:
            raise CannotDo("database", f"the database {sql.where.url} holds this hub no more. Restore it.")
        elif schema.version(sql) < len(schema.MIGRATIONS):
            raise CannotDo(
                "conflict", "processes of an earlier release serve this database. Stop them all first."
            )
        elif differing := HubSettings.load(home, agreed_settings(facts)).differences(settings):
            raise BadInput(
                f"the other processes of this hub run with {', '.join(differing)}. Start this one without "
                f"{'that option' if len(differing) == 1 else 'those options'}, or stop them all first.",
                "conflict",
            )
        else:
            _require_same_secret(home, settings, facts)
        enlist(sql)


def _require_same_secret(home: Home, settings: HubSettings, facts: Mapping[str, str]) -> None:
    own = _secret_digest(home, settings)
    if json.loads(facts.get("settings", "{}")).get("webhook_secret", own) != own:
        raise BadInput(
            f"this hub signs webhooks with a secret that {home.path} does not have. Copy hub-webhook.secret from "
            "another of its homes. To change the secret, stop all processes and start this one with --webhook URL.",
            "conflict",
        )


def _secret_digest(home: Home, settings: HubSettings) -> str:
    path = home.path / "hub-webhook.secret"
    return hashlib.sha256(
        path.read_bytes().strip() if settings.webhook and path.exists() else b""
    ).hexdigest()
