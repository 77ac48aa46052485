"""The JSON of a seller's offers and cards."""

from typing_extensions import TypedDict

from gpumarket.schema.market import GaugesJson, Json


class SellJson(TypedDict, total=False):
    offers: Json | list[Json]  # Without them, the cards are detected.
    devices: list[str]
    gpu: list[str]  # These four are for detected cards.
    price: str
    floor: str
    electricity: str
    hours: list[str]  # These four stay as they were in an offer that is replaced.
    playing: list[str]
    quiet_ms: int
    max_temp_c: int
    voucher_every_ms: int
    credit_window_ms: int
    labels: dict[str, str]
    allow: list[str]
    egress: bool
    images: list[str]
    registries: list[str]
    notice_ms: int
    job_disk_mb: int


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
    jobs: bool
    devices: list[str]
    no_jobs: str | None  # Why it runs none, although it has devices.
    no_capabilities: str | None  # Why its jobs get none.
    detected: bool
    floor_usd: str | None  # Of an automatic price.
    hours: list[str]
    playing: list[str]
    quiet_ms: int
    max_temp_c: int | None
    closes_at: str | None


class PlannedJson(OfferJson):
    price_basis: str
    sees_owner: bool  # Whether use by its owner can be noticed during a job.
    meters_owner: bool  # Whether by a program's load too, and not only by its memory.


class PlanJson(TypedDict):
    offers: list[PlannedJson]
    wsl: bool
    problems: list[str]
    may_sleep: str | None  # Why the machine cannot be kept awake.


class CardJson(GaugesJson):
    id: str | None  # As its driver names it.
    offer_id: str
    position: int
    gpu: str
    device: str | None
    state: str  # idle, allocated, busy, degraded or failed.
    why: str | None
    detail: str | None
    opens_at: str | None
    lease: str | None
    sees_owner: bool


class PauseJson(TypedDict):
    paused: bool
    reclaimed: list[str]  # The leases that this call ended.


class MeasuredJson(TypedDict, total=False):
    labels: dict[str, int]
    gflops: dict[str, int]  # By a card's id.


class SpeedJson(TypedDict):
    peer: str
    labels: dict[str, int]
