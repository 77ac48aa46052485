"""One home at a time sells a card. The kernel lets go of a lock when its node dies."""

import logging
import os
import platform
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock, Timeout

log = logging.getLogger(__name__)


class CardLocks:
    """Holds a lock file for each card that this home sells."""

    def __init__(self) -> None:
        self._locks: dict[str, FileLock] = {}

    def keep(self, card_ids: Collection[str], home: str) -> dict[str, str]:
        for card_id in self._locks.keys() - {*card_ids}:
            self._locks.pop(card_id).release()
        others = {}
        for card_id in {*card_ids} - self._locks.keys():
            lock = _lock(card_id)
            try:
                lock.acquire(blocking=False)
                _path(card_id, "home").write_text(home, errors="replace")
            except Timeout:
                others[card_id] = _home(card_id)
                continue
            except (
                OSError
            ) as error:  # The lock only guards against a mistake, so the card is sold without it.
                log.warning("nothing keeps another home from selling %s: %s", card_id, error)
            self._locks[card_id] = lock
        return others

    def other_home(self, card_id: str) -> str | None:
        if card_id not in self._locks:
            try:
                _lock(card_id).acquire(blocking=False).lock.release()
            except Timeout:
                return _home(card_id)
            except OSError:
                pass
        return None


def _lock(card_id: str) -> FileLock:
    return FileLock(_path(card_id, "lock"), mode=0o600)


def _home(card_id: str) -> str:
    with suppress(OSError):
        return _path(card_id, "home").read_text(errors="replace") or "another home"
    return "another home"


def _path(card_id: str, kind: str) -> Path:
    """Not under XDG_RUNTIME_DIR, which a logout empties and which a service may not share with a shell."""
    folder = os.environ.get("GPUMARKET_LOCKS") or Path.home() / ".local/state/gpumarket/cards"
    return Path(folder, quote(f"{platform.node()}-{card_id}.{kind}", safe=""))
