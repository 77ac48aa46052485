"""The API of one node: its routes, behind its token."""

import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Protocol

from fastapi import APIRouter, FastAPI, Response

from gpumarket.api.card_routes import add_card_routes
from gpumarket.api.dashboard import Dashboard
from gpumarket.api.job_routes import add_job_routes
from gpumarket.api.job_sockets import add_job_sockets
from gpumarket.api.lease_routes import add_lease_routes
from gpumarket.api.market_routes import add_market_routes
from gpumarket.api.metrics import add_metrics
from gpumarket.api.sell_routes import add_sell_routes
from gpumarket.api.wallet_routes import add_wallet_routes
from gpumarket.client import shapes, views
from gpumarket.node.node import Node
from gpumarket.ports.hub import HubLine
from gpumarket.web.bodies import ProblemJson, answer, answer_errors_as_problems
from gpumarket.web.token import require_token


class Links(Protocol):
    """What the daemon knows of its connections, beyond the node's own port."""

    def unreachable(self) -> Mapping[str, str]: ...

    async def check_reach(self) -> Sequence[tuple[str, str, int, bool]]: ...


def build_app(node: Node, url: str, publish_url: str | None, token: str, links: Links) -> FastAPI:
    # FastAPI's pages for the docs load their scripts from elsewhere, so only the description is served.
    app = FastAPI(title="gpumarket", version=version("gpumarket"), docs_url=None, redoc_url=None)
    answer_errors_as_problems(app)
    dashboard = Dashboard(url, token, node.world.clock)
    router = APIRouter(
        prefix="/v1",
        dependencies=[require_token(token, "the node's api.json", dashboard.token_for)],
        responses={"default": {"model": ProblemJson}},
    )

    @router.get("/status", response_model=shapes.StatusJson)
    async def status() -> Response:
        """The node, its peers, its book and its hooks."""
        world = node.world
        node.book.expire(world.clock.now_ms())
        hub, due = world.hub, world.store.covers.due_counts()
        ahead_ms, clocks = node.sync.clocks.ahead_ms()
        waiting = world.store.outbox.counts()
        errors = {outbox.name: outbox.last_error for outbox in node.journal.outboxes}
        shape: shapes.StatusJson = {
            "key": world.identity.key,
            "pid": os.getpid(),
            "version": app.version,
            "market": world.market,
            "addrs": list(world.network.addrs()),
            "api": url,
            "publish": publish_url,
            "peers": len(world.network.peers()),
            "unreachable": dict(links.unreachable()),
            "clock_ahead_ms": ahead_ms,
            "clock_warning": views.clock_warning(ahead_ms, clocks),
            "asks": node.book.on_sale,
            "offers": len(node.listings.listed()),
            "leases": len(node.serving.live()) + len(node.buyer.live()),
            "jobs": node.hosting.running() if node.hosting else 0,
            "paused": node.steward.is_paused,
            "settlement": "hub" if hub else "direct",
            "hub": _hub_json(hub, due.pop(hub.key, 0), node.redeemer.last_error) if hub else None,
            "stranded": due,
            "hooks": [
                {
                    "kind": kind,
                    "waiting": waiting.get(kind, 0),
                    "last_error": errors.get(kind, "it is not set"),
                }
                for kind in {**errors, **waiting}
            ],
            "counts": dict(sorted(world.counts.items())),
        }
        return answer(shape)

    @router.post("/reach", response_model=list[shapes.ReachJson])
    async def reach() -> Response:
        """Have up to three peers try to dial this node."""
        return answer(
            [
                dict(zip(shapes.ReachJson.__annotations__, each, strict=True))
                for each in await links.check_reach()
            ]
        )

    add_market_routes(router, node)
    add_sell_routes(router, node)
    add_card_routes(router, node)
    add_lease_routes(router, node)
    add_wallet_routes(router, node)
    add_job_routes(router, node)
    dashboard.add_to(app, router)
    app.include_router(router)
    add_metrics(app, node, token)
    add_job_sockets(app, node, token)
    return app


def _hub_json(hub: HubLine, waiting: int, last_error: str | None) -> shapes.PinnedHubJson:
    return {"url": hub.url, "key": hub.key, "kind": hub.kind, "waiting": waiting, "last_error": last_error}
