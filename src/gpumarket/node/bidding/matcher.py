"""Serves the resting bids: at once when an ask changes, and now and then for what no ask announces."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from random import Random
from typing import Protocol

import trio
from attrs import define

from gpumarket.lease.bid import Bid, BidState, Ending
from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.job import Cause
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.messages import Refusal
from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.book import Book, is_on_sale
from gpumarket.market.search.groups import contenders
from gpumarket.market.search.index import Match
from gpumarket.market.steps import Steps, in_order
from gpumarket.node.bidding.fill_attempt import FillAttempt, OnFailure, Substitute
from gpumarket.node.bidding.link_memory import Misses
from gpumarket.node.bidding.live_bids import FAILED, LiveBids
from gpumarket.node.bidding.placer import Placer
from gpumarket.node.bidding.queue import BidQueue, Changed, Earmarks, RestingBid
from gpumarket.node.bidding.seller_backoff import SellerBackoff
from gpumarket.node.buyer.budgets import LEAST_MS, BidSpent, QuotaInUse
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer.chooser import MAX_ATTEMPTS, Skip
from gpumarket.node.buyer.payer import RETRY_MS
from gpumarket.node.buyer.preference import Preference
from gpumarket.node.buyer.race import STALE_BOOK, Failure, in_words
from gpumarket.node.buyer.shortlist import Shortlist
from gpumarket.node.core.faults import Faults
from gpumarket.node.core.journal import Journal
from gpumarket.node.core.pacing import paced
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import Identity, short_id
from gpumarket.store.database import StoreError

log = logging.getLogger(__name__)

LOOK_EVERY_MS = 30_000  # For opening hours, reliability and blocks.
MONEY_EVERY_MS = 5000  # While it is short of that.
MAX_TRYING = 32

_MOST_CHANGED = 16  # With more, it is less work for every bid to search the book.
_DROPPED = (Reason.RECLAIMED, Reason.LOST, Reason.FAILED)


class Jobs(Protocol):
    """What the job that a bid carries has to say about its next lease."""

    watchers: list[Callable[[], None]]  # Told when what was in a job's way may be gone.

    def in_the_way(self, bid: Bid) -> str | None: ...

    def preference(self, bid: Bid) -> Preference | None: ...


@define(eq=False, slots=False)
class Matcher:
    """Owns the queue of resting bids, and gives each ask to the first bid that it fits."""

    _identity: Identity
    _clock: Clock
    _random: Random
    _faults: Faults
    _book: Book
    _shortlist: Shortlist
    _journal: Journal
    _buyer: Buyer
    _bids: LiveBids
    _placer: Placer
    _new_attempt: Callable[[Bid, Mapping[int, Lease], Misses, Substitute, OnFailure], FillAttempt]
    _jobs: Jobs

    def __attrs_post_init__(self) -> None:
        self._alarm = Alarm(self._clock)
        self._queue = BidQueue()
        self._backoff = SellerBackoff(self._clock)
        self._changed: dict[AskKey, None] = {}
        self._busy: set[AskKey] = set()  # One bid at a time tries an ask, so that their order holds.
        self._trying = 0
        self._bids.watchers.append(self._put)
        self._journal.watchers.append(self._notice)
        self._book.watchers.append(self._notice_ask)
        self._buyer.budgets.watchers.append(self.review)
        self._jobs.watchers.append(self.review)
        for bid in self._bids:
            with self._faults.contain("bid", bid.id, partial(self._bids.fail, bid.id)):
                self._put(bid)

    def waiting(self, bid_id: str) -> Ending | None:
        resting = self._queue.get(bid_id)
        return resting.waiting if resting else None

    def ahead_of(self, bid_id: str) -> int | None:
        """How many bids are served before it. None if it does not rest."""
        return self._queue.place_of(bid_id)

    def review(self) -> None:
        """Something other than the book has changed, such as a budget."""
        for resting in self._queue:
            if resting.waiting:
                resting.look_ms = 0
                self._alarm.ring()

    async def run(self) -> None:
        clock = self._clock
        async with trio.open_nursery() as nursery:
            while True:
                try:
                    await self._serve_all(nursery)
                except StoreError as error:
                    log.warning("bids wait, since they cannot be saved: %s", error)
                    await clock.sleep(RETRY_MS)
                idle = (each.look_ms for each in self._queue if not each.is_trying)
                next_ms = min(idle, default=float("inf")) if self._trying < MAX_TRYING else float("inf")
                await self._alarm.sleep(next_ms - clock.steady_ms())

    def _put(self, bid: Bid) -> None:
        was_large = (old := self._queue.get(bid.id)) and old.is_large
        self._queue.put(bid)
        if was_large:
            self.review()
        if bid.is_resting:
            self._alarm.ring()

    def _notice(self, old: Lease | None, new: Lease) -> None:
        if new.role is not Role.BUYER or not old:
            return
        if new.ended and not old.ended and new.granted and (bid := self._bids.get(new.sponsor.bid or "")):
            was_last = new.started_ms is None and bid.ending and bid.ending.reason == Cause.STALLED
            if was_last or _was_dropped(new):
                self._backoff.note(new.agreement.seller)
        if new.granted and (new.ended, new.settled) != (old.ended, old.settled):
            self.review()

    def _notice_ask(self, _old: Ask | None, new: Ask | None) -> None:
        if self._queue and new and is_on_sale(new):
            self._changed[new.key] = None
            self._alarm.ring()

    async def _serve_all(self, nursery: trio.Nursery) -> None:
        clock = self._clock
        keys, self._changed = self._changed, {}
        asks = [
            ask
            for key in keys
            if (ask := self._book.get(key)) and is_on_sale(ask) and not self._backoff.is_spent(ask)
        ]
        is_flood = len(asks) > _MOST_CHANGED
        changed = [Changed(ask, ask.offer.pricing.floor(1), {}) for ask in asks if ask.offer and not is_flood]
        earmarks = Earmarks(self._book, self._shortlist, self._buyer.payers.occupying)
        now_ms, steady_ms = self._clock.now_ms(), clock.steady_ms()
        for resting in self._queue:
            try:
                if is_flood or any(each.ask.key not in self._busy and resting.fits(each) for each in changed):
                    resting.look_ms = 0
                expires_ms = None if resting.bid.current else resting.bid.expires_ms
                if resting.is_trying or self._queue.get(resting.bid.id) is not resting:
                    if resting.is_trying and resting.is_large:
                        earmarks.note_passed(resting)
                    continue
                if expires_ms is not None and expires_ms <= now_ms:
                    self._bids.commit(resting.bid.over(_expiry(resting), BidState.EXPIRED))
                    continue
                if resting.look_ms <= steady_ms and self._trying < MAX_TRYING:
                    wait_ms = LOOK_EVERY_MS * self._random.uniform(0.5, 1)
                    resting.look_ms = steady_ms + min(wait_ms, (expires_ms or float("inf")) - now_ms)
                    await self._serve(resting, earmarks, nursery)
                    await trio.lowlevel.checkpoint()
                    if self._changed and not asks:  # The rest can wait, and stay due.
                        return
                if resting.is_large:
                    earmarks.note_passed(resting)
            except Exception as error:
                self._fail(resting, error)

    async def _serve(self, resting: RestingBid, earmarks: Earmarks, nursery: trio.Nursery) -> None:
        marks: dict[AskKey, Bid] = {}
        resting.wakes_below = resting.too_dear
        if (larger := earmarks.quotas.get(resting.bid.token)) and not resting.bid.is_urgent:
            why = f"it leaves its token's quota to the bid {larger.id[:8]}, which is larger."
            resting.waiting, resting.awaits_quota = Ending("yielding", why), False
            return
        if obstacle := self._jobs.in_the_way(resting.bid):
            resting.waiting = Ending("in_use", f"{obstacle}.")
            if resting.bid.is_urgent:
                self._give_up(resting, resting.waiting)
            return
        if resting.waiting and resting.waiting.reason == "in_use":
            resting.waiting = None
        misses = resting.misses
        if misses.rests_until_ms > self._clock.steady_ms():
            resting.look_ms, matches = min(resting.look_ms, misses.rests_until_ms), []
        else:
            matches = await self._choose(resting, marks)
        if not matches and (unmet := await self._placer.why_not(resting.bid, misses)):
            resting.waiting = Ending("no_match", unmet)
        elif matches and not resting.bid.is_urgent:
            marks = await paced(earmarks.marks(self._clock.now_ms()))
            if first := next((marks[each.ask.key] for each in matches if each.ask.key in marks), None):
                matches = await self._choose(resting, marks)
                which = f"the bid {first.id[:8]}" if resting.bid.token in (None, first.token) else "a bid"
                resting.waiting = Ending("yielding", f"it leaves the cards to {which}, which is larger.")
        elif resting.waiting and not (
            resting.waiting.reason == "refused" and any(map(self._backoff.is_recent, resting.failures))
        ):
            resting.waiting = None
        if self._queue.get(resting.bid.id) is not resting:
            return
        if matches and not (resting.bid.is_urgent and resting.tries >= MAX_ATTEMPTS):
            resting.is_trying, self._trying = True, self._trying + 1
            self._busy.update(each.ask.key for each in matches)
            nursery.start_soon(self._try, resting, matches, marks)
        elif resting.bid.is_urgent:
            ending = _why_not(resting)
            if machine := await self._placer.one_machine(resting.bid):
                ending = ending._replace(detail=f"{ending.detail}\n{machine}")
            self._give_up(resting, ending)

    async def _choose(
        self,
        resting: RestingBid,
        marks: Collection[AskKey],
        beside: Sequence[Match] = (),
        silent: Collection[str] = (),
    ) -> list[Match]:
        """All its machines, or with `beside` one more that goes with those."""
        bid, own_key = resting.bid, self._identity.key
        staying = self._staying(bid).values()
        beside = [*beside, *filter(None, (lease.agreement.match for lease in staying))]
        asked = {each.ask.seller for each in beside}

        def skip(ask: Ask) -> bool:
            if ask.seller == own_key or ask.seller in asked or self._backoff.is_spent(ask):
                return True
            if bid.order.barred.get(ask.seller, 0) > self._clock.now_ms():
                return True
            if bid.is_urgent:
                return ask.seller in resting.avoided
            if until_ms := self._backoff.until_ms(ask.seller):
                resting.look_ms = min(resting.look_ms, until_ms)
                return True
            # One that has just changed goes to the bids ahead first.
            return ask.key in self._busy or ask.key in self._changed or ask.key in marks

        def pick(ranked: list[Match]) -> Steps[list[Match]]:
            ranked = yield from in_order(
                ranked, lambda each: (crowds[each.ask.seller], self._backoff.is_recent(each.ask.seller))
            )
            if bid.order.nodes == 1:
                return ranked[:1]
            ranked = yield from contenders(
                ranked, len(beside) + 1 if beside else bid.wanted, bid.order.same, beside
            )
            return self._placer.pick(bid, resting.misses, ranked, beside)

        async def among(is_out: Skip) -> list[Match]:
            return await self._buyer.chooser.choose(
                resting.request,
                lambda ask: is_out(ask) or skip(ask),
                self._jobs.preference(bid),
                failed,
                pick,
                from_all=bool(bid.order.same),
            )

        crowds, failed = self._crowds(bid), {*resting.failures, *silent}
        if bid.order.nodes == 1:
            return await among(lambda _: False)
        return await self._placer.choose(bid.order, resting.misses, beside, among)

    def _staying(self, bid: Bid) -> dict[int, Lease]:
        """By rank."""
        leases = enumerate(map(self._buyer.lease, bid.current))
        return {rank: lease for rank, lease in leases if not lease.ended}

    def _crowds(self, bid: Bid) -> Counter[str]:
        """By seller, how much a pool would rather have its next worker elsewhere."""
        crowds = Counter(bid.order.shunned * 2)
        if bid.order.spread:
            own = (bid.order.pool, bid.order.revision)
            leases = (
                id_
                for each in self._bids
                if (each.order.pool, each.order.revision) == own
                for id_ in each.current
            )
            crowds.update(self._buyer.lease(lease_id).agreement.seller for lease_id in leases)
            crowds.update(seller for seller, _ in self._busy)
        return crowds

    async def _try(self, resting: RestingBid, matches: list[Match], marks: Collection[AskKey]) -> None:
        async def substitute(beside: Sequence[Match], silent: Collection[str]) -> Match | None:
            # One that was swapped out may suit the next partner.
            swapped_out = {*keys} - {each.ask.key for each in beside}
            keys[:] = [key for key in keys if key not in swapped_out]
            self._busy.difference_update(swapped_out)
            found = (await self._choose(resting, marks, beside, silent))[:1]
            keys.extend(each.ask.key for each in found)
            self._busy.update(keys)
            return found[0] if found else None

        keys = [each.ask.key for each in matches]
        bid, on_failure = resting.bid, partial(self._note_failure, resting)
        attempt = self._new_attempt(bid, self._staying(bid), resting.misses, substitute, on_failure)
        resting.tries += 1
        try:
            for each in await attempt.run(matches):
                if each.size.cards >= each.ask.free.cards:
                    self._backoff.spend(each.ask)
            resting.look_ms = 0
        except CannotDo as error:
            self._note_shortage(resting, matches, error)
        except Exception as error:
            self._fail(resting, error)
        self._changed |= dict.fromkeys(keys)
        resting.is_trying, self._trying = False, self._trying - 1
        self._busy.difference_update(keys)
        self._alarm.ring()

    def _note_shortage(self, resting: RestingBid, matches: list[Match], error: CannotDo) -> None:
        resting.waiting = Ending(Reason.BUDGET if isinstance(error, BidSpent) else error.code, str(error))
        resting.look_ms = self._clock.steady_ms() + min(MONEY_EVERY_MS * resting.tries, LOOK_EVERY_MS)
        resting.awaits_quota = isinstance(error, QuotaInUse)
        resting.wakes_below = min(each.rate for each in matches)
        if resting.bid.is_urgent or isinstance(error, BidSpent) or error.code == "revoked":
            self._give_up(resting, resting.waiting)
        elif error.code == "insufficient_funds":  # A dearer seller may need a smaller hold, or none.
            for each in matches:
                self._backoff.doubt(each.ask.seller)

    def _note_failure(self, resting: RestingBid, match: Match, error: Failure) -> None:
        seller = match.ask.seller
        resting.awaits_quota = False
        why = in_words(error)
        is_stale = isinstance(error, Refusal) and error.code in STALE_BOOK
        if is_stale:
            self._backoff.spend(match.ask)
        if not is_stale or seller in resting.failures:
            self._backoff.note(seller)
        if not is_stale and resting.bid.is_urgent:
            resting.avoided.add(seller)
        if len(resting.failures) < MAX_ATTEMPTS:
            resting.failures[seller] = why
        resting.waiting = Ending("refused", f"{short_id(seller)} {why}")

    def _fail(self, resting: RestingBid, error: Exception) -> None:
        resting.look_ms = self._clock.steady_ms() + LOOK_EVERY_MS
        self._faults.note("bid", resting.bid.id, error, partial(self._give_up, resting, FAILED))

    def _give_up(self, resting: RestingBid, ending: Ending) -> None:
        try:
            if resting is self._queue.get(resting.bid.id):
                self._bids.commit(resting.bid.giving_up(ending))
        except StoreError:
            resting.look_ms = self._clock.steady_ms() + RETRY_MS


def _was_dropped(lease: Lease) -> bool:
    """Whatever reason a seller gives for ending one at once, it is not asked for another at once."""
    ran_its_course = lease.started_ms is not None and lease.reason in (Reason.COMPLETED, Reason.TERM)
    return lease.reason in _DROPPED or not (lease.buyer_end or ran_its_course or lease.billed_ms >= LEAST_MS)


def _expiry(resting: RestingBid) -> Ending:
    if not resting.bid.order.wait_ms:
        return Ending("expired", "its time ran out.")
    why = resting.waiting.detail if resting.waiting else "no card that matches was free."
    return Ending("expired", f"it has waited as long as it may: {why}")


def _why_not(resting: RestingBid) -> Ending:
    order = resting.bid.order
    if resting.waiting and resting.waiting.reason == "no_match":
        return resting.waiting
    if resting.failures:
        told = "".join(f"\n  {short_id(seller)} {why}" for seller, why in list(resting.failures.items())[:5])
        return Ending("refused", f"too few sellers would take the lease.{told}")
    if order.nodes == 1:
        return Ending("no_match", "no ask in the book matches the request.")
    same = f" with the same {' and '.join(order.same)}" if order.same else ""
    return Ending("no_match", f"the book has fewer than {order.nodes} matching sellers{same}.")
