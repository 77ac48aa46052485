"""How a seller's leases have gone, as a buyer saw it and as its hub did."""

from fractions import Fraction
from typing import NamedTuple

from gpumarket.lease.end import Reason
from gpumarket.lease.lease import Lease, Role


class Counts(NamedTuple):
    finished: int = 0
    dropped: int = 0


class Standing(NamedTuple):
    own: Counts
    hub: Counts | None  # None with no hub, or while it does not answer.
    buyers: int = 0  # How many keys paid for the leases that the hub counts as finished.

    @property
    def reliability(self) -> Fraction | None:
        """The lower of the two shares, so that no count at the hub outweighs what the buyer saw itself."""
        known = [counts for counts in (self.own, self.hub) if counts and sum(counts)]
        return min((Fraction(counts.finished, sum(counts)) for counts in known), default=None)


def outcome_for_buyer(lease: Lease) -> str | None:
    """The field of `Counts` that a lease adds to. It goes by what the buyer did and saw, where it can."""
    if lease.role is not Role.BUYER or not (lease.ended and lease.granted):
        return None
    was_released = lease.buyer_end is not None and lease.buyer_end.reason in (Reason.RELEASED, Reason.BUDGET)
    if was_released or lease.reason == Reason.COMPLETED or lease.served_ms >= lease.agreement.cap_ms:
        return "finished" if lease.served_ms and not lease.gated else None
    never_ran = lease.reason == Reason.FAILED and lease.agreement.limits.for_job  # As with a mistyped image.
    return None if lease.reason == Reason.UNPAID or never_ran else "dropped"
