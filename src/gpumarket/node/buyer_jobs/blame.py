"""Says whose fault it was when a try of a job ends, for its seller's track record."""

from attrs import define

from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.job import RAN_ITS_COURSE, Cause, JobState, JobStatus
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.lease import Lease
from gpumarket.lease.reliability import Blame
from gpumarket.node.buyer.preference import Suspicion
from gpumarket.node.buyer_jobs.job_history import JobHistory
from gpumarket.node.core.track_records import FALSE_START, SILENCE, TrackRecords


@define(eq=False, slots=False)
class JobBlame:
    """A job that fails is its buyer's error, and earns its seller nothing, until the same job works elsewhere."""

    _records: TrackRecords
    _history: JobHistory

    def note_try(self, run: Run, lease: Lease, status: JobStatus, *, had_notice: bool) -> None:
        seller = lease.agreement.seller
        if status.state is JobState.COMPLETED:
            self.note_works(run, seller)
        if status.cause in (*RAN_ITS_COURSE, Cause.IMAGE, Cause.COMMAND):
            self._records.note(seller, Blame.OWN_ERROR)
            if not run.is_resumed:  # Or its checkpoint may be at fault.
                how = Suspicion.NEVER_RAN if lease.started_ms is None else Suspicion.FAILED
                self._history.note_suspect(run, seller, how)
        elif run.order.lease:
            pass  # That one is counted when it ends.
        elif lease.started_ms is None:
            self._note_false_start(seller, status)
        else:
            self._records.note_end(lease, had_notice=had_notice)

    def note_works(self, run: Run, seller: str) -> None:
        for suspect, how in self._history.suspects(run).items():
            self._history.note_suspect(run, suspect, None)
            if suspect != seller:
                self._records.shift_blame(suspect)
                self._records.note_miss(suspect, FALSE_START if how is Suspicion.NEVER_RAN else SILENCE)

    def _note_false_start(self, seller: str, status: JobStatus) -> None:
        if status.cause == Cause.SANDBOX:
            self._records.note(seller, Blame.FAULT)
        if status.cause in (Cause.SANDBOX, Cause.STALLED, Cause.PREEMPTED, Reason.LOST):
            is_excused = status.cause == Cause.PREEMPTED or self._records.is_trusted(seller)
            self._records.note_miss(seller, SILENCE if is_excused else FALSE_START)
