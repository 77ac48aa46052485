"""A task for each of the buyer's open leases, but for the ended ones whose seller is gone.

Those may be many, and are looked after for a month. Between two tries, each is only an entry in a queue.
"""

import heapq
from collections.abc import Callable

import trio
from attrs import define

from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.table import State
from gpumarket.node.buyer.budgets import Budgets
from gpumarket.node.buyer.lease_client import LeaseClient
from gpumarket.node.buyer.payer import RETRY_MS, Payer
from gpumarket.node.core.faults import Faults
from gpumarket.node.core.journal import Journal
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.keys import Identity
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store


@define(eq=False, slots=False)
class PayerPool:
    """Owns a `Payer` for each bought lease that is not settled."""

    _identity: Identity
    _clock: Clock
    _store: Store
    _faults: Faults
    _journal: Journal
    _client: LeaseClient
    _budgets: Budgets
    _nursery: trio.Nursery

    def __attrs_post_init__(self) -> None:
        self.watchers: list[Callable[[Lease], None]] = []  # Told when a seller has been handed a voucher.
        self._payers: dict[str, Payer] = {}
        # When each is due, its id, and since when it is stuck.
        self._parked: list[tuple[int, str, int | None]] = []
        self._alarm = Alarm(self._clock)
        self._budgets.watchers.append(self._nudge_all)
        for lease in self._store.leases.open(Role.BUYER):
            if lease.state is not State.PROPOSED:
                with self._faults.contain("lease", lease.id):
                    self.drive(lease)

    def get(self, lease_id: str) -> Payer | None:
        return self._payers.get(lease_id)

    def live(self) -> list[Lease]:
        return [payer.lease for payer in self._payers.values() if not payer.lease.ended]

    def occupying(self) -> list[Lease]:
        """Those whose cards the book may not show as free yet. The seller's end comes with its new ask."""
        return [payer.lease for payer in self._payers.values() if not payer.lease.seller_end]

    def drive(self, lease: Lease, stuck_since_ms: int | None = None) -> None:
        payer = self._payers[lease.id] = Payer(
            self._identity, self._clock, self._journal, self._client, self._budgets, self._tell_paid, lease
        )
        payer.stuck_since_ms = stuck_since_ms
        self._nursery.start_soon(self._see_through, payer)

    async def run(self) -> None:
        clock = self._clock
        while True:
            await self._alarm.sleep(self._parked[0][0] - clock.steady_ms() if self._parked else float("inf"))
            while self._parked and self._parked[0][0] <= clock.steady_ms():
                _, lease_id, stuck_since_ms = heapq.heappop(self._parked)
                try:
                    if lease := self._store.leases.get(lease_id):
                        self.drive(lease, stuck_since_ms)
                except StoreError:
                    self._park(lease_id, RETRY_MS, stuck_since_ms)
                except Exception as error:
                    self._faults.note("lease", lease_id, error)

    async def _see_through(self, payer: Payer) -> None:
        wait_ms = await self._faults.see_through("lease", payer.lease.id, payer.run, payer.fail)
        if wait_ms is not None:
            self._park(payer.lease.id, wait_ms, payer.stuck_since_ms)
        del self._payers[payer.lease.id]
        payer.done.set()

    def _nudge_all(self) -> None:
        for payer in self._payers.values():
            payer.nudge()

    def _tell_paid(self, lease: Lease) -> None:
        for watcher in self.watchers:
            watcher(lease)

    def _park(self, lease_id: str, wait_ms: int, stuck_since_ms: int | None) -> None:
        heapq.heappush(self._parked, (self._clock.steady_ms() + wait_ms, lease_id, stuck_since_ms))
        self._alarm.ring()
