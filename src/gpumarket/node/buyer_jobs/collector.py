"""Brings home what a job has left at its seller: its log, checkpoint, volumes and results."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from attrs import define

from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.job import KEEP_RESULTS_MS, RAN_ITS_COURSE, Cause, JobState, JobStatus
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.jobs.trees import KEPT_CHECKPOINTS
from gpumarket.node.buyer_jobs.attempt import Attempt
from gpumarket.node.buyer_jobs.job_files import JobFiles
from gpumarket.node.buyer_jobs.job_record import JobRecord
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import CannotDo
from gpumarket.store.database import StoreError

_CHECKPOINTED = (None, Cause.EXIT, Cause.PREEMPTED, Reason.LOST, Reason.TERM, Reason.BUDGET, Reason.UNPAID)


@define(eq=False, slots=False)
class Collector:
    """For one job whose container has stopped. It lets the seller delete only what has come home or is not wanted."""

    _clock: Clock
    _files: JobFiles
    _record: JobRecord

    @property
    def _run(self) -> Run:
        return self._record.run

    async def copy_what_it_saved(self, attempt: Attempt, told: JobStatus, patience_ms: int) -> None:
        with suppress(CannotDo):
            await attempt.retry(attempt.copy_log, patience_ms)
            if told.cause in _CHECKPOINTED and not self._run.order.is_pooled:
                await attempt.move(
                    "checkpoint", partial(self._files.copy_checkpoint, attempt.client), patience_ms
                )
        await self._save_volumes(attempt, patience_ms)

    async def collect(self, attempt: Attempt, has_run: bool) -> None:
        """For as long as the seller keeps the results."""
        patience_ms = KEEP_RESULTS_MS - max(0, self._clock.now_ms() - self._run.events[-1].at_ms)
        try:
            told = await attempt.retry(partial(attempt.client.call, "status"), patience_ms)
            ran_its_course = told.state is JobState.COMPLETED or told.cause in RAN_ITS_COURSE
            was_out_of_reach = self._run.status.cause in (Reason.LOST, Reason.UNPAID)
            if ran_its_course and was_out_of_reach:
                self._record.end(told)
            await attempt.retry(attempt.copy_log, patience_ms)
            if told.state.is_final:
                await self._save_volumes(attempt, patience_ms)
            if self._run.results == "waiting":
                self._record.save(results=await self.fetch(attempt, patience_ms))
            is_wanted = self._run.results == "left" or self._run.has_unsaved_volumes
            last, patience_ms = ("status", 0) if is_wanted else ("done", patience_ms)
            # Its user's next job may want the same cards.
            await attempt.retry(partial(attempt.client.call, last, untilFree=True), patience_ms)
        except StoreError:
            raise
        except CannotDo as error:
            is_gone = error.code in ("no_answer", "unknown_job", "deleted")
            if self._run.results == "waiting" and is_gone and not has_run:
                self._record.save(results=None)
            elif self._run.results == "waiting":
                self._record.save(
                    f"the results were not fetched: {error}", results="lost" if is_gone else "left"
                )
        await self.tidy()
        self._record.save(finished=True)

    async def fetch(self, attempt: Attempt, patience_ms: int) -> str | None:
        if self._run.order.is_pooled:
            return None
        if outputs := self._run.order.outputs:
            await attempt.move("results", partial(attempt.client.get, "out", Path(outputs)), patience_ms)
            return "fetched"
        return "left" if await attempt.retry(attempt.client.has_results, patience_ms) else None

    async def tidy(self) -> None:
        with suppress(CannotDo):
            await self._files.tidy(keeping=1 if self._run.state is JobState.COMPLETED else KEPT_CHECKPOINTS)

    async def _save_volumes(self, attempt: Attempt, patience_ms: int) -> None:
        """The job has stopped, so this copy is the last."""
        if self._run.has_unsaved_volumes:
            try:
                await attempt.move("volume", partial(self._files.copy_volumes, attempt.client), patience_ms)
                self._record.save(has_unsaved_volumes=False)
            except StoreError:
                raise
            except CannotDo as error:
                self._record.tell(f"its last changes to its volumes have not come home: {error}")
