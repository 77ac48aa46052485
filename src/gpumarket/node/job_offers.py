"""Offers that run jobs: which device backs which, and whether the sandbox has been shown to hold."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import trio

from gpumarket.market.listing import with_jobs
from gpumarket.market.offer import Offer
from gpumarket.market.terms import JobTerms
from gpumarket.node.listings import Backing, Listings
from gpumarket.node.world import World
from gpumarket.records.errors import BadInput

log = logging.getLogger(__name__)

TRY_AGAIN_MS = 300_000


class JobOffers:
    def __init__(self, world: World, listings: Listings) -> None:
        self._world = world
        self._listings = listings
        self._turn = trio.Lock()

    async def sell(
        self, offers: Sequence[Offer], devices: Sequence[str], terms: JobTerms, registries: Sequence[str] = ()
    ) -> None:
        """The devices go to the offers in order. If the sandbox does not hold, they are listed without jobs."""
        sandbox, listings = self._world.sandbox, self._listings
        assert sandbox
        cards = sum(offer.pricing.capacity.cards for offer in offers)
        if len(devices) != cards:
            raise BadInput(
                f"each card needs one --device: there are {cards} cards, and {len(devices)} devices."
            )
        spare = iter(devices)
        backing = {offer.id: list(islice(spare, offer.pricing.capacity.cards)) for offer in offers}
        async with self._turn:
            self._check(backing)
            obstacle = await sandbox.obstacle(devices)
            others = self._check(backing)  # Leases may have begun meanwhile.
            vcpu, ram_mb = sandbox.share(cards + others)
            offers = [
                with_jobs(offer, replace(terms, vcpu_each=vcpu, ram_mb_each=ram_mb)) for offer in offers
            ]
            listings.sell(offers, {key: Backing(own, registries, obstacle) for key, own in backing.items()})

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

    async def run(self) -> None:
        while self._world.sandbox:
            await self._world.clock.sleep(TRY_AGAIN_MS)
            await self.try_sandbox()

    def _check(self, backing: dict[str, list[str]]) -> int:
        """No device may back two offers, nor be held by a lease of another. Returns how many others have."""
        listings, sandbox = self._listings, self._world.sandbox
        assert sandbox
        others = {
            d for offer in listings.listed() if offer.id not in backing for d in listings.devices(offer.id)
        }
        held = self._world.store.leases.held_devices()
        others |= {device for device, offer_id in held.items() if device not in backing.get(offer_id, ())}
        sandbox.check_devices([*sorted(others), *(device for own in backing.values() for device in own)])
        return len(others)
