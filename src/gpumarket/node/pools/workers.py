"""Keeps a pool's workers: it places a bid for each, notices those that go, and gives up on what keeps crashing."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, Protocol

import trio
from attrs import define

from gpumarket.lease.bid import CANCELLED, Bid, BidState, Ending
from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.job import Cause, JobState
from gpumarket.lease.jobs.trees import Attachments
from gpumarket.lease.pool import PoolKind, Revision, bid_for_a_worker
from gpumarket.lease.reliability import Blame
from gpumarket.node.bidding.bids import Bids
from gpumarket.node.buyer.buyer import Buyer
from gpumarket.node.buyer_jobs.registry import JobRegistry
from gpumarket.node.pools.record import PoolRecord
from gpumarket.node.pools.worker import Worker, WorkerState
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import short_id
from gpumarket.records.units import format_duration

log = logging.getLogger(__name__)

MAX_CRASHES = 3
# For a worker that the pool lets go. One whose lease has ended has its seller's notice.
DRAIN_WITHIN_MS = 300_000
GIVEN_UP_MS = 60_000  # Of silence.
BARRED_FOR_MS = 600_000
HUNG_MS = 30_000  # In which a server that was ready answers no probe, and has no request.
SECRETS_LOST = "this node has restarted, and secrets are not kept. Give the same command again."

_LOOK_EVERY_MS, _LOOK_AT_STARTS_EVERY_MS = 250, 100
_VERDICT_WITHIN_MS = 15_000
_LONGEST_PAUSE_MS = 600_000
_OUTPUT_BYTES = 4000
_MOST_BREAKS = 10
_NO_FAULT_OF_ITS_OWN = (
    *(Cause.PREEMPTED, Cause.STALLED, Cause.SANDBOX),
    *(Reason.LOST, Reason.UNPAID, Reason.BUDGET, Reason.TERM, Reason.RECLAIMED),
)


class Work(Protocol):
    """What an endpoint or a batch does with its workers."""

    def steer(self) -> None:
        """Called after each look at them, until the pool ends."""

    async def use(self, worker: Worker) -> None:
        """Runs while that one is connected."""

    def note_crash(self, worker: Worker, detail: str) -> bool:
        """Whether it counts towards giving up."""

    def give_up(self, ending: Ending) -> None:
        """The current revision cannot be run."""

    def final_fields(self) -> dict[str, Any]:
        """What is saved with the pool as it finishes."""


@define(eq=False, slots=False)
class Workers:
    """Owns one pool's bids. When the pool has ended, it is finished only once none of them is left."""

    _clock: Clock
    _bids: Bids
    _jobs: JobRegistry
    _buyer: Buyer
    _waiting: Callable[[str], Ending | None]  # What stands in a bid's way.
    _record: PoolRecord

    def __attrs_post_init__(self) -> None:
        self._workers: list[Worker] = []
        self._judged: set[Worker] = set()
        self._working: set[Worker] = set()
        self._shunned: deque[str] = deque(maxlen=16)  # Sellers at which a worker has failed.
        self._barred: dict[str, int] = {}  # Those that were at fault themselves, each with until when.
        self._paused_until_ms = 0
        self._noun = "replica" if self._record.pool.kind is PoolKind.ENDPOINT else "worker"
        for bid in self._bids.live():
            if bid.order.pool == self._record.pool.id:
                self._take(bid)
        self._has_had_a_card = bool(self._record.pool.events)

    def __iter__(self) -> Iterator[Worker]:
        return iter(self._workers)

    def start_afresh(self) -> None:
        """With a new revision."""
        self._has_had_a_card, self._paused_until_ms = self._record.pool.has_served, 0

    def ready(self) -> list[Worker]:
        return [each for each in self._workers if each.is_ready]

    def staying(self, revision: int) -> list[Worker]:
        return [each for each in self._workers if each.revision == revision and each.leaving_ms is None]

    def obstacle(self) -> str | None:
        """What keeps it from having all the workers that it wants."""
        if self._lacks_secrets(self._record.pool.current):
            return SECRETS_LOST
        for worker in self._workers:
            if worker.state is WorkerState.WAITING and self._clock.steady_ms() - worker.created_ms > 1000:
                why = self._waiting(worker.bid_id)
                return why.detail if why else "no card that matches is free."
        return None

    def resize(self, revision: Revision, least: int, most: int) -> None:
        """Those that cost the most to lose are let go last."""
        staying = self.staying(revision.number)
        present = [each for each in staying if not each.is_missing]
        if sum(each.is_ready for each in staying) >= most:
            for worker in staying:
                if worker.is_missing:
                    worker.leave()
        present.sort(key=lambda each: (each.is_ready, each.seller is not None, each.busy, -each.created_ms))
        for worker in present[: max(0, len(present) - most)]:
            worker.leave()
        # Whether one that has just exited is worth replacing is known in a moment.
        in_doubt = sum(self._awaits_verdict(each) for each in self._workers)
        is_paused = present and self._clock.steady_ms() < self._paused_until_ms
        if not (is_paused or self._lacks_secrets(revision)):
            for _ in range(min(8, least - len(present) - in_doubt, 2 * least + 1 - len(staying))):
                self._add(revision)

    def dismiss(self, worker: Worker, why: str) -> None:
        """For a fault of its seller's."""
        self._record.try_to_save(f"{self._noun} {worker.name} is let go: {why}")
        self._bar(worker)
        if worker.seller:
            self._buyer.records.note(worker.seller, Blame.FAULT)
        worker.leave()

    def note_works(self, worker: Worker) -> None:
        """Its revision works here, so the sellers at which that has crashed were at fault."""
        if worker.seller and worker not in self._working:
            self._working.add(worker)
            self._jobs.note_works(worker.run, worker.seller)
        self._note_health()

    def _note_health(self) -> None:
        self._paused_until_ms = 0
        if self._record.pool.crashes:
            self._record.try_to_save(crashes=0)

    async def run(self, work: Work) -> None:
        """Until the pool is finished."""
        record = self._record
        async with trio.open_nursery() as nursery:
            while not record.pool.finished:
                try:
                    self._look(work, nursery)
                except CannotDo as error:
                    log.warning("a pool waits: %s", error)
                    await self._clock.sleep(1000)
                is_starting = any(each.seller and not each.client for each in self._workers)
                pause_ms = (
                    _LOOK_AT_STARTS_EVERY_MS if is_starting else _LOOK_EVERY_MS if self._workers else 1000
                )
                await record.alarm.sleep(0 if record.pool.finished else pause_ms)
            nursery.cancel_scope.cancel()

    def _look(self, work: Work, nursery: trio.Nursery) -> None:
        record = self._record
        for worker in [*self._workers]:
            worker.look()
            self._follow(worker, work.use, nursery)
            self._judge(worker, work)
            self._retire(worker)
        if not record.pool.ending and self._clock.now_ms() >= (record.pool.until_ms or float("inf")):
            record.end(Ending(Reason.TERM, "its time was up."))
        if not record.pool.ending:
            self._require_a_card(work)
        if not record.pool.ending:
            work.steer()
        elif not self._workers:
            record.save(finished=True, finished_ms=self._clock.now_ms(), **work.final_fields())

    def _follow(
        self, worker: Worker, use: Callable[[Worker], Awaitable[None]], nursery: trio.Nursery
    ) -> None:
        """Brings it up to its bid, its lease and its job."""
        runner, bid = self._jobs.runners.get(worker.run.id), self._bids.latest(worker.bid_id)
        worker.run = run = runner.run if runner else self._jobs.find(worker.run.id)
        lease = self._buyer.lease(run.leases[-1]) if runner and run.leases and not run.allowance else None
        if lease and worker.seller != lease.agreement.seller:
            self._record.try_to_save(
                f"{self._noun} {worker.name} starts at {short_id(lease.agreement.seller)}"
            )
            self._has_had_a_card |= worker.revision == self._record.pool.current.number
        if runner:
            worker.seller = lease.agreement.seller if lease else None
        if self._record.pool.ending or bid.ending == CANCELLED or run.cancelled:
            worker.leave()
        elif run.state.is_final or bid.finished or (lease and lease.ended and lease.started_ms is not None):
            worker.leave((lease and lease.reason) or run.status.cause or Reason.FAILED)
        elif run.state is JobState.RUNNING and not (run.status.is_setting_up or worker.client):
            worker.client = self._jobs.client(run)
            nursery.start_soon(worker.keep_connected, use)

    def _judge(self, worker: Worker, work: Work) -> None:
        """Once for each worker that fails or is lost."""
        run, within_ms = worker.run, worker.settings.ready_within_ms
        if worker in self._judged or worker.is_dismissed or self._record.pool.ending:
            return
        if worker.leaving_ms is None:
            is_idle = worker.ready_since_ms is not None and not worker.busy
            if worker.silent_ms >= GIVEN_UP_MS:
                self.dismiss(worker, "its seller does not answer.")
            elif worker.breaks >= _MOST_BREAKS:
                self.dismiss(worker, "its connection keeps breaking.")
            elif worker.tunnel and worker.unanswered_ms >= (
                min(within_ms, HUNG_MS) if is_idle else within_ms
            ):
                worker.leave()
                waited = format_duration(round(worker.unanswered_ms, -3))
                self._note_crash(worker, work, f"it was not ready for {waited}: {worker.problem}")
            return
        if self._awaits_verdict(worker):
            return
        if not run.leases and run.status.cause in (Reason.BUDGET, "revoked"):
            self._record.end(Ending(run.status.cause, run.status.detail or ""))
        elif run.state is JobState.COMPLETED:
            self._note_crash(worker, work, "it exited with 0, but must keep running.")
        elif run.state is JobState.FAILED and run.status.cause not in _NO_FAULT_OF_ITS_OWN:
            self._note_crash(worker, work, run.status.detail or "")
        else:
            self._record.try_to_save(
                f"{self._noun} {worker.name} leaves: its lease has ended ({worker.ending})."
            )
            if run.status.cause in (Cause.SANDBOX, Cause.STALLED):
                self._bar(worker)
            elif worker.ready_since_ms is not None:  # The crashes beside it were the doing of other sellers.
                self._note_health()
            if payer := run.leases and self._buyer.payer(run.leases[-1]):
                payer.nudge()
        self._judged.add(worker)

    def _awaits_verdict(self, worker: Worker) -> bool:
        if worker.leaving_ms is None or worker.run.state.is_final or worker in self._judged:
            return False
        is_own_doing = worker.ending in (Reason.COMPLETED, Reason.FAILED) and not worker.is_dismissed
        return is_own_doing and self._clock.steady_ms() - worker.leaving_ms < _VERDICT_WITHIN_MS

    def _note_crash(self, worker: Worker, work: Work, detail: str) -> None:
        pool = self._record.pool
        counts = work.note_crash(worker, detail) and worker.revision == pool.current.number
        output = self._last_output(worker) if counts else pool.output
        self._record.save(
            f"{self._noun} {worker.name} failed: {detail}", crashes=pool.crashes + counts, output=output
        )
        self._shunned.append(worker.seller or "")
        if (crashes := pool.crashes + counts) < MAX_CRASHES or not counts:
            return
        others = [each for each in self.staying(pool.current.number) if each.seller]
        if any(each.is_ready for each in others):
            self._bar(worker)
        if others:
            self._paused_until_ms = self._clock.steady_ms() + min(_LONGEST_PAUSE_MS, 2**crashes * 2000)
        else:
            work.give_up(Ending("crashed", f"{crashes} {self._noun}s in a row failed. The last: {detail}"))

    def _bar(self, worker: Worker) -> None:
        now_ms = self._clock.now_ms()
        still = [each for each in self._barred.items() if each[1] > now_ms]
        self._barred = dict([*still[-64:], (worker.seller or "", now_ms + BARRED_FOR_MS)])

    def _last_output(self, worker: Worker) -> str:
        output, offset, tail = self._jobs.log(worker.run, max(0, len(worker.run.leases) - 1)), 0, b""
        try:
            while chunks := output.read(offset, 2**22):
                offset = chunks[-1].end
                tail = (tail + b"".join(each.data for each in chunks))[-_OUTPUT_BYTES:]
        except OSError as error:
            log.warning("a worker's output cannot be read: %s", error)
        return tail.decode(errors="replace")

    def _retire(self, worker: Worker) -> None:
        if worker.leaving_ms is None:
            return
        gone_ms = self._clock.steady_ms() - worker.leaving_ms
        pool, bid = self._record.pool, self._bids.latest(worker.bid_id)
        is_stopped = pool.ending and pool.ending.reason != Reason.BUDGET
        is_drained = is_stopped or not (worker.busy and worker.tunnel) or gone_ms > DRAIN_WITHIN_MS
        if is_drained:
            worker.link.cancel()
        # A seller that says that the lease has ended must not go on being paid if it has not.
        if (is_drained if worker.is_dismissed else gone_ms > 2000) and bid.state is not BidState.CANCELLED:
            bid = self._bids.withdraw(bid)
        if is_drained and bid.finished and (worker.is_dismissed or worker in self._judged or pool.ending):
            self._workers.remove(worker)
            self._judged.discard(worker)
            self._working.discard(worker)
            self._record.alarm.ring()

    def _require_a_card(self, work: Work) -> None:
        """Gives up if no card turns up in time, at its start or in a rollout. Otherwise it waits for ever."""
        pool, now_ms = self._record.pool, self._clock.steady_ms()
        staying = self.staying(pool.current.number)
        if (self._has_had_a_card and not pool.previous) or any(
            self._bids.latest(each.bid_id).current for each in staying
        ):
            return
        if staying and now_ms - staying[0].created_ms > pool.settings.wait_ms:
            work.give_up(
                self._waiting(staying[0].bid_id) or Ending("no_match", "no card that matches was free.")
            )

    def _lacks_secrets(self, revision: Revision) -> bool:
        return bool(revision.order.get("secrets")) and revision.number not in self._record.secrets

    def _add(self, revision: Revision) -> None:
        pool = self._record.pool
        order = bid_for_a_worker(revision.order) | {"pool": pool.id, "revision": revision.number}
        order |= {"spread": pool.kind is PoolKind.ENDPOINT, "shunned": [*self._shunned]}
        missing = (each.seller for each in self._workers if each.is_missing)
        order["barred"] = dict.fromkeys(missing, self._clock.now_ms() + GIVEN_UP_MS) | self._barred
        attached = Attachments(
            revision.trees, (), revision.setup_files, self._record.secrets.get(revision.number, {})
        )
        self._take(self._bids.place(order, None, pool.token, attached))

    def _take(self, bid: Bid) -> None:
        pool, number = self._record.pool, bid.order.revision
        known = pool.previous if pool.previous and pool.previous.number == number else pool.current
        run = self._jobs.find(bid.jobs[0])
        worker = Worker(self._clock, self._record.alarm.ring, bid.id, number, known.settings, run)
        worker.seller = self._buyer.lease(bid.current[0]).agreement.seller if bid.current else None
        if known.number != number:
            worker.leave()
        self._workers.append(worker)
