"""What users do with bids: place, change and cancel them."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Protocol

import trio
from attrs import define

from gpumarket.lease.bid import ABANDONED, CANCELLED, Bid, BidOrder, BidState, expiry_of
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.jobs.trees import NOTHING, Attachments
from gpumarket.lease.token import Token
from gpumarket.node.bidding.live_bids import LiveBids
from gpumarket.node.buyer.budgets import Budgets
from gpumarket.node.core.ids import digits_of, new_id, only
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.jsontext import dump_json
from gpumarket.schema.fields import Json
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

MAX_BIDS = 10_000  # That are not finished.
MAX_BIDS_OF_A_TOKEN = 2000
CANCEL_WAIT_MS = 5000


class Jobs(Protocol):
    def add_for_bid(
        self, given: Json, bid_id: str, rank: int, token: str | None, attached: Attachments
    ) -> Run: ...

    def drive(self, run: Run, secrets: Mapping[str, str]) -> None: ...


@define(eq=False, slots=False)
class Bids:
    """Places, changes and cancels bids. The same Idempotency-Key never places a second one."""

    _clock: Clock
    _random: Random
    _store: Store
    _bids: LiveBids
    _budgets: Budgets
    _jobs: Jobs

    def __attrs_post_init__(self) -> None:
        self.watchers = self._bids.watchers
        self._waiters: list[tuple[str, Alarm]] = []
        self._bids.watchers.append(self._notice)
        for bid in self._bids:
            if (bid.is_attended or not bid.wish) and not bid.jobs:  # Its caller was cut off.
                self._abandon(bid)

    def live(self) -> list[Bid]:
        return list(self._bids)

    def latest(self, bid_id: str) -> Bid:
        return self._bids.latest(bid_id)

    def starting_with(self, digits: str, token: Token | None) -> list[Bid]:
        return self._store.bids.starting_with(digits, token)

    def with_key(self, key: str, token: str | None) -> Bid | None:
        return self._store.bids.get(self._id_for(key, token))

    def spending(self, bid: Bid) -> tuple[list[str], int]:
        """The leases that it was filled with, and what they have cost."""
        leases = self._store.bids.leases_of(bid.id) if bid.starts else []
        return leases, self._store.spending.of_bid(bid.id)[2]

    def place(
        self,
        given: Json,
        key: str | None = None,
        token: str | None = None,
        attached: Attachments = NOTHING,
        *,
        is_attended: bool = False,
    ) -> Bid:
        """With the same `key` again it is the same bid."""
        order, now_ms = BidOrder.of(given), self._clock.now_ms()
        bid_id = self._id_for(key, token)
        wish = key and hashlib.sha256(dump_json(sorted(given.items()), ascii_only=True).encode()).hexdigest()
        if earlier := self._store.bids.get(bid_id):
            if earlier.wish != wish:
                raise BadInput("this Idempotency-Key was used for another bid.", "idempotency_mismatch")
            # As with a rent that failed, the same key tries again.
            if earlier.finished and earlier.is_urgent and not earlier.jobs and earlier.ending != CANCELLED:
                return self._bids.commit(
                    replace(
                        earlier, state=BidState.OPEN, ending=None, finished=False, is_attended=is_attended
                    )
                )
            return earlier
        if len(self._bids) >= MAX_BIDS:
            raise CannotDo("too_many", f"a node may have {MAX_BIDS} bids that are not finished.")
        if token and sum(bid.token == token for bid in self._bids) >= MAX_BIDS_OF_A_TOKEN:
            raise CannotDo("too_many", f"a token may have {MAX_BIDS_OF_A_TOKEN} bids that are not finished.")
        expires_ms = expiry_of(given, now_ms)
        with self._store.atomic():
            ranks = range(order.nodes if order.job else 0)
            runs = [
                self._jobs.add_for_bid(order.job_of(rank), bid_id, rank, token, attached) for rank in ranks
            ]
            number, jobs = self._store.bids.next_number(), tuple(run.id for run in runs)
            bid = Bid(number, bid_id, order, token, now_ms, expires_ms, wish, jobs)
            bid = replace(bid, is_attended=is_attended and order.now, max_priority=self._max_priority(token))
            self._store.bids.save(bid)
        self._bids.believe(bid)
        for run in runs:
            self._jobs.drive(run, attached.secrets)
        return bid

    async def outcome(self, bid: Bid) -> Bid:
        """Waits until an order for now is filled or fails. With a job it waits only for the leases to be granted."""
        while (bid := self._bids.latest(bid.id)).is_urgent and not bid.finished:
            if bid.jobs and bid.fills:
                break
            try:
                await self._wait(bid, float("inf"))
            except trio.Cancelled:
                if bid.is_attended and not any(bid_id == bid.id for bid_id, _ in self._waiters):
                    self._abandon(self._bids.latest(bid.id))
                raise
        if bid.finished and bid.ending and not (bid.starts or (bid.jobs and bid.fills)):
            raise CannotDo(*bid.ending)
        return bid

    def find(self, prefix: str, token: Token | None = None) -> Bid:
        return only(self._store.bids.starting_with(digits_of(prefix, "bid"), token), prefix, "bid")

    def change(self, bid: Bid, changes: Json) -> Bid:
        """A price applies to its next lease, and a budget at once."""
        bid = self._bids.latest(bid.id)
        if bid.finished or bid.state is BidState.CANCELLED:
            raise CannotDo("finished", f"the bid is {bid.state}, and will rent no more. Place a new one.")
        raw = {name: value for name, value in {**bid.order.raw, **changes}.items() if value is not None}
        if "expires_in_ms" in changes:
            bid = replace(bid, expires_ms=expiry_of(changes, self._clock.now_ms()))
        bid = self._bids.commit(
            replace(bid, order=BidOrder.of(raw), max_priority=self._max_priority(bid.token))
        )
        self._budgets.note_change()
        return bid

    def withdraw(self, bid: Bid, leave: bool = False) -> Bid:
        """Its leases end in their own time. With `leave`, those that run go on."""
        bid = self._bids.latest(bid.id)
        if bid.finished or (leave and bid.state is BidState.CANCELLED):
            return bid
        if not bid.current:
            return self._bids.commit(bid.over(CANCELLED, BidState.CANCELLED))
        ending = bid.ending if leave and bid.state is BidState.FILLED else CANCELLED
        return self._bids.commit(replace(bid, state=BidState.CANCELLED, ending=ending))

    async def cancel(self, bid: Bid, leave: bool = False) -> Bid:
        """As `withdraw`, and it waits a few seconds for the leases to end."""
        bid, clock = self.withdraw(bid, leave), self._clock
        until_ms = clock.steady_ms() + CANCEL_WAIT_MS
        while bid.ending and not bid.finished and clock.steady_ms() < until_ms:
            await self._wait(bid, until_ms - clock.steady_ms())
            bid = self._bids.latest(bid.id)
        return bid

    def _abandon(self, bid: Bid) -> None:
        if bid.is_urgent and bid.state is BidState.OPEN:
            with suppress(StoreError):
                ending = replace(bid, state=BidState.CANCELLED, ending=ABANDONED)
                self._bids.commit(ending if bid.current else ending.over(ABANDONED))

    def _max_priority(self, name: str | None) -> int | None:
        return token.max_priority if name and (token := self._store.tokens.get(name)) else None

    def _id_for(self, key: str | None, token: str | None) -> str:
        return new_id(self._random, key and f"bid {key}", token)

    async def _wait(self, bid: Bid, duration_ms: float) -> None:
        self._waiters.append(waiter := (bid.id, Alarm(self._clock)))
        try:
            await waiter[1].sleep(duration_ms)
        finally:
            self._waiters.remove(waiter)

    def _notice(self, bid: Bid) -> None:
        for bid_id, alarm in self._waiters:
            if bid_id == bid.id:
                alarm.ring()
