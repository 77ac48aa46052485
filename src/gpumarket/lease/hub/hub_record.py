"""The `ippay.hub` record: a hub's self-signed word on what it is and what it charges."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from gpumarket.lease.hub.pace import read_pace, write_pace
from gpumarket.lease.hub.payout import read_address
from gpumarket.records.errors import within
from gpumarket.records.keys import Identity, read_key
from gpumarket.records.money import format_usd, read_usd
from gpumarket.records.record import Record
from gpumarket.records.units import HOUR_MS

HUB_TYPE = "ippay.hub"
WHOLE_BPS = 10_000


class Kind(StrEnum):
    CREDIT = "credit"  # The operator grants balances, and pays cash-outs by other means.
    USDC = "usdc"  # Every balance is backed by tokens at the hub's address.


class CashOut(StrEnum):
    """What a credit hub lets a key ask to be paid."""

    EARNED = "earned"
    ALL = "all"  # Granted credit too.
    NONE = "none"


class Vault(NamedTuple):
    """Where a USDC hub keeps its money."""

    network: str  # As CAIP-2 names it, such as eip155:8453.
    token: str
    address: str


@dataclass(frozen=True, slots=True)
class HubTerms:
    name: str = "gpumarket hub"
    base: str = ""  # Its public URL.
    fee_bps: int = 0
    hold_ms: int = HOUR_MS
    least_transfer: int = 10_000  # Micro-dollars. The hub pays the gas of each deposit and payout.
    vault: Vault | None = None
    cash_out: CashOut = CashOut.EARNED
    redeem_every_ms: int = 0  # How seldom it asks sellers to redeem. With 0, they redeem each voucher.

    @property
    def kind(self) -> Kind:
        return Kind.USDC if self.vault else Kind.CREDIT

    def signed(self, hub: Identity, now_ms: int) -> Record:
        vault = self.vault
        fields = {
            "key": hub.key,
            "name": self.name,
            "base": self.base,
            "kind": self.kind.value,
            "networks": [vault.network] if vault else [],
            "assets": {vault.network: vault.token} if vault else {},
            "payTo": vault and vault.address,
            "minHubBps": self.fee_bps,
            "holdMs": self.hold_ms,
            **write_pace(self.redeem_every_ms),
            "payout": {
                "minUsd": format_usd(self.least_transfer if vault else 1),
                "schedule": "on-request" if vault or self.cash_out != CashOut.NONE else "never",
            },
            "passDays": 36_500,  # ippay has no word for a pass that never expires.
        }
        return Record.write(HUB_TYPE, now_ms, fields, hub)

    @classmethod
    def verified(cls, value: object) -> tuple[str, Self]:
        """The hub's key and its terms. Whether that key is the right one is the caller's question."""
        with within("the hub's record"):
            record = Record.received(value, HUB_TYPE, 16_384)
            fields, vault, least = record.fields, None, 0
            key = fields.parsed("key", read_key)
            record.require_signers(key)
            if fields.choice("kind", tuple(Kind)) == Kind.USDC:
                network = next(iter(fields.texts("networks", 16, 64)), "")
                token = fields.block("assets").parsed(network, read_address)
                vault = Vault(network, token, fields.parsed("payTo", read_address))
                least = fields.block("payout").parsed("minUsd", read_usd)
            fee_bps, hold_ms = fields.integer("minHubBps", 0, WHOLE_BPS), fields.integer("holdMs", 1)
            name, base = fields.text("name"), fields.text("base", 2048)
            return key, cls(name, base, fee_bps, hold_ms, least, vault, redeem_every_ms=read_pace(fields))
