"""All that the client does by waiting. Its logic is written once, as coroutines over a `Backend`.

A blocking line never suspends, so `blocking` runs such a coroutine to its end with no event loop.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Any, Protocol, Self, TypeVar

import httpx

from gpumarket.client.transport.address import Address

T = TypeVar("T")


class Backend(Protocol):
    is_replaced: bool  # Its transport is not the network.

    @property
    def http(self) -> httpx.Client | httpx.AsyncClient: ...

    def now_s(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...

    async def send(self, request: httpx.Request, *, stream: bool = False) -> httpx.Response: ...

    def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]: ...

    async def hang_up(self, response: httpx.Response) -> None: ...

    async def work(self, task: Callable[[], T]) -> T:
        """Runs something that blocks."""

    def shield(self) -> AbstractContextManager[object]:
        """Keeps out a cancellation that has been raised already."""


class BlockingBackend:
    def __init__(
        self,
        address: Address,
        transport: httpx.BaseTransport | None = None,
        sleep: Callable[[float], object] = time.sleep,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.http = httpx.Client(transport=transport, **http_settings(address))
        self.is_replaced = transport is not None
        self.now_s = clock
        self._sleep = sleep

    async def sleep(self, seconds: float) -> None:
        self._sleep(seconds)

    async def send(self, request: httpx.Request, *, stream: bool = False) -> httpx.Response:
        return self.http.send(request, stream=stream)

    async def chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        for chunk in response.iter_bytes():
            yield chunk

    async def hang_up(self, response: httpx.Response) -> None:
        response.close()

    async def work(self, task: Callable[[], T]) -> T:
        return task()

    def shield(self) -> AbstractContextManager[object]:
        return nullcontext()


def blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise AssertionError("a blocking line never suspends")


class Stream(Iterator[T]):
    """An iterator. In a `with` it begins at once, and its connection is closed on the way out."""

    def __init__(self, source: AsyncIterator[T]) -> None:
        self._source = source

    def __next__(self) -> T:
        async def step() -> T:
            return await anext(self._source)

        try:
            return blocking(step())
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self) -> Self:
        if isinstance(self._source, AbstractAsyncContextManager):
            blocking(self._source.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        if isinstance(self._source, AbstractAsyncContextManager):
            blocking(self._source.__aexit__(None, None, None))


def http_settings(address: Address) -> dict[str, Any]:
    verify: object = False  # Loading certificates takes longer than any call.
    if address.url.startswith("https:"):
        verify = httpx.create_ssl_context()  # It heeds SSL_CERT_FILE.
    return {
        "base_url": address.url,
        "headers": {"authorization": f"Bearer {address.token}"},
        "trust_env": False,  # A proxy from the environment must never see the token.
        "verify": verify,
    }
