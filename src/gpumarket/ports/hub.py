"""A node's line to its hub. Calls and answers are JSON values, and every call may be repeated."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import Protocol

from gpumarket.lease.hub.hub_record import Kind

# Credit at a node's own hub: for a key, of so many micro-dollars, and once for each ref.
GrantCredit = Callable[[str, int, str], Awaitable[None]]


class Call(StrEnum):
    """A GET's argument goes into its path, and a POST's is its body."""

    RECORD = "GET /.well-known/openswarm-hub.json"
    HOLD = "POST /holds"
    REDEEM = "POST /vouchers"
    PASS = "GET /passes/{id}"
    REGISTER = "POST /payees"
    ACCOUNT = "GET /payees/{id}"
    WITHDRAW = "POST /withdrawals"
    PAYER = "GET /payers/{id}/standing"
    STANDINGS = "POST /standings"
    EARNINGS = "POST /earnings"
    RECALL = "POST /withdrawals/earlier"
    SUMMARIES = "POST /summaries"


MAX_BATCH = 256  # Of vouchers to redeem, or of keys to look up.
MAX_COMPARED = 1024  # Leases in one question about earnings.
KEPT_OPEN_S = 150  # An idle connection. A node calls more often than that, so a lease waits for no handshake.
UNREACHABLE = "hub_unreachable"


class HubConnection(Protocol):
    url: str
    key: str
    kind: Kind
    ca_file: str | None  # What its TLS certificate is checked against, if not the usual authorities.

    async def call(self, call: Call, argument: object, timeout_ms: int) -> object:
        """Raises `CannotDo` with the hub's code. With `UNREACHABLE`, the call may or may not have been made."""

    async def answers_at(self, url: str) -> bool:
        """Whether a hub with this one's key answers there."""

    def move_to(self, url: str) -> None: ...
