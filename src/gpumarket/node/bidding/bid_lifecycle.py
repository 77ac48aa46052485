"""Sees a bid's leases through. A group is paid only once all of it has started, and it ends together.

It works from what is saved alone, so a restart takes it up where it was.
"""

import logging
from dataclasses import replace
from functools import partial

from attrs import define

from gpumarket.lease.bid import LED_OUT, Bid, BidState, Ending
from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.job import status_after
from gpumarket.lease.lease import Lease
from gpumarket.node.bidding.live_bids import LiveBids
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer.payer import RETRY_MS
from gpumarket.node.core.faults import Faults
from gpumarket.node.core.journal import Journal
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.units import format_duration
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

# From the first start in a group to the last. Until then its sellers serve unpaid.
GATE_MS = 15_000
JOB_GATE_MS = 60_000
# For the sellers of a group whose job has failed to say whether they dropped it.
SELLERS_END_WITHIN_MS = 5000


@define(eq=False, slots=False)
class BidLifecycle:
    """Moves a bid on as its leases start and end. No lease of a group is paid until all have started."""

    _clock: Clock
    _store: Store
    _faults: Faults
    _journal: Journal
    _buyer: Buyer
    _bids: LiveBids

    def __attrs_post_init__(self) -> None:
        self._alarm = Alarm(self._clock)
        self._due = {bid.id: None for bid in self._bids if bid.current}
        self._gates: dict[str, int] = {}  # By bid: when it is given up, on the steady clock.
        self._timed: set[str] = set()  # Bids that have a deadline of their own.
        self._bids.watchers.append(lambda bid: self._touch(bid.id if bid.current else None))
        self._journal.watchers.append(self._notice)

    async def run(self) -> None:
        while True:
            due = self._due | dict.fromkeys([*self._gates, *sorted(self._timed)])
            self._due, self._timed = {}, set()
            for bid_id in due:
                try:
                    with self._faults.contain("bid", bid_id, partial(self._fail, bid_id)):
                        self._advance(bid_id)
                except StoreError as error:
                    log.warning("a bid waits, since it cannot be saved: %s", error)
                    self._due[bid_id] = None
            await self._alarm.sleep(RETRY_MS if self._due or self._gates or self._timed else float("inf"))

    def _notice(self, old: Lease | None, new: Lease) -> None:
        if old and (old.state, old.buyer_end, old.seller_end) != (new.state, new.buyer_end, new.seller_end):
            self._touch(new.sponsor.bid)

    def _touch(self, bid_id: str | None) -> None:
        if bid_id:
            self._due[bid_id] = None
            self._alarm.ring()

    def _advance(self, bid_id: str) -> None:
        bid, give_up_ms = self._bids.get(bid_id), self._gates.pop(bid_id, None)
        if not (bid and bid.current):
            return
        leases, steady_ms = list(map(self._buyer.lease, bid.current)), self._clock.steady_ms()
        started = [lease for lease in leases if lease.started_ms is not None]
        if bid.state is BidState.OPEN and not bid.ending:
            if len(started) == len(leases) and not any(_holds_back(lease) for lease in leases):
                bid = self._open_gate(bid, leases)
                leases = list(map(self._buyer.lease, bid.current))
            elif started:
                self._gates[bid_id] = give_up_ms or steady_ms + (JOB_GATE_MS if bid.jobs else GATE_MS)
        if not bid.ending and (new := _after_losses(bid, leases, self._clock.now_ms())) != bid:
            bid = self._bids.commit(new)
        elif not bid.ending and self._gates.get(bid_id, float("inf")) <= steady_ms:
            bid = self._bids.commit(replace(bid, ending=Ending("stalled", "not all of it started in time.")))
        for lease in leases if bid.ending else ():
            if payer := self._buyer.payer(lease.id):
                payer.dismiss()
        is_closed = all(lease.ended and (lease.buyer_end or not lease.gated) for lease in leases)
        may_have_led_out = bid.order.replace_ms and leases[0].reason == Reason.COMPLETED
        if bid.may_blame_a_loss and (may_have_led_out or not all(lease.seller_end for lease in leases)):
            self._gates[bid_id] = until_ms = give_up_ms or steady_ms + SELLERS_END_WITHIN_MS
            is_closed &= until_ms <= steady_ms
        elif not bid.ending and (bid.gaps or bid.ends_ms):
            self._timed.add(bid_id)
        # Only its job can tell why a lease failed, and so whether another is worth a try.
        runs = [run for job in bid.jobs for run in self._store.runs.starting_with(job)] if is_closed else []
        is_resumed = len(runs) == 1 and runs[0].is_resumed and not runs[0].state.is_final
        is_in_doubt = any(_awaits_job_status(bid, lease) for lease in leases)
        if is_closed and (bid.ending or not (is_in_doubt or is_resumed)):
            after = bid.after(leases, self._clock.now_ms())
            if bid.ending and any(run.state.is_final for run in runs):
                after = bid.over(bid.ending)
            self._bids.commit(after)

    def _fail(self, bid_id: str) -> None:
        for lease_id in self._bids.latest(bid_id).current:
            if payer := self._buyer.payer(lease_id):
                payer.dismiss()
        self._bids.fail(bid_id)

    def _open_gate(self, bid: Bid, leases: list[Lease]) -> Bid:
        bid = replace(bid, state=BidState.FILLED, starts=bid.starts + 1)
        changes: list[tuple[Lease | None, Lease]] = [
            (lease, replace(lease, gated=False)) for lease in leases if lease.gated
        ]
        for lease in self._journal.commit_all(changes, partial(self._store.bids.save, bid)):
            if payer := self._buyer.payer(lease.id):
                payer.lease = lease
                payer.nudge()
        return self._bids.believe(bid)


def _holds_back(lease: Lease) -> bool:
    """Whether a member is gone, other than by running its course."""
    ran_its_course = lease.reason in (Reason.COMPLETED, Reason.TERM) and not lease.buyer_end
    return lease.gated and lease.ended and not ran_its_course


def _awaits_job_status(bid: Bid, lease: Lease) -> bool:
    """Whether only its job's status can say how it ended.

    A seller of 0.1.0 may complete a job in 0 ms, and its lease is then never seen to run."""
    is_unseen = len(bid.jobs) == 1 and lease.reason == Reason.COMPLETED and lease.started_ms is None
    return bool(bid.jobs) and (lease.reason == Reason.FAILED or is_unseen)


def _after_losses(bid: Bid, leases: list[Lease], now_ms: int) -> Bid:
    for rank, lease in enumerate(leases):
        if not (bid.ending or bid.has_lost(lease.id)) and (ending := _ending(bid, lease)):
            bid = bid.losing(rank, ending, now_ms)
    gaps = tuple(gap for gap in bid.gaps if leases[gap.rank].ended or leases[gap.rank].started_ms is None)
    late = next((gap for gap in gaps if gap.until_ms <= now_ms), None)
    if late and not bid.ending and bid.state is BidState.FILLED:
        within = format_duration(bid.order.replace_ms or 0)
        bid = replace(
            bid, ending=Ending("unreplaced", f"rank {late.rank} was lost, and not replaced in {within}.")
        )
    if bid.ends_ms is not None and bid.ends_ms <= now_ms and not bid.ending:
        bid = replace(bid, ending=LED_OUT)
    return bid if gaps == bid.gaps else replace(bid, gaps=gaps, replaced_ms=now_ms)


def _ending(bid: Bid, lease: Lease) -> Ending | None:
    reason, is_filled = lease.reason, bid.state is not BidState.OPEN
    if lease.buyer_end and lease.buyer_end.reason == Reason.RELEASED:
        # Its user may well want fewer machines, and a job says for itself how it ended.
        return None if is_filled else Ending(Reason.RELEASED, "a lease of it was released.")
    if reason is None or _awaits_job_status(bid, lease):
        return None
    if lease.started_ms is not None and reason in (Reason.COMPLETED, Reason.TERM):
        if is_filled or not _holds_back(lease):
            return None
        reason = Reason.LOST
    is_told = reason in (Reason.RECLAIMED, Reason.UNPAID) or (is_filled and reason == Reason.BUDGET)
    reason = reason if is_told else Reason.LOST
    if reason == Reason.BUDGET:
        return Ending(reason, "a budget ran out: its own, its token's or the node's for a day.")
    return Ending(reason, status_after(reason, lease.why).detail or "")
