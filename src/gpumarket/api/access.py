"""Who is calling, and what they may call. A route that states no scope is the owner's alone."""

import hmac
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from fastapi import HTTPException
from fastapi.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as Call

from gpumarket.api.home_paths import HomePaths
from gpumarket.lease.token import Scope, Token
from gpumarket.node.tokens import Tokens
from gpumarket.records.errors import CannotDo
from gpumarket.web.bodies import problem
from gpumarket.web.server import hang_up

F = TypeVar("F", bound=Callable[..., Any])

# So that the owner still gets a connection, to revoke the token.
MAX_SOCKETS_OF_A_TOKEN = 64

_CALLER = "gpumarket.caller"
_IS_OWNER = "gpumarket.is_owner"


def open_to(*scopes: Scope) -> Callable[[F], F]:
    """Under a route's own decorator: a named token with any of these scopes may call it."""

    def mark(endpoint: F) -> F:
        vars(endpoint)["scopes"] = frozenset(scopes)
        return endpoint

    return mark


open_to_all = open_to(*Scope)


def scopes_of(endpoint: object) -> frozenset[Scope]:
    return getattr(endpoint, "scopes", frozenset())


def caller_of(connection: HTTPConnection) -> Token | None:
    """The named token of a request or a WebSocket, or None for the owner."""
    caller: Token | None = connection.scope[_CALLER]
    return caller


def token_name_of(connection: HTTPConnection) -> str | None:
    return token.name if (token := caller_of(connection)) else None


def is_guarded(path: str) -> bool:
    return path.startswith(("/v1", "/metrics"))


def secret_of(connection: HTTPConnection) -> str:
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


async def permit(connection: HTTPConnection) -> None:
    """A dependency of every guarded route."""
    token, scopes = caller_of(connection), scopes_of(connection.scope["endpoint"])
    if token and token.revoked:
        raise CannotDo("revoked", f"the token {token.name} has been revoked.")
    if token and not token.scopes & scopes:
        needed = f"the scope {' or '.join(sorted(scopes))}" if scopes else "the owner's token"
        has = " and ".join(sorted(token.scopes))
        raise HTTPException(403, f"this needs {needed}, and the token {token.name} has {has}.")


def require_owner_for(connection: HTTPConnection, body: Mapping[str, object], keys: Iterable[str]) -> None:
    """Refuse all but the owner's own token the fields that reach into the node's own machine."""
    given = [key for key in keys if body.get(key) not in (None, []) and body[key] is not False]
    if given and not connection.scope[_IS_OWNER]:
        raise CannotDo(
            "forbidden",
            f"{given[0]} reaches into the node's own machine, so only the owner's token may give it.",
        )


class Authentication:
    """Middleware that identifies the caller or answers 401, and disconnects a token that loses its rights."""

    def __init__(
        self,
        app: ASGIApp,
        tokens: Tokens,
        secret: str,
        route_tokens: Callable[[str, str], Iterable[str]],
        paths: HomePaths,
    ) -> None:
        """`route_tokens` gives the dashboard's and the companion's tokens that may call a method and a path."""
        self._app = app
        self._tokens = tokens
        self._secret = secret
        self._route_tokens = route_tokens
        self._paths = paths
        self._calls: dict[int, Call] = {}
        tokens.watchers.append(self._cut_off)

    async def __call__(self, call: Call, receive: Receive, send: Send) -> None:
        if not is_guarded(call["path"]):
            return await self._app(call, receive, send)
        given, method = secret_of(HTTPConnection(call)), call.get("method", "GET")
        owners = (self._secret, *self._route_tokens(method, call["path"]))
        is_owner = any(hmac.compare_digest(given.encode(), good.encode()) for good in owners)
        call[_IS_OWNER] = hmac.compare_digest(given.encode(), self._secret.encode())
        token = call[_CALLER] = None if is_owner else self._tokens.with_secret(given)
        if not is_owner and (token is None or token.revoked or token.suspended):
            return await _unauthorized(token)(call, receive, send)
        if token and call["type"] == "websocket" and self._sockets_of(token) >= MAX_SOCKETS_OF_A_TOKEN:
            detail = f"a named token may have {MAX_SOCKETS_OF_A_TOKEN} WebSockets open. Close one."
            return await problem(429, "too_many_requests", detail)(call, receive, send)
        if token:
            self._calls[id(call)], send = call, self._paths.hiding(send)
        try:
            return await self._app(call, receive, send)
        finally:
            self._calls.pop(id(call), None)

    def _sockets_of(self, token: Token) -> int:
        return sum(
            call["type"] == "websocket" and call[_CALLER].name == token.name for call in self._calls.values()
        )

    def _cut_off(self, new: Token) -> None:
        for call in [call for call in self._calls.values() if call[_CALLER].name == new.name]:
            old, call[_CALLER] = call[_CALLER], new
            # Only a GET or a WebSocket stays open. Any other call must get its answer, which says what was done.
            if call.get("method", "GET") == "GET" and (new.revoked or old.scopes != new.scopes):
                hang_up(call)


def _unauthorized(token: Token | None) -> ASGIApp:
    headers = {"www-authenticate": "Bearer"}
    if token and token.revoked:
        return problem(401, "revoked", f"the token {token.name} has been revoked.", headers)
    if token:
        mend = f"Its owner can run `gpumarket token change {token.name} --resume`."
        return problem(401, "suspended", f"the node was restored, which suspends its tokens. {mend}", headers)
    detail = "send `Authorization: Bearer TOKEN`, with the token in the node's api.json or a named one."
    return problem(401, "unauthorized", detail, headers)
