"""The API of one node: its routes, behind its token."""

import hmac
import os
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gpumarket.api.lease_routes import add_lease_routes
from gpumarket.api.market_routes import add_market_routes
from gpumarket.client import shapes
from gpumarket.node.node import Node
from gpumarket.settlement import direct
from gpumarket.web.bodies import ProblemJson, answer, answer_errors_as_problems

_Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def build_app(
    node: Node, url: str, publish_url: str | None, token: str, unreachable: Callable[[], Mapping[str, str]]
) -> FastAPI:
    async def require_token(credentials: _Credentials) -> None:
        if credentials is None or not hmac.compare_digest(credentials.credentials.encode(), token.encode()):
            detail = "send `Authorization: Bearer TOKEN`, with the token in the node's api.json."
            raise HTTPException(401, detail, {"www-authenticate": "Bearer"})

    # FastAPI's pages for the docs load their scripts from elsewhere, so only the description is served.
    app = FastAPI(title="gpumarket", version=version("gpumarket"), docs_url=None, redoc_url=None)
    answer_errors_as_problems(app)
    router = APIRouter(
        prefix="/v1",
        dependencies=[Depends(require_token)],
        responses={"default": {"model": ProblemJson}},
    )

    @router.get("/status", response_model=shapes.StatusJson)
    async def status() -> Response:
        """The node, its peers, its book and its hooks."""
        world = node.world
        node.book.expire(world.clock.now_ms())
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
            "unreachable": dict(unreachable()),
            "asks": node.book.on_sale,
            "offers": len(node.listings.listed()),
            "leases": len(node.serving.live()) + len(node.buyer.live()),
            "settlement": direct.NAME,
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

    add_market_routes(router, node)
    add_lease_routes(router, node)
    app.include_router(router)
    return app
