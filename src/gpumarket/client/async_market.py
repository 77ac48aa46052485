"""The async client."""

import warnings
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Self

import httpx

from gpumarket.client.address import Address
from gpumarket.client.async_line import AsyncLine
from gpumarket.client.caller import Caller
from gpumarket.client.calls import Calls
from gpumarket.client.keywords import Duration, seconds


class AsyncMarket(Calls):
    """`Market`, for asyncio and trio. Calls are awaited, and `with` and `for` are `async`."""

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        home: str | Path | None = None,
        patience: Duration = "1m",
        transport: httpx.AsyncBaseTransport | None = None,
        sleep: Callable[[float], Awaitable[object]] | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        address = Address.find(url, token, home)
        if address.warning and not transport:
            warnings.warn(address.warning, stacklevel=2)
        self._line = AsyncLine(address, transport, sleep, clock)
        super().__init__(Caller(address, self._line, seconds("patience", patience)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes its connections. Leases, jobs and bids go on."""
        with self._line.shield():
            await self._line.http.aclose()
