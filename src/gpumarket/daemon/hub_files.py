"""Reading a hub's files from outside, whether or not it is running."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from gpumarket.client.home import Home, write_private
from gpumarket.hub.audit import Audit, audit
from gpumarket.records.errors import CannotDo

_BESIDE_THE_LEDGER = ("hub.key", "hub.toml", "hub-webhook.secret")


def audit_home(home: Home) -> Audit:
    with _ledger(home) as ledger:
        return audit(ledger)


def back_up(home: Home, target: Home) -> None:
    """The copy is a home from which `hub up` starts. Its ledger appears last, and only when it is whole."""
    with _ledger(home) as ledger:
        target.create()
        path, draft = target.path / "hub.db", target.path / "hub.db.draft"
        keys = [folder.path / "hub.key" for folder in (home, target)]
        if path.exists() or (keys[1].exists() and keys[1].read_bytes() != keys[0].read_bytes()):
            raise CannotDo(
                "exists", f"{target.path} holds a hub already, which is never replaced. Name a new folder."
            )
        for name in _BESIDE_THE_LEDGER:
            if (home.path / name).exists():
                write_private(target.path / name, (home.path / name).read_bytes())
        write_private(draft, b"")
        try:
            with closing(sqlite3.connect(draft)) as copy:
                ledger.backup(copy)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def _ledger(home: Home) -> Iterator[sqlite3.Connection]:
    path = home.path / "hub.db"
    if not path.exists():
        raise CannotDo("no_hub", f"there is no hub in {home.path}. Start one with `gpumarket hub up`.")
    try:
        with closing(
            sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, isolation_level=None)
        ) as connection:
            yield connection
    except sqlite3.Error as error:
        raise CannotDo("storage", f"{path}: {error}.") from None
