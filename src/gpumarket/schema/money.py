"""The JSON of the ledger, the wallet and a hub."""

from typing_extensions import TypedDict

from gpumarket.schema.market import Json


class DayJson(TypedDict):
    at: str
    earned_usd: str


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
