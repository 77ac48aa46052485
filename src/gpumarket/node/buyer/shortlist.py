"""The book as this buyer may use it: without sellers that it cannot pay, has blocked or does not trust."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace

import trio
from attrs import define

from gpumarket.market.ask import Ask
from gpumarket.market.book import Book
from gpumarket.market.search.index import Match
from gpumarket.market.search.misses import Misses, explain
from gpumarket.market.search.request import Request
from gpumarket.node.core.pacing import paced, rest
from gpumarket.node.core.standings import Standings
from gpumarket.ports.clock import Clock
from gpumarket.ports.hub import MAX_BATCH, HubConnection
from gpumarket.proof.floor import SMALL_MB, floor_of, speeds_of
from gpumarket.records.keys import Identity

_ADVICE = {
    "--seller": "not from a seller that was named.",
    "--detected": "only declared, and not detected by the seller's node.",
    "--verified": "from a seller that cannot give a proof, or whose gpumarket is too old to.",
    "slice": "only a slice of a card. With --verified, say by --vram how large a slice will do.",
    "model": "of an unknown model or an impossible size, so a proof would show little. Name it with --gpu.",
    "payment": "paid only through a hub that this node does not use. `up --hub URL` joins one.",
    "block": "blocked. `gpumarket unblock KEY` undoes that.",
    "membership": "from a seller whose membership has been revoked.",
    "--for": "closing before that much time has passed.",
    "jobs": "not set up to run jobs.",
    "trust": "open for jobs only through a hub, or to keys named with `sell --allow KEY`.",
    "--egress": "closed to the internet. Its seller can open it with `sell --egress`.",
    "overrides": "from a seller whose gpumarket is too old for --workdir, --entrypoint and --user.",
    "trees": "from a seller whose gpumarket is too old for --data, --volume, --secret, --setup and the like.",
    "--image": "restricted to other images.",
    "--min-reliability": "of a lower reliability, or of none yet.",
}


@define(eq=False, slots=False)
class Shortlist:
    """Searches the book for asks that this node can pay and has not blocked, and explains a miss."""

    _identity: Identity
    _clock: Clock
    _hub: HubConnection | None
    _is_private: bool
    _book: Book
    _standings: Standings
    _make_book_whole: Callable[[], Awaitable[None]]  # A node in light mode keeps none until it is asked.
    _is_revoked: Callable[[str], bool]

    async def best(
        self,
        request: Request,
        limit: int | None = None,
        skip: Callable[[Ask], bool] | None = None,
        per_seller: int | None = None,
        sellers: Collection[str] | None = None,
    ) -> list[Match]:
        def is_out(ask: Ask) -> bool:
            return bool(self._obstacle(ask, request) or (skip and skip(ask)))

        await self._make_book_whole()
        if sellers is None and request.sellers:
            sellers = request.sellers
        now_ms, is_picky = self._clock.now_ms(), request.min_reliability is not None
        search = self._book.search(request, now_ms, None if is_picky else limit, is_out, per_seller, sellers)
        matches, found = await paced(search), list[Match]()
        if not is_picky:
            return matches
        for at in range(0, len(matches), MAX_BATCH):
            some = matches[at : at + MAX_BATCH]
            await self._standings.refresh(match.ask.seller for match in some)
            await (rest() if at else trio.lowlevel.checkpoint())
            found += [match for match in some if self._is_reliable(match.ask, request)]
            if limit and len(found) >= limit:
                break
        return found[:limit]

    async def preferred(
        self,
        request: Request,
        limit: int | None,
        skip: Callable[[Ask], bool],
        sellers: Collection[str],
        per_seller: int | None,
    ) -> list[Match]:
        """As `best`, and then those of these sellers that are further down."""
        found = await self.best(request, limit, skip, per_seller)
        if sellers and len(found) == limit:
            seen = {match.ask.key for match in found}
            found += await self.best(
                request, limit, lambda ask: ask.key in seen or skip(ask), per_seller, sellers
            )
        return found

    async def explain(self, request: Request) -> Misses:
        await self._make_book_whole()
        now_ms, hidden = self._clock.now_ms(), Counter[str | None]()

        def count(ask: Ask) -> bool:
            obstacle = self._obstacle(ask, request)
            hidden[obstacle or (None if self._is_reliable(ask, request) else "--min-reliability")] += 1
            return True

        await paced(self._book.search(request, now_ms, skip=count))
        misses = await paced(explain(self._book.offers(now_ms), request))
        removed = [(rule, hidden[rule]) for rule in _ADVICE if hidden[rule]]
        told = [
            f"{n} {'matches, but is' if n == 1 else 'match, but are'} {_ADVICE[rule]}" for rule, n in removed
        ]
        return replace(misses, removed=misses.removed + removed, nearest=(told + misses.nearest)[:3])

    def is_usable(self, ask: Ask, request: Request) -> bool:
        return self._obstacle(ask, request) is None and self._is_reliable(ask, request)

    def shares_hub(self, ask: Ask) -> bool:
        return self._hub is not None and self._hub.key in ask.hubs

    def _obstacle(self, ask: Ask, request: Request) -> str | None:
        own_key, offer = self._identity.key, ask.offer
        if request.sellers and ask.seller not in request.sellers:
            return "--seller"
        if request.detected and not (offer and offer.is_detected):
            return "--detected"
        if request.verified and not (offer and offer.can_prove):
            return "--verified"
        if request.verified and offer and offer.gpu.is_slice and not (request.vram_mb or request.access):
            return "slice"  # Its floor is that of its share, which its seller may state as small as it likes.
        if request.verified and offer and _wants_a_known_card(request) and not floor_of(offer).is_known_model:
            return "model"
        if ask.seller in self._standings.blocked:
            return "block"
        if self._is_revoked(ask.seller):
            return "membership"
        if not (ask.takes_ious_from(own_key) or self.shares_hub(ask)):
            return "payment"
        if offer and not offer.is_open_for(request.term_ms, self._clock.now_ms()):
            return "--for"
        if not (request.jobs and offer):
            return None
        if offer.jobs is None:
            return "jobs"
        if not (self._is_private or self.shares_hub(ask) or own_key in offer.allowed):
            return "trust"
        if request.egress and not offer.jobs.egress:
            return "--egress"
        if request.overrides and not offer.jobs.overrides:
            return "overrides"
        if request.trees and not offer.jobs.trees:
            return "trees"
        if request.sends_image and offer.jobs.images:
            return "--image"
        return "--image" if request.image and not request.image.fits(offer.jobs.images) else None

    def _is_reliable(self, ask: Ask, request: Request) -> bool:
        least = request.min_reliability
        return least is None or (self._standings.of(ask.seller).reliability or 0) >= least


def _wants_a_known_card(request: Request) -> bool:
    """A processor can reach the floor of any other."""
    return all(map(speeds_of, request.cards)) if request.models else (request.vram_mb or 0) > SMALL_MB
