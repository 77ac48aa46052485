"""The JSON that the API takes and gives, which is also what the commands print with `--json`.

Money is a string with six decimals. Fields are only ever added. These are requests, the book and leases, and the
modules beside this one have the rest.
"""

from decimal import Decimal
from typing import Any, NotRequired

from typing_extensions import TypedDict

Json = dict[str, Any]
Share = float | Decimal  # From 0 to 1.


class RequestJson(TypedDict, total=False):
    gpu: list[str]
    count: int
    vram_mb: int
    interconnect: str
    access: str
    vcpu: int
    ram_mb: int
    disk_gb: int
    cuda: str
    max_price: str
    in_stock: bool
    affinities: list[str]
    min_reliability: Share
    jobs: bool
    egress: bool
    overrides: bool
    image: str
    term_ms: int


class SearchJson(RequestJson, total=False):
    limit: int


class RentJson(RequestJson, total=False):
    budget: str


class CountsJson(TypedDict):
    finished: int
    dropped: int
    buyers: NotRequired[int]


class StandingJson(TypedDict):
    own: CountsJson
    hub: CountsJson | None
    reliability: Share | None


class MatchJson(TypedDict):
    offer: Json
    gpu: str
    access: str | None
    vram_mb: int | None
    interconnect: str | None
    count: int
    vcpu: int | None
    ram_mb: int | None
    usd_per_hour: str | None
    usd_per_gpu_hour: str | None
    stock: str
    free: int | None
    seller: str | None
    own: bool
    source: str | None  # The file or URL, for an offer that is not an ask and cannot be rented.
    age_s: int | None
    seq: int | None
    expires_at: str | None
    pays: str | None  # How this node would pay: usdc, credit or iou.
    standing: StandingJson | None
    detected: bool  # As its seller says.
    closes_at: str | None
    job_disk_mb: int | None
    # Whether a job has Docker's file and user capabilities, or none. Null if it runs no jobs.
    capabilities: bool | None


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
    low_usd: str | None
    median_usd: str | None
    high_usd: str | None


class PastJson(DepthJson):
    at: str


class PricesJson(DepthJson):
    card: str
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
    offer_id: str
    gpu: str
    count: int
    usd_per_hour: str
    started_at: str | None
    served_ms: int
    billed_ms: int
    paid_usd: str
    unpaid_usd: str
    settled: bool
    record: Json
    voucher: Json | None
    end: Json | None
    hub: str | None
    redeemed_usd: str
    hold: Json | None
    receipt: Json | None
    cards: list[GaugesJson]  # While it runs, if the seller reads their sensors.
    cards_age_s: int | None
    token: str | None  # The name of the one that rented it.
    runs_jobs: bool  # It has not ended, and its seller runs jobs for its buyer.
