"""A standing bid: what its user wants, and how far the node has got with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import PurePath
from typing import Any, NamedTuple, Self

from gpumarket.lease.agreement import Limits
from gpumarket.lease.end import Reason
from gpumarket.lease.jobs.order import JobOrder, limits_of
from gpumarket.lease.jobs.retries import FEW_FALSE_STARTS, MAX_FALSE_STARTS, UNCHECKED
from gpumarket.lease.lease import Lease
from gpumarket.lease.links import NO_LIMITS, LinkLimits
from gpumarket.lease.placement import Placement
from gpumarket.market.search.request import Request
from gpumarket.records.units import HOUR_MS

MAX_JOB_FILLS = 200
LEAST_TERM_MS = 1000  # Less than this is not worth a replacement.

_SETTLES_WITHIN_MS = 60_000  # A survivor may notice a loss only when the replacement answers.
_SELLERS_DOING = (Reason.RECLAIMED, Reason.LOST, Reason.UNPAID, "preempted", "stalled", "sandbox")


class BidState(StrEnum):
    OPEN = "open"
    FILLED = "filled"
    CANCELLED = "cancelled"
    EXPIRED = "expired"


@dataclass(frozen=True, slots=True)
class BidOrder:
    raw: Mapping[str, object] = field(repr=False)
    request: Request  # For each of its machines.
    limits: Limits  # For all of its leases together.
    priority: int
    keep: bool
    now: bool
    nodes: int
    same: tuple[str, ...]
    job: JobOrder | None
    ports: tuple[int, ...]
    wait_ms: int | None = None  # Of a job that queues as a bid. It may wait so long for each of its leases.
    network: bool | None = None  # None: if all of its sellers can give it.
    links: LinkLimits = NO_LIMITS
    replace_ms: int | None = None  # The other ranks run on for so long while a lost one is replaced.
    # A pool sets these for its own bids.
    pool: str | None = None
    revision: int = 0
    spread: bool = False  # Sellers that have the fewest of the pool's leases come first,
    shunned: tuple[str, ...] = ()  # these come last,
    barred: Mapping[str, int] = field(default_factory=dict)  # and these not at all until this time.

    @classmethod
    def of(cls, order: Mapping[str, Any]) -> Self:
        """From the API's JSON, which has been checked."""
        get = order.get
        keep = bool(get("replace_ms") if get("keep") is None else get("keep"))
        return cls(
            raw=order,
            request=Request.of(order),
            limits=limits_of(order),
            priority=get("priority") or 0,
            keep=keep,
            now=bool(get("now")),
            nodes=get("nodes") or 1,
            same=tuple(key.strip().lower() for key in get("same") or ()),
            job=JobOrder.of(order) if get("image") else None,
            ports=tuple(dict.fromkeys(get("ports") or ())),
            wait_ms=get("wait_ms"),
            network=True if get("replace_ms") else get("network"),
            links=LinkLimits(get("max_latency_ms"), get("min_bandwidth_bps"), bool(get("direct"))),
            replace_ms=get("replace_ms") if keep else None,
            pool=get("pool"),
            revision=get("revision") or 0,
            spread=bool(get("spread")),
            shunned=tuple(get("shunned") or ()),
            barred=get("barred") or {},
        )

    def job_of(self, rank: int) -> dict[str, object]:
        outputs = self.job and self.job.outputs
        if outputs and self.nodes > 1:
            outputs = str(PurePath(outputs) / f"rank-{rank}")
        return {**self.raw, "outputs": outputs}


def queued(job: Mapping[str, Any]) -> dict[str, object]:
    """The bid for a job that is to wait for a card."""
    rest = {name: value for name, value in job.items() if name != "retry"}
    return {**rest, "keep": bool(job.get("retry")), "expires_in_ms": job["wait_ms"]}


def expiry_of(order: Mapping[str, Any], now_ms: int) -> int | None:
    return now_ms + order["expires_in_ms"] if order.get("expires_in_ms") else None


class Ending(NamedTuple):
    reason: str  # A lease's reason, a job's cause, or an error's code.
    detail: str


CANCELLED = Ending("cancelled", "it was cancelled.")
FALLS_BACK = Ending(
    "checkpoint", "its job failed at once on its checkpoint, and goes on from an earlier one."
)
LED_OUT = Ending(Reason.COMPLETED, "rank 0 has completed.")
ABANDONED = Ending("abandoned", "its caller hung up before it was filled.")


class Gap(NamedTuple):
    """A rank that was lost, until another runs in its place."""

    rank: int
    lease: str  # The last that it lost.
    until_ms: int


@dataclass(frozen=True, slots=True)
class Bid:
    number: int
    id: str
    order: BidOrder
    token: str | None
    created_ms: int
    expires_ms: int | None = None
    wish: str | None = None  # A digest of the order as it was placed, if that came with an Idempotency-Key.
    jobs: tuple[str, ...] = ()  # By rank.
    state: BidState = BidState.OPEN
    current: tuple[str, ...] = ()  # Its leases by rank, from when they are told to start.
    ending: Ending | None = None  # Why those are being ended, or why it is finished.
    fills: int = 0  # How often `current` has been set,
    starts: int = 0  # and how often all of them started.
    used_ms: int = 0  # Of its term, by leases before the current ones.
    finished: bool = False
    is_attended: bool = False  # An order for now that is to buy nothing once its caller has left.
    max_priority: int | None = None  # Its token's.
    placement: Placement | None = None  # Of a group, as it was last filled.
    has_talked: bool = False  # Its ranks have used their network.
    # These three are for a group that replaces its ranks one by one.
    gaps: tuple[Gap, ...] = ()
    replaced_ms: int = 0  # When the last gap was closed.
    ends_ms: int | None = None  # Rank 0 has completed, and the others have until then to follow.

    @property
    def vacancy(self) -> int | None:
        """The rank that it wants a lease for, while the others run."""
        is_on = self.state is BidState.FILLED and not self.ending
        return next((gap.rank for gap in self.gaps if is_on and gap.lease == self.current[gap.rank]), None)

    @property
    def is_resting(self) -> bool:
        return (self.state is BidState.OPEN and not self.current) or self.vacancy is not None

    @property
    def wanted(self) -> int:
        """How many machines its next try is for."""
        return 1 if self.current else self.order.nodes

    @property
    def shares_checkpoint(self) -> bool:
        """Whether a rank that has saved none gets rank 0's. Ranks that each do their own work must not."""
        return bool(self.order.network or (self.has_talked and not self.order.ports))

    def has_lost(self, lease_id: str) -> bool:
        return any(gap.lease == lease_id for gap in self.gaps)

    def losing(self, rank: int, ending: Ending, now_ms: int) -> Self:
        """That rank's lease or job is over. The group goes on without it, if it may, and otherwise ends."""
        if self.ends_ms is not None:
            return self
        may_go_on = rank > 0 and self.state is BidState.FILLED and self.fills < MAX_JOB_FILLS
        # It has run elsewhere.
        is_sellers_doing = ending.reason in _SELLERS_DOING or ending.reason in UNCHECKED
        if not (self.order.replace_ms and may_go_on and is_sellers_doing):
            return replace(self, ending=ending)
        until_ms = next(
            (gap.until_ms for gap in self.gaps if gap.rank == rank), now_ms + self.order.replace_ms
        )
        others = (gap for gap in self.gaps if gap.rank != rank)
        return replace(self, gaps=(*others, Gap(rank, self.current[rank], until_ms)))

    def giving_up(self, ending: Ending, state: BidState | None = None) -> Self:
        """Leases that it still has are first ended in order."""
        return replace(self, ending=ending) if self.current else self.over(ending, state)

    @property
    def is_urgent(self) -> bool:
        """Its user waits for it, so it takes what there is or fails."""
        return self.order.now and not self.starts

    @property
    def priority(self) -> int:
        return (
            self.order.priority if self.max_priority is None else min(self.order.priority, self.max_priority)
        )

    @property
    def rank(self) -> tuple[int, float, int]:
        """The least is served first."""
        most = self.order.request.max_rate
        return -self.priority, -(float("inf") if most is None else most) * self.order.nodes, self.number

    @property
    def limits(self) -> Limits:
        """Of its next leases. The budget stays with the node, since they share it and it can be changed."""
        job, term_ms = self.order.job, self.order.limits.term_ms
        return Limits(term_ms and term_ms - self.used_ms, None, job is not None, job.prepay_ms if job else 0)

    @property
    def request(self) -> Request:
        request = self.order.request
        return replace(request, term_ms=self.limits.term_ms) if self.used_ms else request

    def over(self, ending: Ending, state: BidState | None = None) -> Self:
        if state is None:
            is_unfilled = self.state is BidState.OPEN and not self.starts
            state = BidState.CANCELLED if is_unfilled or self.state is BidState.CANCELLED else BidState.FILLED
        return replace(self, state=state, ending=ending, current=(), gaps=(), finished=True)

    @property
    def may_blame_a_loss(self) -> bool:
        """A rank that fails because another is gone may well be heard of first."""
        has_failed = self.ending is not None and self.ending.reason == "exit"
        return has_failed and self.order.keep and self.order.nodes > 1 and self.state is BidState.FILLED

    def after(self, leases: Sequence[Lease], now_ms: int) -> Self:
        """Once its current leases have all ended: it rests again, or is over."""
        if self.state is BidState.OPEN and any(lease.voucher for lease in leases):
            # With a full disk, its job may be known to have ended before its lease is known to have started.
            return replace(self, state=BidState.FILLED, starts=self.starts + 1).after(leases, now_ms)
        if (ending := self.ending) is None:
            return self.over(LED_OUT if self.ends_ms else Ending(leases[-1].reason or Reason.LOST, ""))
        is_mending = self.gaps or now_ms - self.replaced_ms < _SETTLES_WITHIN_MS
        if self.may_blame_a_loss and (is_mending or any(map(_was_lost, leases))):
            ending = Ending(Reason.LOST, f"a rank was lost, and then {ending.detail}")
        used_ms = self.used_ms + max(0 if lease.gated else lease.most_ms for lease in leases)
        term_ms = self.order.limits.term_ms
        if self.state is BidState.OPEN:
            # A buyer gives up on a start only if another seller is there.
            was_given_up = any(each.buyer_end and each.buyer_end.reason == Reason.FAILED for each in leases)
            wants_more = not self.is_urgent or self.fills < (
                MAX_FALSE_STARTS if was_given_up else FEW_FALSE_STARTS
            )
        else:
            wants_more = self.state is BidState.FILLED and self.order.keep
        falls_back = ending == FALLS_BACK and self.state is not BidState.CANCELLED
        has_run = self.starts and self.order.nodes > 1
        is_sellers_doing = ending.reason in _SELLERS_DOING or (has_run and ending.reason in UNCHECKED)
        goes_on = falls_back or (wants_more and is_sellers_doing)
        if not goes_on or (self.jobs and self.fills >= MAX_JOB_FILLS):
            return self.over(ending)
        if used_ms and term_ms and term_ms - used_ms < LEAST_TERM_MS:
            return self.over(Ending(Reason.TERM, "its time was up."))
        is_waited_for = self.order.now and self.order.nodes > 1 and self.jobs
        wait_ms = (self.order.wait_ms or (HOUR_MS if is_waited_for else None)) if self.starts else None
        expires_ms = now_ms + max(wait_ms, HOUR_MS) if wait_ms else self.expires_ms
        return replace(
            self,
            state=BidState.OPEN,
            current=(),
            gaps=(),
            replaced_ms=0,
            ending=None,
            used_ms=used_ms,
            expires_ms=expires_ms,
        )


def _was_lost(lease: Lease) -> bool:
    return lease.seller_end is None or lease.reason in (Reason.RECLAIMED, Reason.LOST)
