"""Routes for the companion that watches Windows for a node under WSL2."""

import hmac
import secrets

from fastapi import APIRouter, Request, Response

from gpumarket.api.views.earnings import earned_by_day
from gpumarket.node.node import Node
from gpumarket.node.owner.companion import Presence, Report
from gpumarket.node.seller.owner_rules import STEAM_GAME
from gpumarket.ports.rig import User
from gpumarket.records.errors import CannotDo, printable
from gpumarket.records.money import format_usd
from gpumarket.schema.companion import CompanionJson, PairingJson, ReportJson, TrayJson
from gpumarket.web.bodies import answer

_CALLS = ("PUT /v1/companion/report", "POST /v1/pause", "POST /v1/resume")
_ADD_UP_EVERY_MS = 5000


class CompanionRoutes:
    """Owns the companion's token, and what its tray is told."""

    def __init__(self, node: Node, api_token: str) -> None:
        self._node = node
        self._api_token = api_token
        self._companion = node.availability.companion
        self._leaving: set[str] = set()  # The leases that were live when Windows began to sleep or shut down.
        self._earned, self._add_up_ms = 0, 0

    def tokens_for(self, method: str, path: str) -> list[str]:
        return [self._token()] if self._companion.pairing and f"{method} {path}" in _CALLS else []

    def add_to(self, router: APIRouter) -> None:
        node, companion = self._node, self._companion

        @router.get("/companion", response_model=CompanionJson)
        async def show() -> Response:
            """Whether this node has a companion on Windows, and hears it."""
            return answer(self._shown())

        @router.put("/companion", response_model=PairingJson)
        async def pair() -> Response:
            """Sell from now on only while a companion reports. Its token can only report, pause and resume."""
            if companion.pairing is None:
                node.preemption.set_companion(secrets.token_hex(16))
            return answer({"token": self._token()})

        @router.delete("/companion", response_model=CompanionJson)
        async def remove() -> Response:
            """Sell without a companion again. Its token stops working."""
            node.preemption.set_companion(None)
            return answer(self._shown())

        @router.put("/companion/report", response_model=TrayJson)
        async def report(request: Request, body: ReportJson) -> Response:
            """What runs on Windows, once a second. The answer is what the companion shows and looks for."""
            if companion.pairing is None:
                raise CannotDo("no_companion", "this node has no companion. PUT /v1/companion gives it one.")
            heard, live = _report_of(body), {lease.id for lease in node.live_leases.live()}
            self._leaving = set() if heard.presence is Presence.AWAKE else self._leaving | live
            node.preemption.hear(heard)
            if heard.presence is Presence.AWAKE:
                await self._add_up_earnings(request)
            return answer(self._tray(body.get("after") or 0))

    def _token(self) -> str:
        """Derived, so that it outlives a restart, and a new API token shuts it out."""
        return hmac.new(
            self._api_token.encode(), f"companion {self._companion.pairing}".encode(), "sha256"
        ).hexdigest()

    def _shown(self) -> CompanionJson:
        companion, hindrance = self._companion, self._companion.hindrance
        return {
            "state": "away" if hindrance else "watching" if companion.pairing else "none",
            "detail": hindrance.detail if hindrance else None,
            "has_counters": companion.sees_users,
        }

    def _tray(self, after: int) -> TrayJson:
        node = self._node
        cards, listings = list(node.preemption.cards()), node.listings
        why = next((card.hindrance.detail for card in cards if card.hindrance), None)
        if is_shut_out := node.gate and not node.gate.admits(node.context.identity.key):
            why = "this node is no member of its market"
        states = {
            "rented": bool(node.live_leases.live()),
            "paused": node.availability.is_paused,
            "on_sale": not is_shut_out and any(not (card.hindrance or card.lease) for card in cards),
            "off_sale": bool(cards),
        }
        state = next((name for name, holds in states.items() if holds), "not_selling")
        unsettled = {
            key for key in self._leaving if (lease := node.live_leases.find(key)) and not lease.is_final
        }
        patterns = {program for offer in listings.in_use() for program in listings.rules(offer.id).programs}
        return {
            "state": state,
            "detail": why if state == "off_sale" else None,
            "earned_today_usd": format_usd(self._earned),
            "leases": len(unsettled | {lease.id for lease in node.live_leases.holders()}),
            "watch_for": sorted(patterns - {STEAM_GAME}),
            "notices": [
                {"seq": notice.seq, "title": notice.title, "body": notice.body}
                for notice in node.notices.after(after)
            ],
        }

    async def _add_up_earnings(self, request: Request) -> None:
        """Not for each report, since it reads every lease that was sold."""
        if (now_ms := self._node.context.clock.steady_ms()) >= self._add_up_ms:
            self._add_up_ms = now_ms + _ADD_UP_EVERY_MS
            ((_, self._earned),) = await earned_by_day(request, self._node, 1)


def _report_of(body: ReportJson) -> Report:
    loads, encoders, memory = (
        body.get("load_percent"),
        body.get("encoder_percent") or {},
        body.get("memory_mb") or {},
    )
    users = [
        User(printable(name[:64]), (loads or {}).get(name, 0), encoders.get(name, 0), memory.get(name, 0))
        for name in {**(loads or {}), **encoders, **memory}
    ]
    return Report(
        Presence(body.get("presence") or Presence.AWAKE),
        frozenset([*(body.get("programs") or ()), *[STEAM_GAME] * bool(body.get("steam"))]),
        None if loads is None else tuple(users),
    )
