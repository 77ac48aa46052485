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


class SearchJson(RequestJson, total=False):
    limit: int


class RentJson(RequestJson, total=False):
    term_ms: int
    budget: str


class RunJson(RentJson, total=False):
    command: list[str]
    env: dict[str, str]
    inputs: str  # Absolute paths on the node's machine.
    outputs: str
    prepay_ms: int
    retry: bool
    lease: str


class SellJson(TypedDict):
    offers: Json | list[Json]
    voucher_every_ms: NotRequired[int]
    credit_window_ms: NotRequired[int]
    labels: NotRequired[dict[str, str]]
    allow: NotRequired[list[str]]
    devices: NotRequired[list[str]]
    egress: NotRequired[bool]
    images: NotRequired[list[str]]
    registries: NotRequired[list[str]]
    notice_ms: NotRequired[int]
    job_disk_mb: NotRequired[int]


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
    jobs: int  # That it is running for others.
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
    hub: str | None
    redeemed_usd: str
    hold: Json | None
    receipt: Json | None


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
