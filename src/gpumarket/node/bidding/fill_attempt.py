"""One try at filling a bid: every machine is reserved, and their links measured, before any is told to start."""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import trio
from attrs import define

from gpumarket.lease.bid import Bid
from gpumarket.lease.end import End, Reason
from gpumarket.lease.intent import bid_intent
from gpumarket.lease.lease import Lease, Role, Sponsor
from gpumarket.lease.messages import RESERVATION_MS
from gpumarket.lease.placement import OneMachine
from gpumarket.market.search.index import Match
from gpumarket.node.bidding.link_memory import Misses
from gpumarket.node.bidding.link_survey import LinkSurvey
from gpumarket.node.bidding.live_bids import LiveBids
from gpumarket.node.bidding.placer import Placer, placement_of
from gpumarket.node.buyer.chooser import MAX_ATTEMPTS
from gpumarket.node.buyer.payer import RELEASE_WAIT_MS
from gpumarket.node.buyer.payer_pool import PayerPool
from gpumarket.node.buyer.race import Failure, NewRace, Reserved
from gpumarket.node.buyer.reservations import Reservations
from gpumarket.node.buyer.start_watch import StartWatch
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import Identity
from gpumarket.store.store import Store

# One more machine that goes with all of these, given the sellers among them that are silent.
Substitute = Callable[[Sequence[Match], Collection[str]], Awaitable[Match | None]]
OnFailure = Callable[[Match, Failure], None]

_PROVED_WITHIN_MS = 20_000  # A seller keeps a reservation for 30 s after its proof.
_MAX_SWAPS = 8  # Rounds of swapping sellers out.


@define(eq=False, slots=False)
class FillAttempt:
    """Owns one try's reservations, with a race for each machine. It starts all, which fills the bid, or none."""

    _identity: Identity
    _clock: Clock
    _store: Store
    _reservations: Reservations
    _new_race: NewRace
    _payers: PayerPool
    _start_watch: StartWatch
    _bids: LiveBids
    _placer: Placer
    _bid: Bid
    _staying: Mapping[int, Lease]  # By rank, those of its leases that already run.
    _misses: Misses
    _substitute: Substitute
    note_failure: OnFailure

    def __attrs_post_init__(self) -> None:
        self._asked: list[Match] = []
        self._reserved: list[Reserved] = []
        self._is_lost = False
        self._choosing = trio.Lock()

    async def run(self, matches: list[Match]) -> list[Match]:
        """Returns those that were told to start, which is all or none. `CannotDo` is about money or the disk."""
        self._asked = [*matches]
        one_machine = await self._placer.one_machine(self._bid)
        proposals = self._reservations.save([await self.draft(match) for match in matches])
        survey = self._placer.survey(self._bid.order, self._misses, self._staying)
        try:
            await self._race_all(list(zip(matches, proposals, strict=True)))
            is_whole = len(self._reserved) == len(matches)
            if is_whole and (survey is None or await self._swap_misfits(survey)) and self._is_wanted():
                return self._start(survey, one_machine)
        except Exception:
            await self._let_go(self._reserved)
            raise
        finally:
            if survey:
                survey.close()
        await self._let_go(self._reserved)
        return []

    async def next_match(self, silent: Collection[str]) -> Match | None:
        async with self._choosing:
            if (
                self._is_lost
                or len(self._asked) > self._bid.order.nodes + MAX_ATTEMPTS
                or not self._is_wanted()
            ):
                return None
            match = await self._substitute(self._asked, silent)
            self._asked += [match] if match else []
            return match

    async def draft(self, match: Match) -> Lease:
        bid = self._bid
        try:
            agreement = await self._reservations.agreement(match, bid.limits, use_hub=True)
        except CannotDo:
            if not match.ask.takes_ious_from(self._identity.key):
                raise
            agreement = await self._reservations.agreement(match, bid.limits, use_hub=False)
        return Lease(
            Role.BUYER,
            agreement,
            match.offer.gpu.title,
            intent=bid_intent(bid.id, bid.fills, match.ask.seller),
            sponsor=Sponsor(bid.token, bid.id),
            gated=bid.wanted > 1,
        )

    def save(self, match: Match, draft: Lease) -> Lease:
        return self._reservations.save([draft])[0]

    def note_shortage(self, match: Match, error: CannotDo, *, is_last_hope: bool) -> None:
        if is_last_hope:
            raise error

    async def _swap_misfits(self, survey: LinkSurvey) -> bool:
        """Whether it has ended with a whole group whose links meet the limits."""
        size = len(self._reserved)
        for swaps in range(_MAX_SWAPS + 1):
            if len(self._reserved) < size or not self._is_wanted():
                break
            misfits = await survey.misfits([each.lease for each in self._reserved], self._is_wanted)
            if not misfits:
                return True
            if swaps == _MAX_SWAPS or survey.is_hopeless:
                break
            await self._let_go([each for each in self._reserved if each.lease in misfits])
            self._asked = [each.match for each in self._reserved]
            with trio.move_on_after(max(0, survey.left_ms) / 1000):
                await self._race_all([None] * len(misfits))
        if self._is_wanted():
            self._placer.note_miss(self._misses)
        return False

    async def _race_all(self, firsts: Sequence[tuple[Match, Lease] | None]) -> None:
        """Until all are over, or the first winner's reservation is half over. A race with no first finds its own."""
        verified, errors, racing = self._bid.order.request.verified, list[Exception](), [*firsts]

        async def race(first: tuple[Match, Lease] | None) -> None:
            try:
                won = await self._new_race(self, verified).run(first)
            except Exception as error:  # Or the nursery would wrap it.
                errors.append(error)
                won = None
            self._reserved += [won] if won else []
            self._is_lost |= won is None
            racing.remove(first)
            if racing:  # Also after a loss, so that a seller that is about to answer can be released at once.
                kept_ms = _PROVED_WITHIN_MS if verified else RESERVATION_MS // 2
                await self._clock.sleep(RELEASE_WAIT_MS if self._is_lost else kept_ms)
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for first in firsts:
                nursery.start_soon(race, first)
        if errors:
            raise errors[0]

    def _is_wanted(self) -> bool:
        """The bid may have been cancelled or made cheaper meanwhile, or have expired."""
        bid = self._bids.latest(self._bid.id)
        if not bid.current and bid.expires_ms is not None and bid.expires_ms <= self._clock.now_ms():
            return False
        most = bid.order.request.max_rate
        is_the_same = bid.is_resting and (bid.fills, bid.wanted) == (self._bid.fills, self._bid.wanted)
        return is_the_same and (most is None or all(each.match.rate <= most for each in self._reserved))

    def _start(self, survey: LinkSurvey | None, one_machine: OneMachine | None) -> list[Match]:
        bid = self._bids.latest(self._bid.id)
        reserved, self._reserved = self._reserved, []
        false_starts = bid.fills - bid.starts
        current = tuple(each.lease.id for each in reserved)
        if (rank := bid.vacancy) is not None:
            current, false_starts = (*bid.current[:rank], *current, *bid.current[rank + 1 :]), 0
        if bid.order.nodes > 1:
            new = {rank: each.lease for rank, each in enumerate(reserved, bid.vacancy or 0)}
            bid = replace(bid, placement=placement_of(bid, {**self._staying, **new}, survey, one_machine))
        bid = replace(bid, current=current, fills=bid.fills + 1)
        leases = self._reservations.start(
            [each[1:] for each in reserved], partial(self._store.bids.save, bid)
        )
        self._bids.believe(bid)
        sellers = [lease.agreement.seller for lease in (*leases, *self._staying.values())]
        for lease in leases:
            self._start_watch.watch(lease, bid.request, false_starts, sellers)
        return [each.match for each in reserved]

    async def _let_go(self, going: list[Reserved]) -> None:
        """It waits for the sellers' answers, since those put the cards back into the book."""
        ended, self._reserved = [], [each for each in self._reserved if each not in going]
        for _, proposal, lease in going:
            end = End.write(self._identity, lease.agreement, Reason.RELEASED, 0, self._clock.now_ms())
            ended.append((proposal, lease.end(Role.BUYER, end)))
        until_ms = self._clock.steady_ms() + RELEASE_WAIT_MS
        for lease in self._reservations.start(ended) if ended else ():
            if payer := self._payers.get(lease.id):
                await self._clock.sleep(max(0, until_ms - self._clock.steady_ms()), payer.done)
