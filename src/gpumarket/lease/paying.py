"""What a buyer means to do with a lease, as a table beside that of the lease itself."""

from enum import StrEnum

from gpumarket.lease.end import Reason


class Paying(StrEnum):
    ACTIVE = "active"  # It asks for the start, and then signs for what is served.
    AWAITING_JOB = "awaiting job"  # The seller has taken "start", and bills once the job's container runs.
    LEAVING = "leaving"  # It pays for what was served, and releases the lease.
    ABANDONED = "abandoned"  # It was still starting, and nobody waits for it any more.
    FAILED = "failed"  # This node's own code raised.


class Cue(StrEnum):
    JOB_AWAITED = "job awaited"
    DISMISS = "dismiss"
    ABANDON = "abandon"
    FAIL = "fail"


_AT_ONCE = {Cue.ABANDON: Paying.ABANDONED, Cue.FAIL: Paying.FAILED}

TABLE: dict[Paying, dict[Cue, Paying]] = {
    Paying.ACTIVE: {Cue.JOB_AWAITED: Paying.AWAITING_JOB, Cue.DISMISS: Paying.LEAVING, **_AT_ONCE},
    Paying.AWAITING_JOB: {Cue.DISMISS: Paying.LEAVING, **_AT_ONCE},
    Paying.LEAVING: _AT_ONCE,
    Paying.ABANDONED: {},
    Paying.FAILED: {},
}

# In these it ends the lease without asking the seller first.
ENDS_AS = {Paying.ABANDONED: Reason.LOST, Paying.FAILED: Reason.FAILED}


def after(state: Paying, cue: Cue) -> Paying:
    """Cues come from several tasks, so one that is too late changes nothing."""
    return TABLE[state].get(cue, state)
