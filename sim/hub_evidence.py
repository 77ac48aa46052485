"""What an outside observer saw of a hub, its operator and its chain."""

import sqlite3
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

HOLD_QUERY = "SELECT id, holds.* FROM holds JOIN leases USING (number)"


class HoldSighting(NamedTuple):
    at_ms: int
    lease: str
    payer: str
    payee: str
    reach_ms: int
    covers: int
    paid_ms: int
    paid: int
    closed: bool


class Flow(NamedTuple):
    """Money that came in for a key, from the operator or on the chain. Below zero, it went out."""

    at_ms: int
    key: str
    amount: int


@dataclass
class HubEvidence:
    key: str
    fee_bps: int
    now_ms: Callable[[], int]
    redeem_every_ms: int = 0
    changes: list[HoldSighting | Flow] = field(default_factory=list)  # In the order in which they happened.
    holds: defaultdict[str, list[HoldSighting]] = field(default_factory=lambda: defaultdict(list))
    lost: defaultdict[str, list[HoldSighting]] = field(default_factory=lambda: defaultdict(list))
    # Each hold and receipt that it gave out, beside what its ledger held at that moment.
    told: list[tuple[dict[str, Any], HoldSighting | None]] = field(default_factory=list)
    withdrawn: dict[tuple[str, str], int] = field(default_factory=dict)  # What was signed, by key and nonce.
    decided: dict[str, bool] = field(default_factory=dict)  # Whether the operator paid each cash-out.
    complaints: list[tuple[int, str]] = field(default_factory=list)  # From the chain, and from `hub audit`.
    # Filled in at the end: what the hub says that each key has in all, and under "" its fees.
    balances: dict[str, int] | None = None
    free: dict[str, int] = field(default_factory=dict)
    cash_outs: dict[str, str] = field(default_factory=dict)  # The state of each.

    def see(self, row: sqlite3.Row) -> None:
        """Take a row of `HOLD_QUERY`."""
        seen = HoldSighting(self.now_ms(), row["id"], *(row[name] for name in HoldSighting._fields[2:]))
        self.changes.append(seen)
        self.holds[seen.lease].append(seen)

    def forget_after(self, count: int) -> None:
        """The hub is restored. What it had promised since still binds it, and is kept in `lost`."""
        for change in self.changes[count:]:
            if isinstance(change, HoldSighting):
                self.lost[change.lease].append(change)
                self.holds[change.lease].pop()
                if not self.holds[change.lease]:
                    del self.holds[change.lease]
        del self.changes[count:]

    def flow(self, key: str, amount: int) -> None:
        self.changes.append(Flow(self.now_ms(), key, amount))

    def hear(self, answer: object) -> None:
        """Find the holds and receipts in something that the hub answered."""
        if isinstance(answer, dict) and answer.get("type") in ("gpumarket.hold", "gpumarket.receipt"):
            history = self.holds.get(answer["lease"])
            self.told.append((answer, history[-1] if history else None))
        elif isinstance(answer, dict | list):
            for item in answer if isinstance(answer, list) else (answer.get("hold"), answer.get("receipt")):
                self.hear(item)
