"""Noticing that a caller has hung up, so that nothing is bought for someone who has left."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Literal, TypeVar

import trio
from fastapi import Header, Request
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from gpumarket.records.errors import BadInput, CannotDo

T = TypeVar("T")

CallerState = Annotated[
    Literal["waiting", "gone"] | None,
    Header(
        alias="Gpumarket-Caller",
        description="With an Idempotency-Key. waiting: buy nothing once I hang up, as without a key. "
        "gone: only tell me what that key got.",
    ),
]


def nothing_was_bought() -> CannotDo:
    return CannotDo("not_found", "nothing was bought with this Idempotency-Key.")


async def wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


async def cancel_on_disconnect(request: Request, act: Callable[[], Awaitable[T]]) -> T:
    """Cancels it if the caller hangs up first. The request's body must have been read."""

    async def watch() -> None:
        await wait_for_disconnect(request.receive)
        nursery.cancel_scope.cancel()

    failure: Exception = ClientDisconnect()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch)
        try:
            return await act()
        except (BadInput, CannotDo) as error:  # Or the nursery would wrap it.
            failure = error
        finally:
            nursery.cancel_scope.cancel()
    raise failure
