"""All that the client does by waiting. Its logic is written once, as coroutines over a `Backend`.

A blocking backend never suspends, so `blocking` runs such a coroutine to its end with no event loop.
"""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol, Self, TypeVar

T = TypeVar("T")

_CONNECT_WITHIN_S = 10.0


class Request(NamedTuple):
    method: str
    path: str  # With its query, and quoted.
    headers: Mapping[str, str]
    timeout_s: float | None  # For each read or write.
    content: bytes | None = None

    @property
    def connect_within_s(self) -> float:
        return min(self.timeout_s or _CONNECT_WITHIN_S, _CONNECT_WITHIN_S)


class Response(NamedTuple):
    """One whose body is still arriving."""

    status: int
    content_type: str | None
    chunks: AsyncGenerator[bytes, None]
    hang_up: Callable[[], Coroutine[Any, Any, None]]


class Backend(Protocol):
    """It adds the token to each request. A daemon that is absent, silent or hangs up is a `CannotDo`."""

    is_replaced: bool  # Its transport is not the network.

    def now_s(self) -> float: ...

    async def sleep(self, seconds: float) -> None: ...

    async def fetch(self, request: Request) -> tuple[int, bytes]:
        """The status and the whole body."""

    async def open(self, request: Request) -> Response: ...

    async def work(self, task: Callable[[], T]) -> T:
        """Runs something that blocks."""

    def shield(self) -> AbstractContextManager[object]:
        """Keeps out a cancellation that has been raised already."""


class BlockingBackend:
    """All of a blocking backend but its HTTP."""

    is_replaced = False

    def __init__(
        self, sleep: Callable[[float], object] = time.sleep, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.now_s = clock
        self._sleep = sleep

    async def sleep(self, seconds: float) -> None:
        self._sleep(seconds)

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
    raise AssertionError("a blocking backend never suspends")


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
