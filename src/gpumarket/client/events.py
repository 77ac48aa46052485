"""A node's events, taken up again after the last one whenever the connection is lost."""

import json
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from decimal import Decimal
from typing import Self

import httpx

from gpumarket.client.transport.caller import Caller, raise_problem
from gpumarket.client.values import Event
from gpumarket.records.errors import CannotDo

_SILENT_FOR_S = 60.0  # The node says something more often than this, so a quiet line is a dead one.


class EventStream:
    """It begins when it is entered, or else when it is first read."""

    def __init__(
        self, caller: Caller, after: str | None, kinds: tuple[str, ...], current: bool = False
    ) -> None:
        self._caller = caller
        self._after = after
        self._query: dict[str, str | bool] = {"kinds": ",".join(kinds), "current": current}
        self._open: tuple[httpx.Response, AsyncGenerator[bytes, None]] | None = None
        self._unread = b""
        self._ready: deque[Event] = deque()

    async def __aenter__(self) -> Self:
        await self._caller.insist(self._read)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._ready:
            await self._caller.insist(self._read)
        return self._ready.popleft()

    async def _read(self) -> None:
        try:
            with self._caller.naming_the_loss():
                chunk = await anext(self._open[1] if self._open else await self._connect(), None)
            if chunk is None:
                raise CannotDo("no_answer", f"{self._caller.address.name} ended its events.")
        except BaseException:
            await self._close()
            raise
        *blocks, self._unread = (self._unread + chunk.replace(b"\r", b"")).split(b"\n\n")
        for block in blocks:
            pairs = (line.partition(":") for line in block.decode().split("\n"))
            fields = {name: value.removeprefix(" ") for name, _, value in pairs}
            self._after, kind = fields.get("id", self._after), fields.get("event", "")
            if "data" in fields:
                data = json.loads(fields["data"], parse_float=Decimal)
                self._ready.append(Event(id=self._after or "", kind=kind, json=data))

    async def _connect(self) -> AsyncGenerator[bytes, None]:
        backend, headers = self._caller.backend, {"last-event-id": self._after} if self._after else {}
        request = backend.http.build_request(
            "GET", "/v1/events", params=self._query, headers=headers, timeout=_SILENT_FOR_S
        )
        response = await backend.send(request, stream=True)
        self._open, self._unread = (response, chunks := backend.chunks(response)), b""
        if not response.is_success:
            content = b"".join([chunk async for chunk in chunks])
            raise_problem(self._caller.address, response.status_code, content)
        return chunks

    async def _close(self) -> None:
        if self._open:
            (response, chunks), self._open = self._open, None
            backend = self._caller.backend
            with backend.shield():
                await backend.hang_up(response)
                if not backend.is_replaced:  # Only the error of a read unwinds the generators within httpx.
                    with suppress(httpx.TransportError, httpx.StreamError):
                        async for _ in chunks:
                            pass
                await chunks.aclose()
