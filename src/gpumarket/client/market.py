"""The blocking client: each of `Calls`, run to its end."""

import time
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from gpumarket.client.address import Address
from gpumarket.client.caller import Caller
from gpumarket.client.calls import Calls
from gpumarket.client.claim import Claim
from gpumarket.client.keywords import Duration, seconds
from gpumarket.client.line import BlockingLine, blocking
from gpumarket.client.values import Held

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H", bound=Held)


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


def _adapted(call: Callable[..., Any], finish: Callable[[Any], Any]) -> Any:
    @wraps(call, assigned=("__name__", "__doc__"))
    def method(market: "Market", *args: Any, **keywords: Any) -> Any:
        return finish(call(market._calls, *args, **keywords))

    return method


def _waits(
    call: Callable[Concatenate[Calls, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Market", P], T]:
    return _adapted(call, blocking)  # type: ignore[no-any-return]


def _holds(call: Callable[Concatenate[Calls, P], Claim[H]]) -> Callable[Concatenate["Market", P], H]:
    return _adapted(call, Claim._take_blocking)  # type: ignore[no-any-return]


def _yields(
    call: Callable[Concatenate[Calls, P], AsyncIterator[T]],
) -> Callable[Concatenate["Market", P], Stream[T]]:
    return _adapted(call, Stream)  # type: ignore[no-any-return]


class Market:
    """A node's view of the market: the node at `url` with `token`, or the one of a `home` on this machine.

    With neither, it is found as the command finds it. A lost connection is tried again for as long as `patience`.
    `transport`, `sleep` and `clock` stand in for the network and for time, in seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        home: str | Path | None = None,
        patience: Duration = "1m",
        transport: httpx.BaseTransport | None = None,
        sleep: Callable[[float], object] = time.sleep,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        address = Address.find(url, token, home)
        if address.warning and not transport:
            warnings.warn(address.warning, stacklevel=2)
        self._line = BlockingLine(address, transport, sleep, clock)
        self._calls = Calls(Caller(address, self._line, seconds("patience", patience)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes its connections. Leases, jobs and bids go on."""
        self._line.http.close()

    status = _waits(Calls.status)
    search = _waits(Calls.search)
    prices = _waits(Calls.prices)
    rent = _holds(Calls.rent)
    lease = _waits(Calls.lease)
    leases = _waits(Calls.leases)
    release = _waits(Calls.release)
    run = _holds(Calls.run)
    job = _waits(Calls.job)
    jobs = _waits(Calls.jobs)
    wait = _waits(Calls.wait)
    logs = _waits(Calls.logs)
    follow = _yields(Calls.follow)
    upload = _waits(Calls.upload)
    download = _waits(Calls.download)
    cancel_job = _waits(Calls.cancel_job)
    bid = _holds(Calls.bid)
    get_bid = _waits(Calls.get_bid)
    bids = _waits(Calls.bids)
    change_bid = _waits(Calls.change_bid)
    cancel_bid = _waits(Calls.cancel_bid)
    filled = _waits(Calls.filled)
    events = _yields(Calls.events)
    sleep = _waits(Calls.sleep)
