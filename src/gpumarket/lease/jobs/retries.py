"""Whether a job that has stopped is tried again."""

from collections.abc import Sequence

from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.job import Cause, JobStatus
from gpumarket.lease.jobs.order import Run
from gpumarket.lease.lease import Lease

MAX_LEASES = 20  # That ran.
# They cost nothing, and are the seller's doing. Without --retry, only the first few may be at the same seller.
MAX_FALSE_STARTS, FEW_FALSE_STARTS = 32, 3
# A seller can make these up, for nothing. So a few more are asked, unless it has served this buyer before.
UNCHECKED, MAX_OPINIONS = (Cause.IMAGE, Cause.COMMAND), 5
# A resumed job that fails within this, and has saved nothing, may have a bad checkpoint.
AT_ONCE_MS = 180_000

_QUICK_MS = 30_000  # A failure that took longer has fetched an image, which each further seller would too.
_SELLERS_DOING = (Cause.PREEMPTED, Cause.STALLED, Cause.SANDBOX, Reason.LOST)


def may_fall_back(run: Run, status: JobStatus, lease: Lease) -> bool:
    """On an earlier checkpoint. A job whose very first one fails begins again, unless its user named that one."""
    if not run.is_resumed or status.cause != Cause.EXIT or lease.billed_ms > AT_ONCE_MS:
        return False
    if run.cancelled or run.is_last_try or run.order.lease:
        return False
    return run.skipped + 1 < len(run.checkpoints) or (
        run.checkpoints[-1].number == 1 and not run.order.resume
    )


def left_for_a_retry(
    run: Run, status: JobStatus, leases: Sequence[Lease], *, has_other: bool, is_trusted: bool
) -> tuple[int | None, int | None] | None:
    """The time and the money that are left for another lease, if it is to have one.

    `has_other` is whether a seller that it has not tried is in the book."""
    last, false_starts = leases[-1], sum(lease.started_ms is None for lease in leases)
    may = run.order.retry or (last.started_ms is None and (has_other or false_starts < FEW_FALSE_STARTS))
    was_quick = last.started_ms is None and last.updated_ms - last.agreement.record.created_ms < _QUICK_MS
    is_doubted = was_quick and has_other and not is_trusted and false_starts < MAX_OPINIONS
    if not (
        (may and status.cause in _SELLERS_DOING)
        or (is_doubted and status.cause in UNCHECKED)
        or may_fall_back(run, status, last)
    ):
        return None
    if run.cancelled or run.is_last_try or run.order.lease:
        return None
    if false_starts >= MAX_FALSE_STARTS or len(leases) - false_starts >= MAX_LEASES:
        return None
    limits, spans_ms = run.order.limits, [lease.most_ms for lease in leases]
    spent = sum(lease.agreement.value(span_ms) for lease, span_ms in zip(leases, spans_ms, strict=True))
    left = (limits.term_ms and limits.term_ms - sum(spans_ms), limits.budget and limits.budget - spent)
    return None if any(each is not None and each <= 0 for each in left) else left
