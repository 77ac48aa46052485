"""The API of one node: its routes, behind its token."""

from functools import partial
from importlib.metadata import version

import trio
from fastapi import APIRouter, Depends, FastAPI

from gpumarket.api.access import Authentication, permit
from gpumarket.api.checked_route import CheckedRoute
from gpumarket.api.home_paths import HomePaths
from gpumarket.api.idempotency import Idempotency
from gpumarket.api.openapi import describe
from gpumarket.api.ordering import Ordering
from gpumarket.api.page_access import PageAccess
from gpumarket.api.routes.bids import add_bid_routes
from gpumarket.api.routes.blocks import add_block_routes
from gpumarket.api.routes.caches import add_cache_routes
from gpumarket.api.routes.cards import add_card_routes
from gpumarket.api.routes.cash_outs import add_cash_out_routes
from gpumarket.api.routes.companion import CompanionRoutes
from gpumarket.api.routes.dashboard import add_dashboard
from gpumarket.api.routes.events import add_event_routes
from gpumarket.api.routes.files import add_file_routes
from gpumarket.api.routes.invites import add_invite_routes
from gpumarket.api.routes.job_sockets import add_job_sockets
from gpumarket.api.routes.jobs import add_job_routes
from gpumarket.api.routes.leases import add_lease_routes
from gpumarket.api.routes.ledger import add_ledger_routes
from gpumarket.api.routes.market import add_market_routes
from gpumarket.api.routes.members import add_member_routes
from gpumarket.api.routes.metrics import metrics_router
from gpumarket.api.routes.names import add_name_routes
from gpumarket.api.routes.offers import add_sell_routes
from gpumarket.api.routes.payouts import add_payout_routes
from gpumarket.api.routes.pools import add_batch_routes, add_endpoint_routes
from gpumarket.api.routes.setup import DaemonControl, add_join_routes, add_setup_routes, has_market
from gpumarket.api.routes.status import Links, add_status_routes
from gpumarket.api.routes.tokens import add_token_routes
from gpumarket.api.routes.volumes import add_volume_routes
from gpumarket.api.routes.wallet import add_wallet_routes
from gpumarket.api.staging import Staging
from gpumarket.node.node import Node
from gpumarket.web.bodies import answer_errors_as_problems


def build_app(
    node: Node,
    url: str,
    publish_url: str | None,
    token: str,
    links: Links,
    control: DaemonControl | None = None,
) -> FastAPI:
    # FastAPI's pages for the docs load their scripts from elsewhere, so only the description is served.
    app = FastAPI(title="gpumarket", version=version("gpumarket"), docs_url=None, redoc_url=None)
    answer_errors_as_problems(app)
    page = PageAccess(token, node.context.clock, partial(has_market, node, control) if control else None)
    companion = CompanionRoutes(node, token)

    def route_tokens(method: str, path: str) -> list[str]:
        return [*page.tokens_for(method, path), *companion.tokens_for(method, path)]

    app.add_middleware(
        Authentication, node.tokens, token, route_tokens, HomePaths(node.context.job_folder.parent)
    )
    app.state.node = node
    app.state.idempotency = Idempotency(node.context.store)
    app.state.list_turn = trio.StrictFIFOLock()
    router = APIRouter(
        prefix="/v1",
        route_class=CheckedRoute,
        # `permit` is here for WebSockets, which have no route class.
        dependencies=[Depends(permit), Depends(page.spend)],
    )

    staging = app.state.staging = Staging(node)
    ordering = Ordering(node, staging)
    add_status_routes(router, node, url, publish_url, links)
    add_invite_routes(router, node, lambda: links.meeting_points(own_first=node.context.is_private))
    add_name_routes(router, node)
    add_cash_out_routes(router, node)
    add_member_routes(router, node)
    add_market_routes(router, node)
    add_sell_routes(router, node)
    add_card_routes(router, node)
    add_lease_routes(router, node)
    add_ledger_routes(router, node)
    add_bid_routes(router, node, ordering)
    add_wallet_routes(router, node)
    add_payout_routes(router, node)
    if control:  # A node in the simulator has no daemon around it.
        add_join_routes(router, node, control)
        add_setup_routes(router, node, control)
    add_block_routes(router, node)
    add_job_routes(router, node, staging, ordering)
    add_endpoint_routes(router, node, ordering)
    add_batch_routes(router, node, staging, ordering)
    add_volume_routes(router, node, staging)
    add_cache_routes(router, node)
    add_job_sockets(router, node)
    add_file_routes(router, staging)
    add_token_routes(router, node)
    add_event_routes(router, node)
    companion.add_to(router)
    add_dashboard(app, router, url, page)
    routes = [*router.routes, *metrics_router(node).routes]
    app.router.routes += routes  # `include_router` would match each request against all of them twice.
    describe(app, routes)
    return app
