"""The backend of `AsyncMarket`, on asyncio or trio."""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AbstractContextManager, aclosing, suppress
from typing import TypeVar, cast

import anyio
import anyio.to_thread
import httpx

from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import Request, Response
from gpumarket.client.transport.httpx_backend import build_request, http_settings, naming_the_loss
from gpumarket.records.errors import CannotDo

T = TypeVar("T")


class AsyncBackend:
    def __init__(
        self,
        address: Address,
        transport: httpx.AsyncBaseTransport | None,
        sleep: Callable[[float], Awaitable[object]] | None,
        clock: Callable[[], float] | None,
    ) -> None:
        self._address = address
        self._http = httpx.AsyncClient(transport=transport, **http_settings(address))
        self.is_replaced = transport is not None
        self.now_s = clock or time.monotonic  # Which a practice market sets, unlike an event loop's clock.
        self._sleep = sleep or anyio.sleep

    async def sleep(self, seconds: float) -> None:
        await self._sleep(seconds)

    async def fetch(self, request: Request) -> tuple[int, bytes]:
        with naming_the_loss(self._address):
            response = await self._http.send(build_request(self._http, request))
        return response.status_code, response.content

    async def open(self, request: Request) -> Response:
        async def read() -> AsyncGenerator[bytes, None]:
            with naming_the_loss(self._address):
                async with aclosing(cast(AsyncGenerator[bytes, None], response.aiter_bytes())) as source:
                    async for chunk in source:
                        yield chunk

        async def hang_up() -> None:
            with self.shield():
                await response.aclose()
                if not self.is_replaced:  # Only the error of a read unwinds the generators within httpx.
                    with suppress(CannotDo, httpx.StreamError):
                        async for _ in chunks:
                            pass
                await chunks.aclose()

        with naming_the_loss(self._address):
            response = await self._http.send(build_request(self._http, request), stream=True)
        return Response(response.status_code, response.headers.get("content-type"), chunks := read(), hang_up)

    async def work(self, task: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(task, abandon_on_cancel=True)

    def shield(self) -> AbstractContextManager[object]:
        return anyio.CancelScope(shield=True)

    async def close(self) -> None:
        with self.shield():
            await self._http.aclose()
