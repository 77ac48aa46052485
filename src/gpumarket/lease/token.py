"""A named token of the API: what its holder may do, and how much it may rent."""

from dataclasses import dataclass
from enum import StrEnum

from gpumarket.lease.lease import Lease, Role


class Scope(StrEnum):
    READ = "read"
    BUY = "buy"
    SELL = "sell"


@dataclass(frozen=True, slots=True)
class Token:
    name: str
    digest: str  # Of its secret, which is not kept.
    scopes: frozenset[Scope]
    budget: int | None  # Micro-dollars, over its whole life.
    max_cards: int | None  # At one time.
    created_ms: int
    revoked: bool = False
    max_priority: int | None = 0  # A bid that states more counts as having this.
    suspended: bool = False  # It comes from a backup, and may have been revoked since.
    # The store keeps these two.
    claimed: int = 0  # What its leases have cost, and what is set aside for those that run.
    paid: int = 0

    def reaches(self, lease: Lease) -> bool:
        return Scope.SELL in self.scopes if lease.role is Role.SELLER else lease.sponsor.token == self.name
