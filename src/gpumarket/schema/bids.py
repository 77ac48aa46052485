"""The JSON of bids."""

from typing_extensions import TypedDict

from gpumarket.schema.fields import Instant, Usd
from gpumarket.schema.orders import BidOrderJson


class RankLinkJson(TypedDict):
    ranks: list[int]  # Two, the lesser first.
    latency_ms: float | None  # Of a round trip. Null if their sellers could not reach each other.
    out_bps: int | None  # Bits a second from the first to the second. Null if this link was not sampled.
    back_bps: int | None
    relayed: bool


class PlacementWarningJson(TypedDict):
    code: str  # no_network, unreachable, unmeasured or slow_links.
    detail: str


class OneMachineJson(TypedDict):
    count: int
    usd_per_hour: Usd
    detail: str


class PlacementJson(TypedDict):
    network: bool  # Its jobs have a private network.
    latency_ms: float | None  # The longest that was measured.
    bandwidth_bps: int | None  # The least that was measured.
    links: list[RankLinkJson]
    warnings: list[PlacementWarningJson]
    one_machine: OneMachineJson | None  # An ask that had as many cards as the whole group.


class BidJson(TypedDict):
    id: str
    state: str  # open, filled, cancelled or expired.
    reason: str | None  # Why it waits, or why it is over.
    detail: str | None
    order: BidOrderJson
    leases: list[str]  # All that it has been filled with, oldest first.
    current: list[str]  # Those that it holds now, by rank.
    priority: int  # That of its order, or the highest that its token may have.
    jobs: list[str]  # By rank.
    paid_usd: Usd
    created_at: Instant
    expires_at: Instant | None
    finished: bool  # It will rent no more, and holds no lease.
    token: str | None
    pool: str | None  # The id of the endpoint or batch whose worker it is.
    placement: PlacementJson | None  # Of a group, as it was last filled.


class BudgetJson(TypedDict):
    daily_usd: Usd | None
    spent_usd: Usd  # Signed for in the last 24 hours.
