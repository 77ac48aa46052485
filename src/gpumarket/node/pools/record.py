"""What is known of one unfinished pool, and every write of its row."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from gpumarket.lease.bid import Ending
from gpumarket.lease.pool import Pool
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

MAX_EVENTS = 50


class PoolRecord:
    """A change is believed only once it is committed."""

    def __init__(self, clock: Clock, store: Store, pool: Pool) -> None:
        self._clock = clock
        self._store = store
        self.pool = pool
        self.secrets: dict[int, Mapping[str, str]] = {}  # By revision. They are stored nowhere.
        self.alarm = Alarm(clock)  # Rung when there may be something to do.

    def save(self, event: str | None = None, **changes: Any) -> None:
        new = replace(self.pool, **changes)
        if event:
            # No two events have the same time, so that a reader can tell which it has seen.
            at_ms = max(self._clock.now_ms(), new.events[-1][0] + 1 if new.events else 0)
            new = replace(new, events=(*new.events, (at_ms, event))[-MAX_EVENTS:])
        with self._store.atomic():
            self._store.pools.save(new)
        self.pool = new
        self.alarm.ring()

    def try_to_save(self, event: str | None = None, **changes: Any) -> None:
        """For what may be lost."""
        with suppress(StoreError):
            self.save(event, **changes)

    def end(self, ending: Ending, **changes: Any) -> None:
        """The first reason holds."""
        self.save(ending=self.pool.ending or ending, **changes)
