"""The blocking client: each of `MarketCalls`, run to its end."""

import time
import warnings
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from gpumarket.client.calls import MarketCalls
from gpumarket.client.conversions import Duration, seconds
from gpumarket.client.pending import Pending
from gpumarket.client.transport.address import Address
from gpumarket.client.transport.backend import Stream, blocking
from gpumarket.client.transport.caller import Caller
from gpumarket.client.transport.httpx_backend import HttpxBackend
from gpumarket.client.values import Cancellable

P = ParamSpec("P")
T = TypeVar("T")
H = TypeVar("H", bound=Cancellable)


def _adapted(call: Callable[..., Any], finish: Callable[[Any], Any]) -> Any:
    @wraps(call, assigned=("__name__", "__doc__"))
    def method(market: "Market", *args: Any, **keywords: Any) -> Any:
        return finish(call(market._calls, *args, **keywords))

    return method


def _waits(
    call: Callable[Concatenate[MarketCalls, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Market", P], T]:
    return _adapted(call, blocking)  # type: ignore[no-any-return]


def _holds(call: Callable[Concatenate[MarketCalls, P], Pending[H]]) -> Callable[Concatenate["Market", P], H]:
    return _adapted(call, Pending._take_blocking)  # type: ignore[no-any-return]


def _yields(
    call: Callable[Concatenate[MarketCalls, P], AsyncIterator[T]],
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
        self._backend = HttpxBackend(address, transport, sleep, clock)
        self._calls = MarketCalls(Caller(address, self._backend, seconds("patience", patience)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes its connections. Leases, jobs and bids go on."""
        self._backend.close()

    status = _waits(MarketCalls.status)
    search = _waits(MarketCalls.search)
    prices = _waits(MarketCalls.prices)
    rent = _holds(MarketCalls.rent)
    lease = _waits(MarketCalls.lease)
    leases = _waits(MarketCalls.leases)
    release = _waits(MarketCalls.release)
    prove = _waits(MarketCalls.prove)
    run = _holds(MarketCalls.run)
    job = _waits(MarketCalls.job)
    jobs = _waits(MarketCalls.jobs)
    wait = _waits(MarketCalls.wait)
    logs = _waits(MarketCalls.logs)
    follow = _yields(MarketCalls.follow)
    upload = _waits(MarketCalls.upload)
    download = _waits(MarketCalls.download)
    exec = _waits(MarketCalls.exec)
    volumes = _waits(MarketCalls.volumes)
    upload_to_volume = _waits(MarketCalls.upload_to_volume)
    download_from_volume = _waits(MarketCalls.download_from_volume)
    delete_volume = _waits(MarketCalls.delete_volume)
    cancel_job = _waits(MarketCalls.cancel_job)
    bid = _holds(MarketCalls.bid)
    get_bid = _waits(MarketCalls.get_bid)
    bids = _waits(MarketCalls.bids)
    change_bid = _waits(MarketCalls.change_bid)
    cancel_bid = _waits(MarketCalls.cancel_bid)
    filled = _waits(MarketCalls.filled)
    serve = _holds(MarketCalls.serve)
    ready = _waits(MarketCalls.ready)
    endpoint = _waits(MarketCalls.endpoint)
    endpoints = _waits(MarketCalls.endpoints)
    unserve = _waits(MarketCalls.unserve)
    map = _holds(MarketCalls.map)
    batch = _waits(MarketCalls.batch)
    batches = _waits(MarketCalls.batches)
    finished = _waits(MarketCalls.finished)
    download_results = _waits(MarketCalls.download_results)
    cancel_batch = _waits(MarketCalls.cancel_batch)
    events = _yields(MarketCalls.events)
    sleep = _waits(MarketCalls.sleep)
