"""Drives one job on the buyer: it rents, tries, rents again if it may, and brings the results home.

Each step is saved before the next, and can be taken again, so a restart takes it up where it was.
"""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import trio
from attrs import define

from gpumarket.jobs.log import Log
from gpumarket.lease.end import Reason
from gpumarket.lease.intent import job_intent
from gpumarket.lease.jobs.job import (
    IMAGE,
    Cause,
    JobState,
    JobStatus,
    status_after,
)
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.jobs.retries import UNCHECKED, left_for_a_retry, may_fall_back
from gpumarket.lease.lease import Lease
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer_jobs.attempt import RETRY_MS, Attempt
from gpumarket.node.buyer_jobs.bid_link import BidLink
from gpumarket.node.buyer_jobs.blame import JobBlame
from gpumarket.node.buyer_jobs.collector import Collector
from gpumarket.node.buyer_jobs.job_client import NewJobClient
from gpumarket.node.buyer_jobs.job_files import JobFiles
from gpumarket.node.buyer_jobs.job_history import JobHistory
from gpumarket.node.buyer_jobs.job_record import JobRecord
from gpumarket.node.buyer_jobs.renter import Renter
from gpumarket.node.core.faults import INTERNAL, INTERNAL_DETAIL
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.errors import CannotDo
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

_PATIENCE_MS = 30_000
_BRIEFLY_S = 5


@define(eq=False, slots=False)
class Runner:
    """Owns one ordered job across all its leases. It leaves no lease running, and they share one budget."""

    _clock: Clock
    _store: Store
    _job_folder: Path
    _new_client: NewJobClient
    _buyer: Buyer
    _bid_link: BidLink
    _history: JobHistory
    _blame: JobBlame
    _files: JobFiles
    record: JobRecord

    def __attrs_post_init__(self) -> None:
        self._lease = self._buyer.lease
        self.attempt: Attempt | None = None
        self._folder = self._job_folder / self.run.id
        self._alarm = Alarm(self._clock)
        self._has_failed = False
        self._save, self._tell, self._end = self.record.save, self.record.tell, self.record.end
        self._collector = Collector(self._clock, self._files, self.record)
        self.renter = Renter(
            self._clock,
            self._store,
            self._buyer,
            self._bid_link,
            self._history,
            self._files,
            self.record,
            self._alarm,
        )

    @property
    def run(self) -> Run:
        return self.record.run

    def notice(self) -> None:
        """Its lease has changed, or it has been cancelled."""
        self._alarm.ring()
        if self.attempt:
            self.attempt.notice()

    def cancel(self) -> None:
        self._save(cancelled=True)
        self.notice()

    def forbid_retries(self) -> None:
        self._save(is_last_try=True)

    def fail(self) -> None:
        self._has_failed = True
        for lease in self._buyer.live():
            is_its_own = (lease.intent or "").startswith(job_intent(self.run.id))
            if is_its_own and (payer := self._buyer.payer(lease.id)):
                payer.dismiss()

    async def drive(self) -> None:
        while not self.run.finished:
            try:
                if self._has_failed:
                    self._give_up()
                elif self.run.state.is_final:
                    self.record.timeline.enter("results", self._clock.steady_ms())
                    has_run = self._lease(self.run.leases[-1]).started_ms is not None
                    await self._collector.collect(self.attempt or self._attempt(), has_run)
                elif self.run.allowance:
                    self.record.timeline.enter("finding", self._clock.steady_ms())
                    if status := await self.renter.step():
                        await self._collector.tidy()
                        self._end(status, finished=True)
                else:
                    await self._try()
            except StoreError as error:
                log.warning("a job waits, since it cannot be saved: %s", error)
                await self._clock.sleep(RETRY_MS)

    def _give_up(self) -> None:
        """A job that has ended keeps its outcome, and its seller keeps its results."""
        if self.run.state.is_final:
            return self._save(
                INTERNAL_DETAIL,
                finished=True,
                results="left" if self.run.results == "waiting" else self.run.results,
            )
        if self.run.bid:
            self._bid_link.fail(self.run)
        return self._end(JobStatus.failure(INTERNAL, INTERNAL_DETAIL), finished=True)

    async def _try(self) -> None:
        """One try, on its latest lease. It ends the job, or leaves it with an allowance for another lease."""
        lease_id, attempt = self.run.leases[-1], self._attempt()
        failure = await self._follow(attempt)
        await self._stop(attempt)
        reason, never_ran = self._lease(lease_id).reason, self._lease(lease_id).started_ms is None
        is_in_a_hurry = self.run.cancelled and not self.run.has_unsaved_volumes
        patience_ms = 0 if is_in_a_hurry or reason == Reason.LOST else _PATIENCE_MS
        told = await (self._why_it_never_ran(attempt) if never_ran else attempt.last_status(patience_ms))
        if attempt.group and not failure and told and told.state is JobState.COMPLETED:
            # Before the copies and the bill, since its bid waits only briefly before it starts all ranks again.
            self._bid_link.report(self.run, told)
        # A short job is over before its lease is heard to run.
        is_empty = never_ran and told is not None and told.state is JobState.FAILED and told.exit_code is None
        if is_empty:
            self._save(has_unsaved_volumes=False)
        elif told:
            await self._collector.copy_what_it_saved(attempt, told, patience_ms)
        if told or not never_ran:
            await self._settle()
        reason = Reason.RELEASED if self.run.cancelled else reason
        status = failure or told or status_after(reason, self._lease(lease_id).why)
        if status.state is JobState.COMPLETED:  # Only now known, if the lease's end was heard first.
            self._history.note_run(self.run, self.record.timeline.spans(self._clock.steady_ms())["running"])
        leases = [*map(self._lease, self.run.leases)]
        had_notice = bool(told and attempt.client.terms.notice_ms)
        self._blame.note_try(self.run, leases[-1], status, had_notice=had_notice)
        allowance = await (self._bid_retries(status) if self.run.bid else self._retries(status, leases))
        if not allowance:
            await self._collector.tidy()  # Whoever sees it end may look into its checkpoint's folder.
            status = self._bid_link.final_status(self.run, status) if self.run.bid else status
            return self._end(status, results="waiting")
        results = "lost" if self._lease(lease_id).started_ms is not None else None
        if told:
            with suppress(CannotDo):  # What it had got to. The next try writes over it.
                results = None if is_empty else await self._collector.fetch(attempt, patience_ms)
                await attempt.retry(
                    partial(attempt.client.call, "done", untilFree=status.cause == Cause.EXIT), 0
                )
        return self._note_retry(status, leases[-1], results, allowance)

    async def _follow(self, attempt: Attempt) -> JobStatus | None:
        """Until the job or its lease is over. Returns a failure that the seller does not know of."""
        lease_id, before = self.run.leases[-1], self.record.timeline.spans(self._clock.steady_ms())
        if self.run.state is JobState.PENDING:
            of_group = attempt.group and self._bid_link.warning(self.run, attempt.group)
            for warning in filter(None, (self.run.order.warning_for(attempt.client.terms), of_group)):
                self._tell(warning)
        failure = await attempt.follow(self._lease(lease_id).agreement.terms.voucher_every_ms, self._goes_on)
        self._note_times(attempt, before)
        # Its bid is told at once, since the other ranks are billed. A job that is alone, and may fall back on an
        # earlier checkpoint, waits until its last one has come.
        is_over = failure or self.run.cancelled or attempt.status.state.is_final
        may_wait = attempt.group is None and may_fall_back(self.run, attempt.status, self._lease(lease_id))
        if self.run.bid and is_over and not may_wait:
            self._bid_link.report(self.run, failure or attempt.status)
        return failure

    async def _stop(self, attempt: Attempt) -> None:
        """If it still runs. A lease that its user rented beforehand outlives it."""
        if attempt.status.state.is_final or (lease := self._lease(self.run.leases[-1])).ended:
            return
        if self.run.order.lease:
            with suppress(CannotDo):
                await attempt.retry(
                    partial(attempt.client.call, "cancel"), lease.agreement.terms.credit_window_ms
                )
        else:
            await self._buyer.release(lease)

    def _note_retry(
        self, status: JobStatus, lease: Lease, results: str | None, allowance: tuple[int | None, int | None]
    ) -> None:
        """Tells its user what the last try has lost, and where the next one starts from."""
        if results in ("lost", "left"):
            why = ", since there is no --out" if results == "left" else ""
            self._tell(f"what this try put into /out is lost{why}")
        if self.run.has_unsaved_volumes and lease.started_ms is not None:
            self._tell("what this try wrote to its volumes since their last copy is lost")
        falls_back = may_fall_back(self.run, status, lease)
        which = "an earlier" if self.run.skipped or falls_back else "its last"
        has_one = self.run.skipped + falls_back < len(self.run.checkpoints)
        again = f"from {which} checkpoint" if has_one else "from the start"
        how = "Its checkpoint may be at fault, so it runs again" if falls_back else "It goes on elsewhere"
        how = "That is only its seller's word, so another is asked" if status.cause in UNCHECKED else how
        gap = self._bid_link.gap_in_words(self.run) if self.run.bid else None
        self.attempt = None
        self._save(
            f"{status.detail or 'its group broke up.'} " + (f"{gap}." if gap else f"{how}, {again}."),
            status=JobStatus(),
            allowance=allowance,
            skipped=self.run.skipped + falls_back,
        )

    async def _why_it_never_ran(self, attempt: Attempt) -> JobStatus | None:
        """Its seller has nothing of it that is worth a wait, unless it ran too briefly to be seen."""
        lease = self._lease(self.run.leases[-1])
        if lease.buyer_end and lease.buyer_end.reason in (Reason.FAILED, Reason.LOST):
            return None
        has_run = lease.reason == Reason.COMPLETED or attempt.status.state is JobState.RUNNING
        with trio.move_on_after(float("inf") if has_run or self.run.order.lease else _BRIEFLY_S):
            return await attempt.last_status(0 if self.run.cancelled else _PATIENCE_MS)
        return None

    async def _retries(self, status: JobStatus, leases: list[Lease]) -> tuple[int | None, int | None] | None:
        sellers = [lease.agreement.seller for lease in leases]
        has_other = leases[-1].started_ms is None and await self._buyer.chooser.has_other(
            self.run.order.request, sellers
        )
        is_trusted = self._buyer.records.is_trusted(sellers[-1])
        return left_for_a_retry(self.run, status, leases, has_other=has_other, is_trusted=is_trusted)

    def _note_times(self, attempt: Attempt, before: Mapping[str, int]) -> None:
        """A short job is over before it is seen to run."""
        self.record.timeline.enter("results", now_ms := self._clock.steady_ms())
        spans, lease = self.record.timeline.spans(now_ms), self._lease(self.run.leases[-1])
        if not self.run.order.lease:
            seen_ms = sum(spans[name] - before[name] for name in ("setup", "running"))
            self.record.timeline.move(lease.billed_ms - seen_ms, "starting", "running")
        has_image = lease.started_ms is not None and attempt.status.cause not in (Cause.SETUP, Cause.SANDBOX)
        if has_image and not self.run.order.spec.no_cache:
            self._history.note_image(self.run, lease.agreement.seller, attempt.image_ms)

    def _goes_on(self, status: JobStatus) -> bool:
        payer, lease = self._buyer.payer(self.run.leases[-1]), self._lease(self.run.leases[-1])
        if status.has_talked and self.run.bid:
            with suppress(StoreError):
                self._bid_link.note_talk(self.run)
        if attempt := self.attempt:
            self.record.timeline.enter(attempt.phase, self._clock.steady_ms())
            self._end_if_idle(attempt)
            if payer:
                payer.moving_ms, payer.excused_ms = attempt.pace.moving_ms, attempt.excused_ms
        if status.state is not JobState.PENDING and self.run.state is JobState.PENDING:
            if payer and lease.started_ms is None:
                payer.nudge()
            # Its user may close the lid on hearing that it runs, so a prepayment must have arrived by then.
            is_safe = not self.run.order.prepay_ms or payer is None or payer.is_prepaid
            if status.state is JobState.RUNNING and lease.started_ms is not None and is_safe:
                with suppress(StoreError):
                    what = "its set-up command runs" if status.is_setting_up else "the container runs"
                    self._save(what, status=status._replace(cpu_ms=None))
        elif self.run.status.is_setting_up and status.state is JobState.RUNNING and not status.is_setting_up:
            with suppress(StoreError):
                self._save("the container runs", status=status._replace(cpu_ms=None))
        return not (lease.ended or self.run.cancelled)

    def _end_if_idle(self, attempt: Attempt) -> None:
        idle_ms = self.run.order.idle_ms
        if (
            idle_ms
            and not self.run.cancelled
            and self._clock.steady_ms() - attempt.idleness.used_ms > idle_ms
        ):
            with suppress(StoreError):
                self._save(cancelled=True, was_idle=True)

    async def _settle(self) -> None:
        """A lease is never left running, and is given a moment for its bill to be final."""
        lease_id, clock = self.run.leases[-1], self._clock
        if self.run.order.lease:
            return
        until_ms = clock.steady_ms() + 3000
        if payer := self._buyer.payer(lease_id):
            payer.nudge()
        while not (lease := self._lease(lease_id)).settled and clock.steady_ms() < until_ms:
            await self._alarm.sleep(until_ms - clock.steady_ms())
        if not lease.ended:
            await self._buyer.release(lease)

    async def _bid_retries(self, status: JobStatus) -> tuple[None, None] | None:
        self._bid_link.report(self.run, status)
        while (again := self._bid_link.goes_again(self.run, status)) is None:
            await self._alarm.sleep()
            if self.run.cancelled:
                self._bid_link.report(self.run, status)
        return (None, None) if again else None

    def _attempt(self) -> Attempt:
        run = self.run
        client = self._new_client(self._lease(run.leases[-1]).agreement, run.number)
        output = Log(self._folder / f"log-{len(run.leases) - 1}")
        spec = replace(
            run.order.spec,
            group=self._bid_link.group(run) if run.bid else None,
            setup_files=self._files.setup_digest() if run.order.spec.setup else None,
            sent_image=run.trees[IMAGE].tree.digest if IMAGE in run.trees else None,
        )
        self.attempt = Attempt(
            self._clock,
            client,
            replace(run.order, spec=spec),
            output,
            self._files,
            self.record.secrets,
            self._tell,
            partial(self._bid_link.is_all_ready, run),
            partial(self._bid_link.newer_group, run),
        )
        return self.attempt
