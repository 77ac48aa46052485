"""A node's events, taken up again after the last one whenever the connection is lost."""

import json
from collections import deque
from decimal import Decimal
from typing import Self
from urllib.parse import urlencode

from gpumarket.client.transport.backend import Request, Response
from gpumarket.client.transport.caller import Caller
from gpumarket.client.values import Event
from gpumarket.records.errors import CannotDo

_SILENT_FOR_S = 60.0  # The node says something more often than this, so a quiet connection is a dead one.


class EventStream:
    """It begins when it is entered, or else when it is first read."""

    def __init__(
        self, caller: Caller, after: str | None, kinds: tuple[str, ...], current: bool = False
    ) -> None:
        self._caller = caller
        self._after = after
        self._path = "/v1/events?" + urlencode({"kinds": ",".join(kinds), "current": json.dumps(current)})
        self._open: Response | None = None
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
            chunk = await anext((self._open or await self._connect()).chunks, None)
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

    async def _connect(self) -> Response:
        headers = {"last-event-id": self._after} if self._after else {}
        self._open = await self._caller.open(Request("GET", self._path, headers, _SILENT_FOR_S))
        self._unread = b""
        return self._open

    async def _close(self) -> None:
        if response := self._open:
            self._open = None
            await response.hang_up()
