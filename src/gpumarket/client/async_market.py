"""The async client."""

import warnings
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Self

import httpx

from gpumarket.client.calls import MarketCalls
from gpumarket.client.conversions import Duration, seconds
from gpumarket.client.transport.address import Address
from gpumarket.client.transport.async_backend import AsyncBackend
from gpumarket.client.transport.caller import Caller


class AsyncMarket(MarketCalls):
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
        self._backend = AsyncBackend(address, transport, sleep, clock)
        super().__init__(Caller(address, self._backend, seconds("patience", patience)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes its connections. Leases, jobs and bids go on."""
        await self._backend.close()
