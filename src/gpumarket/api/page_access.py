"""What a browser may do: the tickets that let it in, the token that it keeps, and approvals that work once.

`gpumarket ui` opens an address with a ticket that works once, so the browser's history holds nothing of use. There
is no cookie with which another site could forge a request. Only the owner's token issues a ticket, so no kept token
can renew itself.
"""

import hmac
import re
import secrets
from collections.abc import Callable

from fastapi import HTTPException
from fastapi.requests import HTTPConnection

from gpumarket.api.access import secret_of
from gpumarket.ports.clock import Clock

TICKET_MS = 120_000
APPROVAL_MS = 300_000

_MOST_UNUSED = 16
_KEPT_PREFIX = "manage-"
_APPROVAL_PREFIX = "once-"


def _calls(**paths: str) -> re.Pattern[str]:
    """For each method its paths, in which * is one name."""
    calls = (f"{method} /v1/{path}" for method, each in paths.items() for path in each.split())
    return re.compile("|".join(call.replace("*", "[^/]+") for call in calls))


# This list is closed: a browser that was let in to look and to pause must gain nothing by an upgrade.
_TO_WATCH = _calls(GET="status cards offers leases earnings prices", POST="search explain pause resume")
_TO_MANAGE = _calls(
    GET="setup hardware market name blocks wallet budget leases/* jobs jobs/*/log endpoints batches "
    "batches/*/log bids volumes names members invites cash-outs",
    POST="checkup market/check offers",
    PUT="name blocks/*",
    PATCH="setup offers/.+",
    DELETE="offers/.+ blocks/* leases/* jobs/* endpoints/* batches/* bids/* invites/*",
)
# These move money, decide where it goes, or destroy something. Any invite may be given credit later.
_TO_APPROVE = _calls(
    GET="invites/*",
    POST="payouts invites members/*/credits",
    PUT="wallet/address market cash-outs/*",
    DELETE="volumes/* members/*",
)


def is_kept_by_a_browser(connection: HTTPConnection) -> bool:
    return secret_of(connection).startswith(_KEPT_PREFIX)


class PageAccess:
    """Owns the unused tickets and approvals, which a restart forgets."""

    def __init__(self, api_token: str, clock: Clock, has_market: Callable[[], bool] | None) -> None:
        """Without `has_market` there is nothing to manage, and every browser only watches."""
        self._clock = clock
        self._has_market = has_market
        # Derived, so that an open page outlives a restart, and a new API token shuts it out.
        self._watcher = hmac.new(api_token.encode(), b"dashboard", "sha256").hexdigest()
        self._manager = (
            _KEPT_PREFIX + hmac.new(api_token.encode(), b"dashboard, managing", "sha256").hexdigest()
        )
        self._tickets: dict[str, tuple[int, bool]] = {}  # Until when, and whether it may manage.
        self._approvals: dict[str, int] = {}

    def tokens_for(self, method: str, path: str) -> list[str]:
        call = f"{method} {path}"
        if _TO_WATCH.fullmatch(call):
            return [self._watcher, self._manager]
        if call == "PUT /v1/market" and self._has_market and not self._has_market():
            return [self._manager]  # Joining a first market leaves no other, so it needs no approval.
        if _TO_APPROVE.fullmatch(call):
            return [key for key, until_ms in self._approvals.items() if until_ms > self._clock.steady_ms()]
        return [self._manager] if _TO_MANAGE.fullmatch(call) else []

    def issue_ticket(self, may_manage: bool) -> str:
        new = secrets.token_urlsafe(24)
        self._tickets[new] = (self._clock.steady_ms() + TICKET_MS, may_manage and bool(self._has_market))
        self._tickets = dict([*self._tickets.items()][-_MOST_UNUSED:])
        return new

    def trade(self, ticket: str) -> dict[str, object]:
        until_ms, may_manage = self._tickets.pop(ticket, (0, False))
        if until_ms <= self._clock.steady_ms():
            raise HTTPException(403, "this address has been used, or is too old. Run `gpumarket ui` again.")
        if not may_manage:
            return {"token": self._watcher}
        approval = _APPROVAL_PREFIX + secrets.token_urlsafe(24)
        self._approvals[approval] = self._clock.steady_ms() + APPROVAL_MS
        self._approvals = dict([*self._approvals.items()][-_MOST_UNUSED:])
        return {"token": self._manager, "approval": approval, "approval_ms": APPROVAL_MS}

    async def spend(self, connection: HTTPConnection) -> None:
        """A dependency of every route. If two calls were authenticated with one approval, the second fails here."""
        secret = secret_of(connection)
        if secret.startswith(_APPROVAL_PREFIX) and self._approvals.pop(secret, None) is None:
            raise HTTPException(401, "this approval has been used.")
