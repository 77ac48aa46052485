"""An endpoint: replicas of a server behind one URL."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import trio
from attrs import define

from gpumarket.lease.bid import Ending
from gpumarket.lease.pool import Revision
from gpumarket.node.core.faults import Faults
from gpumarket.node.pools.balancer import Balancer
from gpumarket.node.pools.gateway import Gateway
from gpumarket.node.pools.record import PoolRecord
from gpumarket.node.pools.traffic import Traffic
from gpumarket.node.pools.worker import Worker
from gpumarket.node.pools.workers import SECRETS_LOST, Workers
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import BadInput, CannotDo

Listener = trio.abc.Listener[trio.abc.HalfCloseableStream]
# From a host and port to the port that it got.
Listen = Callable[[str, int], Awaitable[tuple[Listener, int]]]

HEALTHY_AFTER_MS = 300_000  # A replica that has been ready so long clears the count of crashes before it.

_LAST_ANSWERS_WITHIN_MS = 100


@define(eq=False, slots=False)
class Endpoint:
    """In a rollout, an old replica goes only when a new one is ready in its place."""

    _clock: Clock
    _faults: Faults
    _listen: Listen
    record: PoolRecord
    workers: Workers
    _key: str
    _listener: Listener | None

    def __attrs_post_init__(self) -> None:
        self.traffic = Traffic()
        self.balancer = Balancer(self._clock, self.record, self.workers)
        self.gateway = Gateway(self._clock, self.record, self.balancer, self.traffic, self._key.encode())
        self.wanted = self.record.pool.settings.replicas
        self.listen_error: str | None = None  # Why it does not listen.
        self._crashed_ms = self._clock.steady_ms()
        self._accepting = trio.CancelScope()

    @property
    def is_rolling_out(self) -> bool:
        return self.record.pool.previous is not None

    def change(self, new: Revision, secrets: Mapping[str, str], **changes: Any) -> None:
        """If its replicas would run the same, they stay."""
        record, pool = self.record, self.record.pool
        if new.runs_the_same_as(pool.current) and secrets == record.secrets.get(pool.current.number, {}):
            return record.save(
                None,
                current=Revision(pool.current.number, new.order, new.trees, new.setup_files),
                rollback=None,
                **changes,
            )
        # A rollout that is under way is dropped.
        previous = (pool.previous or pool.current) if pool.has_served else None
        record.save(
            f"rolling out revision {new.number}",
            current=new,
            previous=previous,
            revisions=new.number,
            crashes=0,
            rollback=None,
            **changes,
        )
        record.secrets = {
            number: kept for number, kept in record.secrets.items() if previous and number == previous.number
        }
        record.secrets[new.number] = secrets
        return self.workers.start_afresh()

    def move(self, listener: Listener) -> None:
        """Connections that are open go on."""
        self._listener = listener
        self._accepting.cancel()

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._accept, nursery)
            await self.workers.run(self)
            self.balancer.wake()
            await self._clock.sleep(_LAST_ANSWERS_WITHIN_MS)
            nursery.cancel_scope.cancel()

    def steer(self) -> None:
        pool, workers, now_ms = self.record.pool, self.workers, self._clock.steady_ms()
        least, most = self.balancer.wanted()
        old = workers.staying(pool.previous.number) if pool.previous else []
        needed = least
        if pool.previous:  # Even with no load, the new revision must show that it works.
            least, most = max(least, min(most, len(old)), 1), max(most, 1)
        self.wanted = least
        self.balancer.wake()
        workers.resize(pool.current, least, most)
        ready = [each for each in workers.staying(pool.current.number) if each.is_ready]
        if ready and not pool.has_served:
            self.record.save(has_served=True)
        if pool.previous:
            to_keep = 0 if ready else min(needed, max(1, pool.previous.settings.replicas))
            workers.resize(pool.previous, to_keep, max(0, least - len(ready)) if ready else most)
            if ready and not old:
                self.record.save(f"revision {pool.current.number} has been rolled out", previous=None)
        for worker in workers:
            if worker.revision not in (pool.current.number, pool.previous and pool.previous.number):
                worker.leave()
        for worker in ready:
            if self._crashed_ms <= (worker.ready_since_ms or 0) < now_ms - HEALTHY_AFTER_MS:
                workers.note_works(worker)

    async def use(self, worker: Worker) -> None:
        """It has nothing to do, since the balancer hands requests to replicas."""

    def note_crash(self, worker: Worker, detail: str) -> bool:
        self._crashed_ms = self._clock.steady_ms()
        return True

    def give_up(self, ending: Ending) -> None:
        pool = self.record.pool
        if pool.previous:
            event = f"revision {pool.current.number} is given up, and {pool.previous.number} goes on"
            self.record.save(event, current=pool.previous, previous=None, crashes=0, rollback=ending.detail)
        else:
            self.record.end(ending)

    def final_fields(self) -> dict[str, Any]:
        return {}

    def trouble(self) -> str | None:
        obstacle = self.workers.obstacle()
        return self.listen_error or (
            f"no replica can be replaced: {obstacle}" if obstacle == SECRETS_LOST else obstacle
        )

    async def _accept(self, nursery: trio.Nursery) -> None:
        while True:
            try:
                listener, self._listener = self._listener, None
                listener = listener or (await self._listen(*self.record.pool.address or ("", 0)))[0]
            except (BadInput, CannotDo) as error:
                self.listen_error = str(error)
                await self._clock.sleep(1000)
                continue
            self.listen_error = None
            with trio.CancelScope() as self._accepting:
                await trio.serve_listeners(self._serve, [listener], handler_nursery=nursery)

    async def _serve(self, stream: trio.abc.HalfCloseableStream) -> None:
        with self._faults.contain("endpoint", self.record.pool.id):
            await self.gateway.serve(stream)
