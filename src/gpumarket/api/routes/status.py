"""Routes that show the node and how it is reached."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from typing import Protocol

from fastapi import APIRouter, Request, Response

from gpumarket.api.access import caller_of, open_to_all
from gpumarket.api.idempotency import Repeat, on_repeat
from gpumarket.api.views.members import membership_json
from gpumarket.api.views.names import member_name
from gpumarket.lease.token import Scope, Token
from gpumarket.node.core.hub_watch import HubWatch
from gpumarket.node.node import Node
from gpumarket.node.seller.twin_watch import TWIN
from gpumarket.ports.hub import HubConnection
from gpumarket.ports.network import Link
from gpumarket.schema import views
from gpumarket.schema.status import (
    LinkJson,
    PinnedHubJson,
    ReachJson,
    RelayingJson,
    StatusJson,
)
from gpumarket.web.bodies import answer


class Links(Protocol):
    """What the daemon knows of its connections that the node's `Network` does not tell."""

    def unreachable(self) -> Mapping[str, str]: ...

    async def check_reach(self) -> Sequence[tuple[str, str, int, bool]]: ...

    def link(self, peer: str) -> Link | None: ...

    def route(self) -> str: ...

    def relays(self) -> Sequence[str]: ...

    def relaying(self) -> tuple[int, int, int] | None: ...

    def meeting_points(self, *, own_first: bool) -> list[str]: ...


def add_status_routes(router: APIRouter, node: Node, url: str, publish_url: str | None, links: Links) -> None:
    own_version = version("gpumarket")

    @router.get("/status", response_model=StatusJson)
    @open_to_all
    async def status(request: Request) -> Response:
        """The node, its peers, its book and its hooks."""
        context = node.context
        node.book.expire(context.clock.now_ms())
        hub, due = context.hub, node.history.waiting_for_hubs()
        ahead_ms, clocks = node.sync.clocks.ahead_ms()
        waiting = node.history.waiting_for_hooks()
        errors = {outbox.name: outbox.last_error for outbox in node.journal.outboxes}
        token, hosted = caller_of(request), node.job_server.running() if node.job_server else []
        sees_sales = token is None or Scope.SELL in token.scopes
        hub_error = node.redeemer.last_error if sees_sales else None  # It may name a sold lease.
        if node.hub_watch:
            node.hub_watch.look_soon()
        shape: StatusJson = {
            "key": context.identity.key,
            "pid": os.getpid(),
            "version": own_version,
            "market": context.market,
            "addrs": list(context.network.addrs()),
            "api": url,
            "publish": publish_url,
            "peers": len({*context.network.peers(), *context.network.subscribers()}),
            "unreachable": dict(links.unreachable()),
            "route": links.route(),
            "relays": list(links.relays()),
            "links": _links_json(node, links, token),
            "relaying": _relaying_json(links.relaying()),
            "following": node.feed.is_following,
            "follows": None if context.interest.models is None else list(context.interest.models),
            "membership": membership_json(node),
            "clock_ahead_ms": ahead_ms,
            "clock_warning": views.clock_warning(ahead_ms, clocks),
            "asks": node.book.on_sale,
            "offers": len(node.listings.listed()),
            "leases": len(node.live_leases.live()) + len(node.buyer.live()),
            "jobs": len(hosted),
            "paused": node.availability.is_paused,
            "settlement": "hub" if hub else "direct",
            "hub": _hub_json(hub, due.pop(hub.key, 0), hub_error, node.hub_watch) if hub else None,
            "stranded": due,
            "hooks": [
                {
                    "kind": kind,
                    "waiting": waiting.get(kind, 0),
                    "last_error": _hook_error(errors.get(kind, "it is not set"), token),
                }
                for kind in {**errors, **waiting}
            ],
            "faults": [
                {"kind": kind, "id": name, "error": error}
                for (kind, name), error in context.faults.latest.items()
                if token is None
            ],
            "warnings": [
                {"code": code, "detail": detail} for code, detail in _warnings(node, token) if detail
            ],
            "hosted": hosted if sees_sales else [],
            "overdue": node.live_leases.overdue() if sees_sales else [],
            "counts": dict(sorted(context.counts.items())),
        }
        return answer(shape)

    @router.post("/reach", response_model=list[ReachJson])
    @on_repeat(Repeat.RERUN)
    async def reach() -> Response:
        """Have up to three peers try to dial this node."""
        return answer(
            [dict(zip(ReachJson.__annotations__, each, strict=True)) for each in await links.check_reach()]
        )


def _hook_error(error: str | None, token: Token | None) -> str | None:
    """Only the owner sees its text, which may name a command or a URL."""
    return "it fails. The node's owner can see why." if error and token else error


def _warnings(node: Node, token: Token | None) -> Iterator[tuple[str, str | None]]:
    yield "disk", node.history.disk_trouble()
    yield "power", node.power_cap.trouble if token is None else None
    yield "twin", TWIN if node.listings.twins.has_twin else None
    if token is None and (names := node.tokens.suspended()):
        mend = "`gpumarket token change NAME --resume` lets one work again."
        yield (
            "restored",
            f"these tokens may have been revoked since the backup: {', '.join(names[:20])}. {mend}",
        )


def _links_json(node: Node, links: Links, token: Token | None) -> list[LinkJson]:
    live = (*node.live_leases.live(), *node.buyer.live())
    parties = {lease.counterparty: None for lease in live if token is None or token.reaches(lease)}
    found = [(key, links.link(key)) for key in parties]
    return [
        {
            "key": key,
            "name": member_name(node, key),
            "route": _route(link),
            "relay": link.relay if link else None,
        }
        for key, link in found
    ]


def _route(link: Link | None) -> str:
    if link is None:
        return "none"
    return "relay" if link.relay else "punched" if link.is_punched else "direct"


def _relaying_json(figures: tuple[int, int, int] | None) -> RelayingJson | None:
    return {"reservations": figures[0], "circuits": figures[1], "bytes": figures[2]} if figures else None


def _hub_json(
    hub: HubConnection, waiting: int, last_error: str | None, watch: HubWatch | None
) -> PinnedHubJson:
    return {
        "url": hub.url,
        "key": hub.key,
        "kind": hub.kind,
        "waiting": waiting,
        "last_error": last_error,
        "unreachable": watch.trouble if watch else None,
    }
