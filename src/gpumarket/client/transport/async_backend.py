"""The line of the async client, on asyncio or trio."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractContextManager, aclosing
from typing import TypeVar, cast

import anyio
import anyio.to_thread
import httpx

from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import http_settings

T = TypeVar("T")


class AsyncBackend:
    def __init__(
        self,
        address: Address,
        transport: httpx.AsyncBaseTransport | None,
        sleep: Callable[[float], Awaitable[object]] | None,
        clock: Callable[[], float] | None,
    ) -> None:
        self.http = httpx.AsyncClient(transport=transport, **http_settings(address))
        self.is_replaced = transport is not None
        self.now_s = clock or time.monotonic  # Which a practice market sets, unlike an event loop's clock.
        self._sleep = sleep or anyio.sleep

    async def sleep(self, seconds: float) -> None:
        await self._sleep(seconds)

    async def send(self, request: httpx.Request, *, stream: bool = False) -> httpx.Response:
        return await self.http.send(request, stream=stream)

    async def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        async with aclosing(cast(AsyncGenerator[bytes, None], response.aiter_bytes())) as chunks:
            async for chunk in chunks:
                yield chunk

    async def hang_up(self, response: httpx.Response) -> None:
        await response.aclose()

    async def work(self, task: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(task, abandon_on_cancel=True)

    def shield(self) -> AbstractContextManager[object]:
        return anyio.CancelScope(shield=True)
