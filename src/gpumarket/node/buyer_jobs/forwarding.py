"""Connections to the ports of this node's jobs. All of those to one job share a tunnel."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass, field

import trio

from gpumarket.jobs.tunnel import MAX_CHANNELS, Channel, Tunnel
from gpumarket.jobs.wire import Wire
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import BadInput, CannotDo

OpenWire = Callable[[], AbstractAsyncContextManager[Wire]]

_UNUSED_FOR_MS = 10_000


@dataclass
class _Shared:
    places: trio.Semaphore = field(default_factory=lambda: trio.Semaphore(MAX_CHANNELS))
    settled: trio.Event = field(default_factory=trio.Event)
    outcome: Tunnel | NoAnswer | CannotDo = field(default_factory=lambda: NoAnswer("it hung up"))
    begun: int = 0  # Connections.
    ended: int = 0


class Forwarding:
    """Opens a job's tunnel at its first connection, and closes it a while after its last."""

    def __init__(self, clock: Clock, nursery: trio.Nursery) -> None:
        self._clock = clock
        self._nursery = nursery
        self._shared: dict[object, _Shared] = {}

    @asynccontextmanager
    async def connect(self, job: object, open_wire: OpenWire, port: int) -> AsyncIterator[Channel]:
        """Past the tunnel's limit it waits."""
        if (shared := self._shared.get(job)) is None:
            shared = self._shared[job] = _Shared()
            self._nursery.start_soon(self._keep, job, shared, open_wire)
        shared.begun += 1
        try:
            await shared.settled.wait()
            if not isinstance(outcome := shared.outcome, Tunnel):
                raise outcome
            async with shared.places:
                with closing(await outcome.connect(port)) as channel:
                    yield channel
        finally:
            shared.ended += 1

    async def _keep(self, job: object, shared: _Shared, open_wire: OpenWire) -> None:
        async def run(tunnel: Tunnel) -> None:
            try:
                await tunnel.run()
            except (NoAnswer, CannotDo, BadInput):
                nursery.cancel_scope.cancel()

        try:
            async with open_wire() as wire:
                await wire.hear()
                shared.outcome = Tunnel(wire, lambda _: None)
                shared.settled.set()
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(run, shared.outcome)
                    ended = -1
                    while shared.begun != ended:
                        ended = shared.ended
                        await self._clock.sleep(_UNUSED_FOR_MS)
                    del self._shared[job]
                    nursery.cancel_scope.cancel()
        except (NoAnswer, CannotDo) as error:
            shared.outcome = error
        finally:
            shared.settled.set()
            if self._shared.get(job) is shared:
                del self._shared[job]
