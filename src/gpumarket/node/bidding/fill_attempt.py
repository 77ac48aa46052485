"""One try at filling a bid: every machine is reserved before any is told to start."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

import trio
from attrs import define

from gpumarket.lease.bid import Bid
from gpumarket.lease.end import End, Reason
from gpumarket.lease.intent import bid_intent
from gpumarket.lease.lease import Lease, Role, Sponsor
from gpumarket.lease.messages import RESERVATION_MS, Refusal
from gpumarket.market.search.index import Match
from gpumarket.node.bidding.live_bids import LiveBids
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer.payer import RELEASE_WAIT_MS
from gpumarket.node.core.journal import Journal
from gpumarket.ports.clock import Clock
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import Identity
from gpumarket.store.store import Store

# Given those that have said yes, the machines to ask in place of the others.
Substitutes = Callable[[Sequence[Match]], Awaitable[list[Match]]]
OnFailure = Callable[[Match, Refusal | NoAnswer], None]


@define(eq=False, slots=False)
class FillAttempt:
    """Owns one try's reservations. It starts all of them, which fills the bid, or lets all go."""

    _identity: Identity
    _clock: Clock
    _store: Store
    _journal: Journal
    _buyer: Buyer
    _bids: LiveBids
    _bid: Bid
    _on_failure: OnFailure

    def __attrs_post_init__(self) -> None:
        self._reserved: list[tuple[Match, Lease, Lease]] = []

    async def run(self, matches: list[Match], substitutes: Substitutes) -> list[Match]:
        """Returns those that were told to start, which is all or none. `CannotDo` is about money or the disk."""
        clock = self._clock
        until_ms = clock.steady_ms() + RESERVATION_MS // 2
        try:
            while matches:
                await self._reserve(matches)
                held = [match for match, _, _ in self._reserved]
                if len(held) == self._bid.order.nodes:
                    if not self._is_wanted():
                        break
                    self._start()
                    return held
                matches = await substitutes(held) if held and clock.steady_ms() < until_ms else []
        except Exception:
            await self._let_go()
            raise
        await self._let_go()
        return []

    async def _reserve(self, matches: list[Match]) -> None:
        async def reserve(match: Match, proposal: Lease) -> None:
            try:
                reserved = await self._buyer.reserve(proposal)
                self._reserved.append((match, proposal, reserved))
            except (Refusal, NoAnswer) as error:
                self._on_failure(match, error)

        proposals = [await self._proposal(match) for match in matches]
        admitted = self._buyer.budgets.admit(proposals)
        saved = self._journal.commit_all([(None, lease) for lease in admitted], self._buyer.prune)
        async with trio.open_nursery() as nursery:
            for match, proposal in zip(matches, saved, strict=True):
                nursery.start_soon(reserve, match, proposal)

    async def _proposal(self, match: Match) -> Lease:
        bid = self._bid
        try:
            agreement = await self._buyer.proposal(match, bid.limits, use_hub=True)
        except CannotDo:
            if not match.ask.takes_ious_from(self._identity.key):
                raise
            agreement = await self._buyer.proposal(match, bid.limits, use_hub=False)
        return Lease(
            Role.BUYER,
            agreement,
            match.offer.gpu.title,
            intent=bid_intent(bid.id, bid.fills, match.ask.seller),
            sponsor=Sponsor(bid.token, bid.id),
            gated=bid.order.nodes > 1,
        )

    def _is_wanted(self) -> bool:
        """The bid may have been cancelled or made cheaper meanwhile, or have expired."""
        bid = self._bids.latest(self._bid.id)
        if bid.expires_ms is not None and bid.expires_ms <= self._clock.now_ms():
            return False
        most = bid.order.request.max_rate
        return bid.is_resting and (most is None or all(match.rate <= most for match, _, _ in self._reserved))

    def _start(self) -> None:
        bid = self._bids.latest(self._bid.id)
        reserved, self._reserved = [each[1:] for each in self._reserved], []
        bid = replace(bid, current=tuple(lease.id for _, lease in reserved), fills=bid.fills + 1)
        self._buyer.start(reserved, partial(self._store.bids.save, bid))
        self._bids.believe(bid)

    async def _let_go(self) -> None:
        """It waits for the sellers' answers, since those put the cards back into the book."""
        ended = []
        for _, proposal, lease in self._reserved:
            end = End.write(self._identity, lease.agreement, Reason.RELEASED, 0, self._clock.now_ms())
            ended.append((proposal, lease.end(Role.BUYER, end)))
        until_ms = self._clock.steady_ms() + RELEASE_WAIT_MS
        for lease in self._buyer.start(ended) if ended else ():
            if payer := self._buyer.payer(lease.id):
                await self._clock.sleep(max(0, until_ms - self._clock.steady_ms()), payer.done)
