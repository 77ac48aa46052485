"""The route that streams events."""

from collections import Counter
from typing import Annotated

import trio
from fastapi import APIRouter, Header, HTTPException, Query, Request, Response
from starlette.types import Receive, Scope, Send

from gpumarket.api.access import caller_of, open_to_all, token_name_of
from gpumarket.api.disconnects import wait_for_disconnect
from gpumarket.api.events.reader import EVENT_ID, Events, Reader
from gpumarket.node.node import Node
from gpumarket.records.errors import BadInput, quoted, suggestion
from gpumarket.schema.events import KINDS

HEARTBEAT_S = 15
# Streams must leave connections for other calls, and one named token must leave streams for the owner.
MAX_STREAMS, MAX_STREAMS_OF_A_TOKEN = 100, 16

_KIND = f"({'|'.join(KINDS)})"
_Kinds = Annotated[
    str | None,
    Query(
        description="Only these, with commas between.", json_schema_extra={"pattern": f"^{_KIND}(,{_KIND})*$"}
    ),
]
_Current = Annotated[
    bool, Query(description="Without a Last-Event-ID, begin with `reset` and the present state.")
]
_LastId = Annotated[
    str | None,
    Header(description="Go on after this event.", json_schema_extra={"pattern": f"^({EVENT_ID})?$"}),
]
_ANSWER = {
    "description": "Each event has an opaque `id`, its kind in `event`, and in `data` the JSON that x-events names.",
    "content": {"text/event-stream": {"schema": {"type": "string"}}},
}


class _Stream(Response):
    media_type = "text/event-stream"

    def __init__(
        self, events: Events, reader: Reader, token: str | None, streams: Counter[str | None]
    ) -> None:
        self._events = events
        self._reader = reader
        self._token = token
        self._streams = streams
        self.background = None
        self.init_headers({"cache-control": "no-store", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        streams = self._streams
        if streams.total() >= MAX_STREAMS or (self._token and streams[self._token] >= MAX_STREAMS_OF_A_TOKEN):
            limits = f"{MAX_STREAMS} streams at a time, and {MAX_STREAMS_OF_A_TOKEN} for one named token"
            raise HTTPException(429, f"a node serves {limits}. Close one.")
        streams[self._token] += 1
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send_events, send)
                nursery.start_soon(self._keep_following)
                await wait_for_disconnect(receive)
                nursery.cancel_scope.cancel()
        finally:
            streams[self._token] -= 1

    async def _send_events(self, send: Send) -> None:
        async def say(text: str) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})
            await trio.lowlevel.checkpoint()

        while True:
            await say(self._reader.bookmark())
            until = trio.current_time() + HEARTBEAT_S
            while trio.current_time() < until:
                news, is_idle = self._events.news, True
                for text in self._reader.next():
                    is_idle = False
                    await say(text)
                with trio.move_on_at(until if is_idle else 0):
                    await news.wait()

    async def _keep_following(self) -> None:
        """A node that only sells would otherwise stop following a large market."""
        while self._reader.wants_asks:
            await self._events.node.light_mode.wake()
            await trio.sleep(60)


def add_event_routes(router: APIRouter, node: Node) -> None:
    events, streams = Events(node), Counter[str | None]()

    @router.get("/events", response_class=Response, responses={200: _ANSWER})
    @open_to_all
    async def stream(
        request: Request, kinds: _Kinds = None, current: _Current = False, last_event_id: _LastId = None
    ) -> Response:
        """Server-sent events, without end: asks, and the bids, leases and jobs that the caller may see."""
        for kind in (wanted := KINDS if kinds is None else kinds.split(",")):
            if kind not in KINDS:
                raise BadInput(
                    f"kinds: {quoted(kind)} is not one of {', '.join(KINDS)}.{suggestion(kind, KINDS)}"
                )
        reader = Reader(events, caller_of(request), wanted, last_event_id, afresh=current)
        return _Stream(events, reader, token_name_of(request), streams)
