"""Offers that run jobs: which device backs which, and whether the sandbox has been shown to hold."""

import logging
from collections.abc import Collection, Mapping, Sequence

import trio

from gpumarket.node.listings import Listings
from gpumarket.node.world import World

log = logging.getLogger(__name__)

TRY_AGAIN_MS = 300_000


class JobOffers:
    def __init__(self, world: World, listings: Listings) -> None:
        self._world = world
        self._listings = listings
        self._turn = trio.Lock()

    def share(self, cards: int, replacing: Collection[str]) -> tuple[int, int]:
        """The processors and MiB for each of these cards, beside those that other offers have."""
        assert self._world.sandbox
        others = (offer.id for offer in self._listings.listed() if offer.id not in replacing)
        return self._world.sandbox.share(cards + sum(len(self._listings.devices(key)) for key in others))

    async def trial(self, backing: Mapping[str, Sequence[str]], leaving: Collection[str]) -> str | None:
        """Why these offers can run no jobs on these devices, if they cannot."""
        assert self._world.sandbox
        async with self._turn:
            self.check(backing, leaving)
            return await self._world.sandbox.obstacle([device for own in backing.values() for device in own])

    def limitation(self, devices: Sequence[str]) -> str | None:
        return self._world.sandbox.limitation(devices) if self._world.sandbox else None

    async def try_sandbox(self) -> None:
        """For each offer whose ask says, for now, that it runs no jobs."""
        listings, sandbox = self._listings, self._world.sandbox
        async with self._turn:
            for offer in listings.listed():
                if sandbox and offer.id in listings.obstacles:
                    devices = listings.devices(offer.id)
                    obstacle = await sandbox.obstacle(devices)
                    if devices == listings.devices(offer.id) and obstacle != listings.obstacles.get(offer.id):
                        log.info(
                            "the offer %r runs %s", offer.id, f"no jobs: {obstacle}" if obstacle else "jobs"
                        )
                        listings.set_obstacle(offer.id, obstacle)
                        if limitation := self.limitation(devices):
                            log.warning("the offer %r: %s", offer.id, limitation)

    async def run(self) -> None:
        while self._world.sandbox:
            await self._world.clock.sleep(TRY_AGAIN_MS)
            await self.try_sandbox()

    def check(self, backing: Mapping[str, Sequence[str]], leaving: Collection[str]) -> None:
        """No device may back two offers, nor be held by a lease of another."""
        listings, sandbox = self._listings, self._world.sandbox
        assert sandbox
        staying = (offer.id for offer in listings.listed() if offer.id not in {*backing, *leaving})
        others = {device for key in staying for device in listings.devices(key)}
        held = self._world.store.leases.held_devices()
        others |= {device for device, offer_id in held.items() if device not in backing.get(offer_id, ())}
        sandbox.check_devices([*sorted(others), *(device for own in backing.values() for device in own)])
