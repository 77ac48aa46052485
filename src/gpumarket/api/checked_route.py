"""What every route checks before it runs: the caller's scope, stray parameters, its body and an Idempotency-Key."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from fastapi.routing import APIRoute
from starlette.routing import Match
from starlette.types import Scope

from gpumarket.api.access import permit, scopes_of
from gpumarket.api.idempotency import Idempotency
from gpumarket.market.search.request import sellers_of
from gpumarket.node.node import Node
from gpumarket.records.errors import BadInput, quoted, suggestion, within
from gpumarket.records.fields import Fields
from gpumarket.schema.checks import check, json_schema
from gpumarket.schema.fields import Json
from gpumarket.web.bodies import MAX_BODY_BYTES, read_json


class CheckedRoute(APIRoute):
    """A parameter named `body` gets the JSON, checked against its shape. FastAPI would read prices as floats."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        self._options = options
        self._shape = vars(endpoint).setdefault("shape", endpoint.__annotations__.get("body"))
        if shape := self._shape:

            async def read(request: Request) -> object:
                body = check(shape, await read_json(request, MAX_BODY_BYTES))
                return await _with_keys(request.app.state.node, body) if "seller" in body else body

            endpoint.__annotations__["body"] = Annotated[Any, Depends(read)]
        super().__init__(path, endpoint, **dict[str, Any](options, response_model=None))

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Every request is held against each route in turn, and FastAPI is slow to say no."""
        return super().matches(scope) if self.path_regex.match(scope["path"]) else (Match.NONE, {})

    def described(self) -> APIRoute:
        """With the schemas of its body and its answer. Building them would take most of a node's start."""
        extra: dict[str, Any] = {"x-scopes": sorted(scopes_of(self.endpoint))}
        if self._shape:
            content = {"application/json": {"schema": json_schema(self._shape)}}
            extra["requestBody"] = {"content": content, "required": bool(self._shape.__required_keys__)}
        return APIRoute(self.path, self.endpoint, **{**self._options, "openapi_extra": extra})

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        is_list = {
            field.alias: "list[" in str(field.field_info.annotation) for field in self.dependant.query_params
        }
        takes_body = self._shape is not None

        async def check_and_handle(request: Request) -> Response:
            await permit(request)
            for name in request.query_params:
                if name not in is_list:
                    mend = suggestion(name, is_list) or f" It takes {', '.join(is_list) or 'none'}."
                    raise BadInput(f"{quoted(name)} is not a query parameter of this route.{mend}")
                if not is_list[name] and len(request.query_params.getlist(name)) > 1:
                    raise BadInput(f"{name} may be given once.")
            if request.method != "GET":
                body = await read_json(request, MAX_BODY_BYTES)
                await permit(request)  # Its token may have changed while that arrived.
                if not takes_body:
                    with within("this route takes no body"):
                        Fields(body).only(())
            idempotency: Idempotency = request.app.state.idempotency
            return await (
                idempotency.answer(request, handle) if request.method == "POST" else handle(request)
            )

        return check_and_handle


async def _with_keys(node: Node, order: Json) -> Json:
    """An order is stored with whole keys, so that a seller who comes later cannot take over a prefix or a name."""
    if not (sellers := sellers_of(order)):
        return order
    await node.light_mode.wake()
    with within("seller"):
        return {**order, "seller": sorted({*map(node.party, sellers)})}
