"""An endpoint's clients: it checks the key of each request, and answers itself those that get no replica."""

import hmac
import json
import struct
from contextlib import suppress
from http import HTTPStatus

import h11
import trio
from attrs import define

from gpumarket.node.pools.balancer import Balancer
from gpumarket.node.pools.exchange import Exchange
from gpumarket.node.pools.http_peer import FAILED, HttpPeer
from gpumarket.node.pools.record import PoolRecord
from gpumarket.node.pools.request_body import Room
from gpumarket.node.pools.traffic import Traffic
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import CannotDo

MAX_CONNECTIONS = 4096
RETRY_AFTER_S = 5

_FIRST_HEAD_WITHIN_S = 20
_IDLE_S = 120  # Longer than the proxies in front of it keep a connection.
_LINGER_S = 2
_STATUS = {"bad_request": 400, "unauthorized": 401, "replica_lost": 502, "queue_full": 503, "no_replica": 503}


@define(eq=False, slots=False)
class Gateway:
    """No request without the key reaches a replica, and the key never does."""

    _clock: Clock
    _record: PoolRecord
    _balancer: Balancer
    _traffic: Traffic
    _key: bytes

    def __attrs_post_init__(self) -> None:
        self._room = Room()
        self._count = 0
        # Connections that have shown no key yet, oldest first.
        self._strangers: dict[trio.CancelScope, None] = {}

    async def serve(self, stream: trio.abc.HalfCloseableStream) -> None:
        """One connection. The caller closes it."""
        if self._count >= MAX_CONNECTIONS:
            if not self._strangers:
                return
            del self._strangers[oldest := next(iter(self._strangers))]
            oldest.cancel()
        self._count += 1
        try:
            with trio.move_on_after(_FIRST_HEAD_WITHIN_S) as scope, suppress(*FAILED):
                self._strangers[scope] = None
                await self._take_requests(HttpPeer(stream, h11.SERVER), scope)
        finally:
            self._count -= 1
            self._strangers.pop(scope, None)

    async def _take_requests(self, client: HttpPeer, scope: trio.CancelScope) -> None:
        try:
            while request := await self._next_request(client):
                self._strangers.pop(scope, None)
                scope.deadline = float("inf")
                is_old = request.http_version < b"1.1"
                if is_old:
                    _reset_on_closing(client.stream, True)
                outcome = await self._pass_on(client, request)
                if is_old and outcome == "cut":
                    return
                if is_old:
                    _reset_on_closing(client.stream, False)
                scope.deadline = trio.current_time() + _IDLE_S
                if not client.go_on():
                    break
        except CannotDo as error:
            self._traffic.outcomes[error.code] += 1
            scope.deadline = trio.current_time() + _LINGER_S
            _reset_on_closing(client.stream, False)
            await _refuse(client, error)
        await client.stream.send_eof()
        # Closing on what is unread would reset the connection, and the client might lose its answer.
        scope.deadline = trio.current_time() + _LINGER_S
        while await client.stream.receive_some():
            pass

    async def _pass_on(self, client: HttpPeer, request: h11.Request) -> str:
        may_resend = not self._record.pool.settings.no_resend
        exchange = Exchange(self._clock, self._balancer, self._traffic, self._room, client, may_resend)
        await exchange.run(request, self._key)
        self._traffic.outcomes[exchange.outcome] += 1
        return exchange.outcome

    async def _next_request(self, client: HttpPeer) -> h11.Request | None:
        try:
            request = await client.next()
        except h11.RemoteProtocolError:
            raise CannotDo("bad_request", "that is no HTTP/1 request, or its head has over 64 KiB.") from None
        if not isinstance(request, h11.Request):
            return None
        headers = dict(request.headers)
        scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
        keys = (given.strip() if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b""))
        if not any(hmac.compare_digest(each, self._key) for each in keys):
            raise CannotDo(
                "unauthorized", "send `Authorization: Bearer KEY`, with the key that `serve` gave."
            )
        if self._key in request.target:
            raise CannotDo("bad_request", "the key is in the URL, which the seller would see. Take it out.")
        if request.method == b"CONNECT":
            raise CannotDo("bad_request", "an endpoint is no proxy.")
        return request


async def _refuse(client: HttpPeer, error: CannotDo) -> None:
    """A problem as the API writes it, with `error` for OpenAI's clients."""
    status = HTTPStatus(_STATUS[error.code])
    problem = {"title": status.phrase, "status": status, "code": error.code, "detail": str(error)}
    body = json.dumps({**problem, "error": {"code": error.code, "message": str(error)}}).encode()
    headers = {
        "content-type": "application/problem+json",
        "content-length": str(len(body)),
        "connection": "close",
    }
    headers |= {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": str(RETRY_AFTER_S)}}.get(status, {})
    await client.send(h11.Response(status_code=status, reason=status.phrase, headers=[*headers.items()]))
    with suppress(h11.LocalProtocolError):  # The answer to HEAD has none.
        await client.send(h11.Data(body), h11.EndOfMessage())


def _reset_on_closing(stream: trio.abc.HalfCloseableStream, is_wanted: bool) -> None:
    """To a client of HTTP/1.0, a plain close would say that the answer is complete, even if this node died."""
    if isinstance(stream, trio.SocketStream):
        stream.setsockopt(trio.socket.SOL_SOCKET, trio.socket.SO_LINGER, struct.pack("ii", is_wanted, 0))
