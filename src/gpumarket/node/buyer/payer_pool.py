"""A task for each of the buyer's open leases, but for the ended ones whose seller is gone.

Those may be many, and are looked after for a month. Between two tries, each is only an entry in a queue.
"""

import heapq
from collections.abc import Callable

import trio

from gpumarket.lease.lease import Lease
from gpumarket.node.buyer.payer import RETRY_MS, Payer
from gpumarket.node.context import Context
from gpumarket.ports.clock import Alarm
from gpumarket.store.database import StoreError


class PayerPool(dict[str, Payer]):
    def __init__(self, world: Context, make: Callable[[Lease], Payer], nursery: trio.Nursery) -> None:
        super().__init__()
        self._world = world
        self._make = make
        self._nursery = nursery
        self._parked: list[
            tuple[int, str, int | None]
        ] = []  # When it is due, its id, and since when it is stuck.
        self._alarm = Alarm(world.clock)

    def drive(self, lease: Lease, stuck_since_ms: int | None = None) -> None:
        payer = self[lease.id] = self._make(lease)
        payer.stuck_since_ms = stuck_since_ms
        self._nursery.start_soon(self._see_through, payer)

    async def run(self) -> None:
        clock = self._world.clock
        while True:
            await self._alarm.sleep(self._parked[0][0] - clock.steady_ms() if self._parked else float("inf"))
            while self._parked and self._parked[0][0] <= clock.steady_ms():
                _, lease_id, stuck_since_ms = heapq.heappop(self._parked)
                try:
                    if lease := self._world.store.leases.get(lease_id):
                        self.drive(lease, stuck_since_ms)
                except StoreError:
                    self._park(lease_id, RETRY_MS, stuck_since_ms)

    async def _see_through(self, payer: Payer) -> None:
        if (wait_ms := await payer.run()) is not None:
            self._park(payer.lease.id, wait_ms, payer.stuck_since_ms)
        del self[payer.lease.id]
        payer.done.set()

    def _park(self, lease_id: str, wait_ms: int, stuck_since_ms: int | None) -> None:
        heapq.heappush(self._parked, (self._world.clock.steady_ms() + wait_ms, lease_id, stuck_since_ms))
        self._alarm.ring()
