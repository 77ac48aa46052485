"""Whether a home is as its daemon left it: with all of its files, and with no database put back."""

import sqlite3
import tomllib
from contextlib import closing, suppress
from pathlib import Path

from gpumarket.client.home import Daemon, Home, command_for, write_private
from gpumarket.records.errors import BadInput
from gpumarket.records.jsontext import decode_text

# What a daemon cannot make again, and what starting afresh would mean.
VITAL: dict[Daemon, dict[str, str]] = {
    "node": {
        "node.key": "a new identity, without this one's money and membership",
        "node.db": "no leases, offers, tokens or members",
        "config.toml": "the default settings, in the public market",
    },
    "hub": {
        "hub.key": "a new key, which no node has pinned",
        "hub.db": "no balances",
        "hub.toml": "the default settings",
    },
}

_TOKEN = {"node": "api.token", "hub": "hub.token"}
_SIGNS_OF_USE = {"node": ("offers", "leases", "members", "notes", "tokens", "prices"), "hub": ("facts",)}


def moved_key(home: Home, daemon: Daemon) -> Path:
    """Where `market move` leaves the key of a daemon that now runs elsewhere."""
    return home.path / f"{daemon}.key.moved"


def moved_ledger(home: Home) -> Path:
    """It is there once `hub move` has taken the books from hub.db, and says where to."""
    return home.path / "hub.moved-to"


def saved_database(home: Home) -> str | None:
    """Where the hub's books are, if not in hub.db. Whoever reads the settings reports what is wrong with them."""
    with suppress(OSError, ValueError):
        url = tomllib.loads(decode_text((home.path / "hub.toml").read_bytes())).get("database")
        return url if isinstance(url, str) else None
    return None


def has_database(home: Home, daemon: Daemon) -> bool:
    return not is_lost(home.path / f"{daemon}.db") or (daemon == "hub" and bool(saved_database(home)))


def require_current_ledger(home: Home) -> None:
    """Before hub.db is taken for the hub's books."""
    if (mark := moved_ledger(home)).exists():
        raise BadInput(
            f"the books in {home.path / 'hub.db'} were moved to {mark.read_text(encoding='utf-8').strip()}, and two "
            "ledgers would pay one balance twice. Use `gpumarket hub up --database URL`, or if `hub move` was cut "
            f"off, run it again with that URL. If the hub has never run there, you may delete {mark.name}.",
            "moved",
        )


def require_unmoved(home: Home, daemon: Daemon) -> None:
    if (key := moved_key(home, daemon)).exists() and is_lost(key.with_suffix("")):
        raise BadInput(
            f"the market of {home.path} was moved to another machine, and must not run twice. If it does not "
            "run there, take .moved off the names of the keys in this folder. Or use another --home.",
            "moved",
        )


def require_whole(home: Home, daemon: Daemon, *, afresh: bool, is_elsewhere: bool = False) -> None:
    """Before anything is written. With `afresh`, what is missing will be made anew.

    A database that `is_elsewhere` is no file of the home."""
    require_unmoved(home, daemon)
    vital = [name for name in VITAL[daemon] if not (is_elsewhere and name.endswith(".db"))]
    lost = [name for name in vital if is_lost(home.path / name)]
    if lost and not afresh and _was_used(home, daemon):
        raise BadInput(
            f"{home.path} has been used, but {' and '.join(lost)} {'is' if len(lost) == 1 else 'are'} missing or "
            f"empty. Copy back what is lost, or run {command_for(daemon, 'restore DIR')} with a backup. To start "
            f"afresh on purpose, with {'; '.join(VITAL[daemon][name] for name in lost)}: "
            f"{command_for(daemon, 'up --afresh')}.",
            "home_damaged",
        )
    if afresh and f"{daemon}.key" in lost:
        (home.path / f"{daemon}.key").unlink(missing_ok=True)
    if f"{daemon}.db" in lost or (lost and read_generation(home, daemon) is None):
        write_generation(home, daemon, 0)  # So that a first start that fails does not count as use.


def is_lost(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return not file.read(4096).strip(b" \t\r\n\xef\xbb\xbf")
    except FileNotFoundError:
        return True


def read_generation(home: Home, daemon: Daemon) -> int | None:
    """It is above 0 once a start has worked. A node's database holds it too, and one that is behind was put back."""
    try:
        return int((home.path / f"{daemon}.generation").read_text())
    except (FileNotFoundError, ValueError):
        return None


def write_generation(home: Home, daemon: Daemon, generation: int) -> None:
    write_private(home.path / f"{daemon}.generation", b"%d\n" % generation)


def open_read_only(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None))


def _was_used(home: Home, daemon: Daemon) -> bool:
    """A home of 0.1.0 has no generation. A key or settings alone may have been put there for a first start."""
    if (generation := read_generation(home, daemon)) is not None:
        return generation > 0
    _, database, settings = (home.path / name for name in VITAL[daemon])
    with suppress(OSError, ValueError):
        if (
            "ports" in tomllib.loads(decode_text(settings.read_bytes()))
            and (home.path / _TOKEN[daemon]).exists()
        ):
            return True
    with suppress(sqlite3.Error), open_read_only(database) as connection:
        return any(connection.execute(f"SELECT 1 FROM {name}").fetchone() for name in _SIGNS_OF_USE[daemon])
    return False
