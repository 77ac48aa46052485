"""The JSON of a seller's offers and cards."""

from typing_extensions import TypedDict

from gpumarket.schema.fields import Instant, Json, Usd
from gpumarket.schema.market import GaugesJson


class OfferJson(TypedDict):
    id: str
    offer: Json
    gpu: str
    vram_mb: int | None
    cards: int
    free: int
    count: int
    usd_per_hour: Usd
    on_sale: bool
    jobs: bool
    devices: list[str]
    no_jobs: str | None  # Why it runs none, although it has devices.
    no_capabilities: str | None  # Why its jobs get none.
    no_network: str | None  # Why its jobs get none in a group.
    detected: bool
    can_prove: bool
    no_proofs: str | None  # Why it cannot, once that has been looked into.
    floor_usd: Usd | None  # Of an automatic price.
    hours: list[str]
    playing: list[str]
    quiet_ms: int
    max_temp_c: int | None
    max_power_w: int | None
    only: list[str]  # The buyers that it leases to. Empty for all.
    electricity_usd: Usd | None
    notice_ms: int | None
    job_disk_mb: int | None
    bandwidth_mbps: int | None
    egress: bool  # Whether its jobs may reach the web.
    closes_at: Instant | None


class PlannedJson(OfferJson):
    price_basis: str
    after_fee_usd: Usd | None  # What its seller gets of `usd_per_hour`.
    sees_owner: bool  # Whether use by its owner can be noticed during a job.
    meters_owner: bool  # Whether by a program's load too, and not only by its memory.


class PlanJson(TypedDict):
    offers: list[PlannedJson]
    fee_bps: int | None  # The hub's. None while that does not answer.
    warnings: list[str]  # Of keys that look like slips.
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
    opens_at: Instant | None
    lease: str | None
    sees_owner: bool


class PauseJson(TypedDict):
    paused: bool
    reclaimed: list[str]  # The leases that this call ended.


class SpeedJson(TypedDict):
    peer: str
    labels: dict[str, int]


class MeasurementsJson(TypedDict):
    labels: dict[str, int]
    gflops: dict[str, int]
