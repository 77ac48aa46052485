"""The JSON of the book and of leases. Fields are only ever added."""

from typing import NotRequired

from typing_extensions import TypedDict

from gpumarket.schema.fields import Instant, Json, Share, Usd


class CountsJson(TypedDict):
    finished: int
    dropped: int
    buyers: NotRequired[int]


class StandingJson(TypedDict):
    own: CountsJson
    hub: CountsJson | None
    reliability: Share | None


class ProofJson(TypedDict):
    outcome: str  # passed or failed.
    at: Instant
    gpu: str  # As it was claimed then.
    count: int
    cause: str | None  # Of a failure.
    detail: str | None
    gflops: float | None  # This and `vram_mb` are floors that each card reached.
    vram_mb: int | None
    # If false, the floor came from the seller's own figures, and may be low enough for a processor to pass.
    known_model: bool


class HubRecordJson(TypedDict):
    served_ms: int
    faults: float
    notices: float
    fees_usd: Usd  # What it would have cost to fake this by renting from oneself.
    statement: Json


class TrackRecordJson(TypedDict):
    """What to expect of a seller, and the sums behind that. They halve in 14 days."""

    interruptions_per_hour: float
    faults_per_hour: float
    notices_per_hour: float
    served_ms: int
    faults: float
    notices: float
    own_errors: float
    hub: HubRecordJson | None
    tried_last: bool  # It has lately failed this node, or is a stranger with a very long credit window.


class MatchJson(TypedDict):
    offer: Json
    gpu: str
    access: str | None
    vram_mb: int | None
    interconnect: str | None
    count: int
    vcpu: int | None
    ram_mb: int | None
    usd_per_hour: Usd | None
    usd_per_gpu_hour: Usd | None
    stock: str
    free: int | None
    seller: str | None
    seller_name: str | None  # The name that it chose, or else `seller_member`. Show it only beside the key.
    seller_member: str | None  # The name that it has in a private market.
    own: bool
    source: str | None  # The file or URL, for an offer that is not an ask and cannot be rented.
    age_s: int | None
    seq: int | None
    expires_at: Instant | None
    pays: str | None  # How this node would pay: usdc, credit or iou.
    standing: StandingJson | None
    track_record: TrackRecordJson | None
    expected_usd: NotRequired[Usd]  # When sorted by cost: of an hour's work that saves nothing.
    detected: bool  # As its seller says.
    evidence: str  # declared or detected, on its seller's word. proved or failed, before this node.
    proof: ProofJson | None  # The one behind proved or failed.
    can_prove: bool  # As its seller says.
    closes_at: Instant | None
    job_disk_mb: int | None
    # Whether a job has Docker's file and user capabilities, or none. Null if it runs no jobs.
    capabilities: bool | None
    more_offers: NotRequired[int]  # On a spread page: this seller's matches that are left out.


class RemovedJson(TypedDict):
    rule: str
    count: int


class MissesJson(TypedDict):
    considered: int
    removed: list[RemovedJson]
    nearest: list[str]
    suggestions: list[str]


class DepthJson(TypedDict):
    offers: int
    cards: int
    low_usd: Usd | None
    median_usd: Usd | None
    high_usd: Usd | None


class PastJson(DepthJson):
    at: Instant


class PricesJson(DepthJson):
    card: str
    sellers: int
    history: list[PastJson]


class GaugesJson(TypedDict):
    load_percent: int | None
    memory_used_mb: int | None
    memory_mb: int | None
    temperature_c: int | None
    power_w: int | None


class LeaseJson(TypedDict):
    id: str
    role: str
    state: str
    reason: str | None
    why: str | None  # What made the seller reclaim it.
    buyer: str
    seller: str
    buyer_name: str | None  # As a member of a private market.
    seller_name: str | None  # These two are as in a match.
    seller_member: str | None
    offer_id: str
    gpu: str
    count: int
    usd_per_hour: Usd
    started_at: Instant | None
    served_ms: int
    billed_ms: int
    paid_usd: Usd
    unpaid_usd: Usd
    settled: bool
    record: Json
    voucher: Json | None
    end: Json | None
    hub: str | None
    redeemed_usd: Usd
    hold: Json | None
    receipt: Json | None
    cards: list[GaugesJson]  # While it runs, if the seller reads their sensors.
    cards_age_s: int | None
    token: str | None  # The name of the one that rented it.
    runs_jobs: bool  # It has not ended, and its seller runs jobs for its buyer.
    evidence: str  # These three are as in a match. The proof may have been made in another lease.
    proof: ProofJson | None
    can_prove: bool
