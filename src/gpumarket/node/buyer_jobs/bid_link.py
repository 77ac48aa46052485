"""What a job needs from the bid that carries it: its lease, its group, and the signal to start."""

from collections.abc import Callable
from dataclasses import replace

from attrs import define

from gpumarket.lease.bid import CANCELLED, FALLS_BACK, LED_OUT, Bid, BidState, Ending
from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.engines import has_bare_torchrun
from gpumarket.lease.jobs.group import Group, Member, addrs_to_pass_on
from gpumarket.lease.jobs.job import JobState, JobStatus
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.jobs.retries import may_fall_back
from gpumarket.node.bidding.live_bids import LiveBids
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer.lease_client import addrs_of
from gpumarket.node.gossip.feed import Feed
from gpumarket.ports.clock import Clock
from gpumarket.records.money import short_usd
from gpumarket.records.units import format_duration
from gpumarket.store.store import Store

FOLLOW_WITHIN_MS = 30_000  # For the other ranks to exit after rank 0, in a group that replaces them.


@define(eq=False, slots=False)
class BidLink:
    """Connects a job to the bid that rents for it. No rank is told to go until all are ready."""

    _clock: Clock
    _store: Store
    _feed: Feed
    _buyer: Buyer
    _bids: LiveBids

    def __attrs_post_init__(self) -> None:
        self._ready: dict[str, set[str]] = {}  # By bid, the leases whose images and inputs have arrived.
        self.watchers: list[Callable[[Bid], None]] = []  # Told when a bid's jobs may have something to do.
        self._bids.watchers.append(self._notice)

    def bid(self, run: Run) -> Bid:
        return self._bids.latest(run.bid or "")

    def group(self, run: Run) -> Group | None:
        """None for a job of one machine, and once its group has broken up."""
        bid, members = self.bid(run), []
        if bid.order.nodes == 1 or run.leases[-1] not in bid.current:
            return None
        agreements = [self._buyer.lease(lease_id).agreement for lease_id in bid.current]
        for agreement, job_id in zip(agreements, bid.jobs, strict=True):
            (job,) = self._store.runs.starting_with(job_id)
            addrs = addrs_to_pass_on(addrs_of(self._feed, agreement))
            members.append(Member(agreement.seller, agreement.id, job.number, addrs))
        terms = (offer.jobs if (offer := agreement.offer) else None for agreement in agreements)
        has_network = bid.order.network is not False and all(each and each.network for each in terms)
        return Group(run.rank, tuple(members), bid.order.ports, has_network, bid.fills if has_network else 0)

    def newer_group(self, run: Run, version: int) -> Group | None:
        """If a rank has been replaced since."""
        bid = self.bid(run)
        return self.group(run) if bid.order.replace_ms and bid.fills > version and not bid.ending else None

    def warning(self, run: Run, group: Group) -> str | None:
        """Under release 0.1.0 the same order ran a separate training on each rank."""
        is_by_default = group.has_network and self.bid(run).order.network is None
        if run.rank or not (is_by_default and has_bare_torchrun(run.order.spec.command)):
            return None
        return (
            "torchrun joins all ranks into one training. For a separate one on each, give torchrun --standalone. "
            "With --network this is not shown."
        )

    def note_talk(self, run: Run) -> None:
        if not ((bid := self.bid(run)).has_talked or bid.finished):
            self._bids.commit(replace(bid, has_talked=True))

    def leader(self, run: Run) -> Run | None:
        """Rank 0, if this rank is to go on from that one's checkpoint."""
        bid = self.bid(run)
        has_its_own = any(saved.number for saved in run.checkpoints)
        if not (run.rank and bid.starts and bid.shares_checkpoint) or has_its_own:
            return None
        return self._store.runs.starting_with(bid.jobs[0])[0]

    def gap_in_words(self, run: Run) -> str | None:
        """What its loss costs, if the other ranks wait for it."""
        bid = self.bid(run)
        if not (bid.order.replace_ms and any(gap.rank == run.rank for gap in bid.gaps)):
            return None
        others = [lease for lease in map(self._buyer.lease, bid.current) if not lease.ended]
        most = sum(lease.agreement.value(bid.order.replace_ms) for lease in others)
        return (
            f"The other ranks run on for up to {format_duration(bid.order.replace_ms)}, "
            f"which costs at most ${short_usd(most)}, while it is replaced"
        )

    def is_all_ready(self, run: Run) -> bool:
        """Asked once its own image and inputs have arrived."""
        bid, lease_id = self.bid(run), run.leases[-1]
        if lease_id not in bid.current or bid.ending:
            return False
        if bid.state is not BidState.OPEN:
            return True
        if lease_id not in (ready := self._ready.setdefault(bid.id, set())):
            ready.add(lease_id)
            self._notice(bid)
        return all(each in ready or self._buyer.lease(each).started_ms is not None for each in bid.current)

    def report(self, run: Run, status: JobStatus) -> None:
        """A rank that fails or is stopped ends the group, unless it is to be replaced."""
        bid = self.bid(run)
        if bid.finished:
            return
        if run.cancelled:
            cancelled = replace(bid, state=BidState.CANCELLED, ending=CANCELLED)
            self._bids.commit(cancelled if bid.current else cancelled.over(CANCELLED))
        elif _has_led_out(bid, run, status):
            ending = LED_OUT if bid.ending else None  # Whatever the others have done meanwhile.
            ends_ms = self._clock.now_ms() + FOLLOW_WITHIN_MS
            self._bids.commit(replace(bid, gaps=(), ending=ending, ends_ms=ends_ms))
        elif run.leases[-1] in bid.current and not (bid.ending or bid.has_lost(run.leases[-1])):
            lease, is_alone = self._buyer.lease(run.leases[-1]), bid.order.nodes == 1
            if status.state is JobState.COMPLETED and lease.reason != Reason.FAILED:
                # The bid of a job that was resumed, or never seen to run, waits for this.
                if is_alone and lease.ended and (bid.state is BidState.FILLED or lease.started_ms is None):
                    self._bids.commit(replace(bid, ending=Ending(Reason.COMPLETED, "")))
                return
            who = f"rank {run.rank}: " if bid.order.nodes > 1 else ""
            ending = Ending(status.cause or Reason.RELEASED, who + (status.detail or "it was stopped."))
            ending = FALLS_BACK if is_alone and may_fall_back(run, status, lease) else ending
            self._bids.commit(bid.losing(run.rank, ending, self._clock.now_ms()))

    def withdraw(self, run: Run, status: JobStatus) -> None:
        """If it rests, since its job can no longer start."""
        if (bid := self.bid(run)).is_resting and not bid.finished:
            self._bids.commit(bid.giving_up(Ending(status.cause or "", status.detail or "")))

    def fail(self, run: Run) -> None:
        self._bids.fail(run.bid or "")

    def goes_again(self, run: Run, status: JobStatus) -> bool | None:
        """None until the bid has decided. A rank that has completed runs again if its group must."""
        bid = self.bid(run)
        if bid.finished or bid.state is BidState.CANCELLED or bid.ends_ms:
            return False
        if run.leases[-1] not in bid.current or bid.has_lost(run.leases[-1]):
            return True
        is_safe = bid.order.nodes == 1 or (bid.state is BidState.FILLED and not bid.order.keep)
        return False if status.state is JobState.COMPLETED and is_safe else None

    def final_status(self, run: Run, status: JobStatus | None) -> JobStatus:
        """A job that was stopped for its bid's sake takes the bid's reason."""
        ending = self.bid(run).ending
        if status and status.state is not JobState.CANCELLED:
            return status
        if ending == LED_OUT:
            return JobStatus(JobState.CANCELLED, detail="it was stopped, since rank 0 has completed.")
        if run.cancelled or ending is None or ending.reason in (CANCELLED.reason, Reason.RELEASED):
            return status or JobStatus(JobState.CANCELLED)
        return JobStatus.failure("group" if status else ending.reason, ending.detail)

    def _notice(self, bid: Bid) -> None:
        if not bid.current:
            self._ready.pop(bid.id, None)
        for watcher in self.watchers:
            watcher(bid)


def _has_led_out(bid: Bid, run: Run, status: JobStatus) -> bool:
    is_leader = bid.order.replace_ms and not run.rank and run.leases[-1] in bid.current
    return bool(
        is_leader and status.state is JobState.COMPLETED and not bid.ends_ms and bid.ending != CANCELLED
    )
