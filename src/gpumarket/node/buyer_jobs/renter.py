"""Gets one job its next lease: from the book, or from the bid that carries it."""

from contextlib import suppress

from attrs import define

from gpumarket.lease.agreement import Limits
from gpumarket.lease.end import Reason
from gpumarket.lease.intent import job_intent
from gpumarket.lease.jobs.job import JobState, JobStatus
from gpumarket.lease.lease import Lease
from gpumarket.lease.table import State
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer.preference import Preference
from gpumarket.node.buyer_jobs.attempt import RETRY_MS, SECRETS_LOST
from gpumarket.node.buyer_jobs.bid_link import BidLink
from gpumarket.node.buyer_jobs.job_files import JobFiles
from gpumarket.node.buyer_jobs.job_history import JobHistory, reason_for
from gpumarket.node.buyer_jobs.job_record import JobRecord
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import short_id
from gpumarket.records.money import short_usd
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

WAIT_FOR_A_SELLER_MS = 3_600_000

_AVOID_FOR_MS = 60_000  # A seller that dropped the job is taken again only if no other turns up in this time.
_PATIENCE_MS = 30_000
_LEADER_EVERY_MS = 200
_AT_ONCE_MS = 10_000


@define(eq=False, slots=False)
class Renter:
    """Rents under an intent for each try, so that a restart finds the lease and does not rent a second."""

    _clock: Clock
    _store: Store
    _buyer: Buyer
    _bid_link: BidLink
    _history: JobHistory
    _files: JobFiles
    _record: JobRecord
    _alarm: Alarm

    def __attrs_post_init__(self) -> None:
        self._preference: Preference | None = None

    def preference(self) -> Preference | None:
        """For its next lease."""
        with suppress(CannotDo):
            run = self._record.run
            self._preference = self._history.preference(run, self._files.parts())
            leases = map(self._buyer.lease, run.leases)
            self._preference.false_starts = [
                each.agreement.seller for each in leases if _came_to_nothing(each)
            ]
        return self._preference

    async def step(self) -> JobStatus | None:
        """It may have a lease afterwards. If it will get none, this returns how it ends."""
        return await (self._await_lease() if self._record.run.bid else self._rent())

    async def _rent(self) -> JobStatus | None:
        run, clock = self._record.run, self._clock
        term_ms, budget = run.allowance or (None, None)
        limits = Limits(term_ms, budget, for_job=True, prepay_ms=run.order.prepay_ms)
        intent, began_ms = f"{job_intent(run.id)}{len(run.leases)}", clock.steady_ms()
        leases = [*map(self._buyer.lease, run.leases)]
        # A seller that reclaimed its card on an earlier try is not avoided, unless it did so at once.
        dropped = [
            lease.agreement.seller
            for lease in leases
            if lease.reason != Reason.COMPLETED
            and (lease is leases[-1] or lease.reason != Reason.RECLAIMED or _came_to_nothing(lease))
        ]
        # After a bad checkpoint its last seller will do, once that is seen to be free again.
        patience_ms = (
            WAIT_FOR_A_SELLER_MS if run.leases and run.order.retry else _PATIENCE_MS if run.skipped else -1
        )
        # A lease that it got just before a crash must be found and ended, even if the job is no longer wanted.
        record = self._record
        while not (record.run.cancelled or record.lacks_secrets) or self._store.leases.of_intent(intent):
            waited_ms = clock.steady_ms() - began_ms
            try:
                lease = await self._buyer.rent_for(
                    intent,
                    run.order.request,
                    limits,
                    dropped if waited_ms < _AVOID_FOR_MS else [],
                    run.token,
                    preference=self.preference(),
                )
            except StoreError:
                raise
            except CannotDo as error:
                if error.code == "released":
                    break
                if waited_ms > patience_ms:
                    return JobStatus.failure(error.code, str(error))
                self._record.tell(f"waiting for a seller: {error}")
                await self._alarm.sleep(min(max(RETRY_MS, waited_ms // 10), 10_000))
                continue
            self._take(lease)
            return None
        is_lost = self._record.lacks_secrets and not self._record.run.cancelled
        return SECRETS_LOST if is_lost else JobStatus(JobState.CANCELLED)

    async def _await_lease(self) -> JobStatus | None:
        if self._record.lacks_secrets:
            self._bid_link.withdraw(self._record.run, SECRETS_LOST)
        run, bid = self._record.run, self._bid_link.bid(self._record.run)
        if run.cancelled:
            self._bid_link.report(run, run.status)
        if run.cancelled or bid.finished:
            return self._bid_link.final_status(run, None)
        if bid.current and bid.current[run.rank] not in run.leases:
            payer = self._buyer.payer(bid.current[run.rank])
            leader = self._bid_link.leader(run)
            if leader and leader.leases[-1] != bid.current[0]:
                await self._alarm.sleep(_LEADER_EVERY_MS)  # Its last checkpoint is still on its way home.
            elif payer and payer.lease.state is State.STARTING and not payer.past_starting.is_set():
                await self._clock.sleep(RETRY_MS, payer.past_starting)  # Its seller has not heard yet.
            else:
                if leader and (saved := leader.checkpoints[leader.skipped :]):
                    await self._files.borrow_checkpoint(saved[0].tree)
                    self._record.tell("it has saved no checkpoint, and goes on from rank 0's")
                self._take(self._buyer.lease(bid.current[run.rank]))
        else:
            await self._alarm.sleep()
        return None

    def _take(self, lease: Lease) -> None:
        cards, rate = f"{lease.agreement.size.cards} x {lease.gpu}", short_usd(lease.agreement.rate)
        told = f"leased {cards} from {short_id(lease.agreement.seller)}, at ${rate} an hour"
        self._record.save(
            told + reason_for(self._preference, lease.agreement),
            leases=(*self._record.run.leases, lease.id),
            allowance=None,
            is_resumed=self._record.run.skipped < len(self._record.run.checkpoints),
            has_unsaved_volumes=self._record.run.order.writes_volumes,
        )


def _came_to_nothing(lease: Lease) -> bool:
    return lease.started_ms is None or (lease.billed_ms < _AT_ONCE_MS and lease.reason != Reason.COMPLETED)
