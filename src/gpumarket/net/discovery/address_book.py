"""The nodes that this one has heard of and could dial, remembered across restarts."""

import json
import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import trio

from gpumarket.net.addresses import Route, routes_in
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields

log = logging.getLogger(__name__)

MAX_ENTRIES = 128  # Of those that have worked, and as many again of those that are only hearsay.
MAX_ADDRS = 8
MOST_FAILURES = 8  # In a row. Hearsay gets two.


@dataclass
class Entry:
    routes: list[Route]
    is_relay: bool = False
    has_worked: bool = False
    failures: int = 0
    retry_at: float = 0.0

    def to_json(self) -> dict[str, object]:
        return {"addrs": [*map(str, self.routes)], "relay": self.is_relay}


def read_entry(fields: Fields) -> Entry | None:
    """None if it names no address of its own."""
    routes = [route for route in routes_in(fields.texts("addrs", 16)) if not route.relay]
    own = [route for route in routes if route.key == routes[0].key][:MAX_ADDRS]
    return Entry(own, fields.flag("relay")) if own else None


class AddressBook:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._saved = ""
        self.entries: dict[str, Entry] = {}
        try:
            for item in json.loads(path.read_bytes())[: 2 * MAX_ENTRIES] if path and path.exists() else ():
                if entry := read_entry(Fields(item)):
                    entry.has_worked = Fields(item).flag("worked")
                    self.entries[entry.routes[0].key] = entry
        except (OSError, ValueError, TypeError, LookupError, BadInput) as error:
            log.warning("the remembered peers are passed over: %s", error)

    def hear_of(self, entry: Entry, *, from_itself: bool = False) -> None:
        """Hearsay never replaces or displaces what has worked."""
        key = entry.routes[0].key
        if (old := self.entries.get(key)) is None:
            self.entries[key] = entry
            self._trim(has_worked=False)
        elif from_itself or not old.has_worked or old.failures:
            routes = [*entry.routes, *(() if from_itself else old.routes)]
            old.routes, old.is_relay = [*dict.fromkeys(routes)][:MAX_ADDRS], entry.is_relay
        else:
            old.routes = [*dict.fromkeys([*old.routes[: MAX_ADDRS // 2], *entry.routes, *old.routes])][
                :MAX_ADDRS
            ]

    def routes_to(self, key: str) -> list[Route]:
        return self.entries[key].routes if key in self.entries else []

    def note_success(self, key: str) -> None:
        if entry := self.entries.get(key):
            entry.has_worked, entry.failures = True, 0
            self._trim(has_worked=True)

    def note_attempt(self, key: str) -> None:
        """It counts as a failure until it is known to have worked."""
        entry = self.entries[key]
        entry.failures = min(entry.failures + 1, MOST_FAILURES)
        entry.retry_at = trio.current_time() + 2**entry.failures * random.uniform(0.5, 1)

    def drop_dead(self, sparing: Iterable[str]) -> None:
        for key in self.entries.keys() - set(sparing):
            entry = self.entries[key]
            if (
                entry.failures >= (MOST_FAILURES if entry.has_worked else 2)
                and entry.retry_at < trio.current_time()
            ):
                del self.entries[key]

    def retry_all(self) -> None:
        """When this machine's network has changed or come back. What failed until now may have been its fault."""
        for entry in self.entries.values():
            entry.retry_at, entry.failures = 0, min(entry.failures, 1)

    def due(self) -> Sequence[str]:
        """In random order, so that a market's nodes do not all lean on the same few."""
        now_s = trio.current_time()
        keys = [key for key, entry in self.entries.items() if entry.retry_at <= now_s]
        return sorted(keys, key=lambda key: (self.entries[key].failures, random.random()))

    def save(self) -> None:
        text = json.dumps(
            [{**entry.to_json(), "worked": entry.has_worked} for entry in self.entries.values()]
        )
        if self.path and text != self._saved:
            try:
                (draft := self.path.with_suffix(".draft")).touch(0o600)
                draft.write_text(text)
                draft.replace(self.path)
                self._saved = text
            except OSError as error:
                log.warning("peers cannot be remembered: %s", error)

    def _trim(self, *, has_worked: bool) -> None:
        alike = [key for key, entry in self.entries.items() if entry.has_worked == has_worked]
        if len(alike) > MAX_ENTRIES:
            del self.entries[max(alike, key=lambda key: (self.entries[key].failures, random.random()))]
