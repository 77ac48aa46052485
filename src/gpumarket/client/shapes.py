"""The JSON that the API takes and gives, which is also what the commands print with `--json`.

Money is a string with six decimals. Fields are only ever added.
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
    image: str
    term_ms: int


class SearchJson(RequestJson, total=False):
    limit: int


class RentJson(RequestJson, total=False):
    budget: str


class RunJson(RentJson, total=False):
    command: list[str]
    env: dict[str, str]
    inputs: str  # Absolute paths on the node's machine, or staged:NAME.
    outputs: str
    prepay_ms: int
    retry: bool
    lease: str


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


class PinnedHubJson(TypedDict):
    url: str
    key: str
    kind: str
    waiting: int  # Leases of which it has yet to hear something.
    last_error: str | None


class HookJson(TypedDict):
    kind: str
    waiting: int
    last_error: str | None


class LinkJson(TypedDict):
    key: str
    route: str  # direct, punched, relay or none.
    relay: str | None


class RelayingJson(TypedDict):
    reservations: int
    circuits: int
    bytes: int


class MembershipJson(TypedDict):
    state: str  # operator, member, revoked or none.
    operator: str
    name: str | None
    max_cards: int | None
    expires_at: str | None
    trouble: str | None


class MemberJson(TypedDict):
    name: str
    state: str  # invited, member or revoked.
    key: str | None
    cards: int  # That it rents now, by its sellers' word.
    max_cards: int | None
    credit_usd: str
    credited: bool


class CapJson(TypedDict, total=False):
    max_cards: int | None


class InviteOrderJson(CapJson, total=False):
    name: str
    credit: str


class InviteJson(TypedDict):
    invite: str
    market: str
    peers: list[str]
    hub: str | None
    member: MemberJson | None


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
    route: str  # By which others reach it: direct, relay or outbound.
    relays: list[str]
    links: list[LinkJson]  # To the other party of each live lease.
    relaying: RelayingJson | None
    following: bool  # Whether it keeps a book.
    membership: MembershipJson | None  # In a private market.
    clock_ahead_ms: int | None  # Of the middle one of its peers' clocks.
    clock_warning: str | None
    asks: int
    offers: int
    leases: int
    jobs: int  # That it is running for others.
    paused: bool
    settlement: str
    hub: PinnedHubJson | None
    stranded: dict[str, int]  # Leases that wait for a hub which this node no longer uses, by its key.
    hooks: list[HookJson]
    counts: dict[str, int]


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
    jobs: bool
    devices: list[str]
    no_jobs: str | None  # Why it runs none, although it has devices.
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


class GaugesJson(TypedDict):
    load_percent: int | None
    memory_used_mb: int | None
    memory_mb: int | None
    temperature_c: int | None
    power_w: int | None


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


class ReachJson(TypedDict):
    peer: str
    seen_as: str  # This node's IP address, as that peer sees it.
    port: int
    reachable: bool


class CheckJson(TypedDict):
    check: str
    result: str  # ok, warning, failed or skipped.
    found: str
    mend: str | None


class TicketJson(TypedDict):
    url: str


class DayJson(TypedDict):
    at: str
    earned_usd: str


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


class ProgressJson(TypedDict):
    what: str  # image, inputs, checkpoint, results or files.
    done: int
    total: int | None


class HappeningJson(TypedDict):
    at: str
    state: str
    detail: str


class JobJson(TypedDict):
    id: str
    state: str
    reason: str | None
    detail: str | None
    exit_code: int | None
    image: str
    command: list[str]
    lease: str | None
    leases: list[str]
    billed_ms: int
    paid_usd: str
    progress: ProgressJson | None
    trouble: str | None
    results: str | None
    checkpoint: str | None
    finished: bool
    events: list[HappeningJson]


class OutputJson(TypedDict):
    channel: int  # 1 or 2, or 0 for a gap where output was dropped.
    base64: str


class LogJson(TypedDict):
    output: list[OutputJson]
    next: str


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
    hub: str | None
    redeemed_usd: str
    fee_usd: str


class LedgerJson(TypedDict):
    settlement: str
    notice: str
    earned_usd: str
    spent_usd: str
    unpaid_usd: str
    # Of what was earned: what no hub stands behind, what a hub has paid, and the part of that which it kept.
    iou_usd: str
    redeemed_usd: str
    fees_usd: str
    paid_out_usd: str | None  # None while the hub does not answer.
    entries: list[EntryJson]


class HeldJson(TypedDict):
    lease: str
    held_usd: str
    redeem_by: str


class WithdrawalJson(TypedDict):
    ref: str
    usd: str
    state: str
    address: str | None
    transaction: str | None


class WalletJson(TypedDict):
    key: str
    hub: str
    hub_url: str
    kind: str
    balance_usd: str
    held_usd: str
    arriving_usd: str
    leaving_usd: str
    frozen: bool
    paid_out_usd: str
    address: str | None
    address_usable_at: str | None
    holds: list[HeldJson]
    withdrawals: list[WithdrawalJson]


class AddressJson(TypedDict):
    address: str


class AmountJson(TypedDict, total=False):
    usd: str


class VaultJson(TypedDict):
    network: str
    token: str
    address: str


class PassOrderJson(TypedDict):
    url: str
    signature: str
    payer: str
    hub: str
    vault: VaultJson
    ca_file: str | None


class BlockJson(TypedDict):
    key: str
    blocked: bool


class HubJson(TypedDict):
    url: str
    key: str
    pid: int
    tasks: int
    name: str
    kind: str
    fee_bps: int
    hold_ms: int
    vault: VaultJson | None
    frozen: str | None
    chain_error: str | None
    events_waiting: int
    webhook_error: str | None


class GrantJson(TypedDict):
    key: str
    usd: str
    balance_usd: str
    record: Json
