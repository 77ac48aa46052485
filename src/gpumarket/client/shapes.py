"""The JSON that the API takes and gives, which is also what the commands print with `--json`.

Money is a string with six decimals. Fields are only ever added.
"""

from typing import Any, NotRequired

from typing_extensions import TypedDict

Json = dict[str, Any]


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


class SearchJson(RequestJson, total=False):
    limit: int


class RentJson(RequestJson, total=False):
    term_ms: int
    budget: str


class SellJson(TypedDict):
    offers: Json | list[Json]
    voucher_every_ms: NotRequired[int]
    credit_window_ms: NotRequired[int]
    labels: NotRequired[dict[str, str]]


class HookJson(TypedDict):
    kind: str
    waiting: int
    last_error: str | None


class StatusJson(TypedDict):
    key: str
    pid: int
    version: str
    market: str
    addrs: list[str]
    api: str
    publish: str | None
    peers: int
    unreachable: dict[str, str]
    asks: int
    offers: int
    leases: int
    settlement: str
    hooks: list[HookJson]
    counts: dict[str, int]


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


class OfferJson(TypedDict):
    id: str
    offer: Json
    gpu: str
    vram_mb: int | None
    cards: int
    free: int
    count: int
    usd_per_hour: str
    on_sale: bool


class LeaseJson(TypedDict):
    id: str
    role: str
    state: str
    reason: str | None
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


class EntryJson(TypedDict):
    lease: str
    role: str
    counterparty: str
    gpu: str
    count: int
    started_at: str
    state: str
    billed_ms: int
    paid_usd: str
    unpaid_usd: str


class LedgerJson(TypedDict):
    settlement: str
    notice: str
    earned_usd: str
    spent_usd: str
    unpaid_usd: str
    entries: list[EntryJson]
