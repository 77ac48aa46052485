"""One request of an endpoint, from its client to a replica and back."""

from contextlib import closing, suppress

import h11
import trio
from attrs import define

from gpumarket.jobs.relay import together
from gpumarket.jobs.tunnel import carry
from gpumarket.node.pools.balancer import Balancer
from gpumarket.node.pools.http_peer import FAILED, Headers, HttpPeer, Upstream, ends_by_closing
from gpumarket.node.pools.request_body import RequestBody, Room
from gpumarket.node.pools.traffic import Traffic
from gpumarket.node.pools.worker import UNREACHED, Worker
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import CannotDo

_FRAMING = (b"content-length", b"transfer-encoding", b"host")
_OF_ONE_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"upgrade"}
_TO_WEBSOCKET = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]


@define(eq=False, slots=False)
class Exchange:
    """A request reaches at most two replicas, and a second one only if the first gave no byte of an answer.

    An answer that is not whole is never ended as if it were."""

    _clock: Clock
    _balancer: Balancer
    _traffic: Traffic
    _room: Room
    _client: HttpPeer
    _may_resend: bool

    def __attrs_post_init__(self) -> None:
        self.outcome = "left"
        self._began_ms = self._clock.steady_ms()
        self._body = RequestBody(self._room, is_kept=self._may_resend)
        self._listening, self._stopped_listening = trio.CancelScope(), trio.Event()

    async def run(self, request: h11.Request, key: bytes) -> None:
        """It raises `CannotDo` if the client is still owed an answer."""

        async def listen() -> None:
            """Only reading shows that the client has left."""
            with self._listening:
                with suppress(*FAILED):
                    await self._body.read_from(self._client)
                    if await self._client.fill():  # It has sent its next request already.
                        await trio.sleep_forever()
                scope.cancel()
            self._stopped_listening.set()

        async def answer() -> None:
            await self._try_replicas(_for_a_replica(request, key))
            scope.cancel()

        if self._client.http.they_are_waiting_for_100_continue:
            await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        with closing(self._body), trio.CancelScope() as scope:
            await together(listen, answer)

    async def _try_replicas(self, head: h11.Request) -> None:
        tried: set[Worker] = set()
        was_sent = False
        while True:
            async with self._balancer.replica(tried) as worker:
                tried.add(worker)
                try:
                    # A connection that has lain idle may be dead, and it is not known what then got through.
                    upstream = await worker.connect(may_reuse=self._may_resend and not was_sent)
                except UNREACHED:
                    continue
                try:
                    if await self._ask(worker, upstream, head):
                        return
                    has_spoken = upstream.has_spoken
                finally:
                    worker.put_back(upstream) if self._may_resend else upstream.close()
            if was_sent or has_spoken or not self._body.is_kept:
                raise CannotDo("replica_lost", "the replica gave no answer. It may have got the request.")
            was_sent = True
            self._traffic.resent += 1

    async def _ask(self, worker: Worker, upstream: Upstream, head: h11.Request) -> bool:
        """False if it gave no answer."""

        async def upload() -> None:
            with suppress(*FAILED):  # It may have answered without reading all.
                await self._body.send_to(upstream, head)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(upload)
            try:
                response = await upstream.response()
            except FAILED:
                nursery.cancel_scope.cancel()
                return False
            self._body.close()
            self._traffic.note_latency(self._clock.steady_ms() - self._began_ms)
            self.outcome = f"{response.status_code // 100}xx"
            with suppress(*FAILED):
                if isinstance(response, h11.Response):
                    is_open_ended = head.method != b"HEAD" and ends_by_closing(response)
                    await self._pass_back(upstream, response, worker if is_open_ended else None)
                else:
                    await self._switch(upstream, response)
            nursery.cancel_scope.cancel()
        return True

    async def _pass_back(self, upstream: Upstream, response: h11.Response, in_doubt: Worker | None) -> None:
        """All that has come goes on in one write."""
        client, headers = self._client, _end_to_end(response)
        if client.http.their_state is h11.SEND_BODY:
            headers.append((b"Connection", b"close"))
        events: list[h11.Event] = [
            h11.Response(status_code=response.status_code, reason=response.reason, headers=headers)
        ]
        while True:
            event, pieces = _next_or_none(upstream), []
            while isinstance(event, h11.Data):
                pieces.append(event.data)
                event = _next_or_none(upstream)
            if pieces:
                events.append(h11.Data(b"".join(pieces)))
            if isinstance(event, h11.EndOfMessage) and not in_doubt:
                return await client.send(*events, h11.EndOfMessage())
            await client.send(*events)
            events = []
            if event is h11.NEED_DATA:
                with suppress(*FAILED):
                    await upstream.fill()
                    continue
            elif event and in_doubt and await in_doubt.has_outlived_its_answer():
                return await client.send(h11.EndOfMessage())
            self.outcome = "cut"
            return None

    async def _switch(self, upstream: Upstream, response: h11.InformationalResponse) -> None:
        self._listening.cancel()
        await self._stopped_listening.wait()
        client, headers = self._client, [*_end_to_end(response), *_TO_WEBSOCKET]
        head = client.encoded(
            [h11.InformationalResponse(status_code=101, reason=response.reason, headers=headers)]
        )
        await client.stream.send_all(head + upstream.http.trailing_data[0])
        await upstream.stream.send_all(client.http.trailing_data[0])
        await carry(upstream.stream, client.stream)


def _next_or_none(upstream: Upstream) -> object:
    try:
        return upstream.http.next_event()
    except h11.RemoteProtocolError:
        return None


def _end_to_end(message: h11.Request | h11.Response | h11.InformationalResponse) -> Headers:
    named = b",".join(value for name, value in message.headers if name == b"connection").lower().split(b",")
    dropped = _OF_ONE_HOP | {name.strip() for name in named}.difference(_FRAMING)
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")
    return [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]


def _for_a_replica(request: h11.Request, key: bytes) -> h11.Request:
    """Only a WebSocket may take the connection over. In any other protocol later requests would keep their keys."""
    headers = [
        (name, value)
        for name, value in _end_to_end(request)
        if name.lower() not in (b"authorization", b"expect") and key not in name + value
    ]
    if all(name.lower() != b"host" for name, _ in headers):
        headers.append((b"Host", b"localhost"))
    if dict(request.headers).get(b"upgrade", b"").lower() == b"websocket":
        headers += _TO_WEBSOCKET
    return h11.Request(method=request.method, target=request.target, headers=headers)
