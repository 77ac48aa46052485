"""The one way in which a lease changes: committed with its events, and only then believed."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

from attrs import define

from gpumarket.lease.events import Event, events_between
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.table import State
from gpumarket.node.core.faults import Faults
from gpumarket.ports.clock import Clock
from gpumarket.ports.settlement import Hook
from gpumarket.records.keys import short_id
from gpumarket.store.delivery import Outbox
from gpumarket.store.store import Store

log = logging.getLogger(__name__)


@define(eq=False, slots=False)
class Journal:
    """Owns every write of a lease. A change and its hook events are one transaction, and watchers hear after
    it."""

    _clock: Clock
    _store: Store
    _faults: Faults
    _hooks: Mapping[str, Hook]

    def __attrs_post_init__(self) -> None:
        # Told of each change once it is committed.
        self.watchers: list[Callable[[Lease | None, Lease], None]] = []
        self.outboxes = [Outbox(self._store, self._clock, name, hook) for name, hook in self._hooks.items()]

    def commit(self, old: Lease | None, new: Lease, also: Callable[[], None] | None = None) -> Lease:
        """Returns the lease as it now stands. `also` writes more in the same transaction."""
        return self.commit_all([(old, new)], also)[0]

    def commit_all(
        self, changes: list[tuple[Lease | None, Lease]], also: Callable[[], None] | None = None
    ) -> list[Lease]:
        store, now_ms = self._store, self._clock.now_ms()
        stamped = [(old, replace(new, updated_ms=now_ms)) for old, new in changes]
        events = (
            [event for old, new in stamped for event in events_between(old, new)] if self.outboxes else []
        )
        with store.atomic():
            for old, new in stamped:
                store.leases.save(old, new)
                if new.role is Role.BUYER and old and new.voucher is not old.voucher:
                    value = new.agreement.value
                    store.spending.add_signed(value(new.signed_ms) - value(old.signed_ms), self._clock)
            for outbox in self.outboxes:
                for event in events:
                    store.outbox.add(outbox.name, event)
            if also:
                also()
        try:
            self._announce(stamped, events)
        except Exception as error:
            self._faults.stop(error)
        return [new for _, new in stamped]

    def _announce(self, changes: list[tuple[Lease | None, Lease]], events: list[Event]) -> None:
        for outbox in self.outboxes:
            for event in events:
                outbox.notice(event.subject)
        for old, new in changes:
            for watcher in self.watchers:
                watcher(old, new)
            is_passing = new.state is State.RESERVED or (
                new.state is State.STARTING and not new.agreement.limits.for_job
            )
            if new.granted and not is_passing and (old is None or old.state is not new.state):
                log.info("lease %s as %s: %s %s", short_id(new.id), new.role, new.state, new.reason or "")
