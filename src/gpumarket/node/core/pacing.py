"""Runs long work a step at a time, so that vouchers and other calls are not kept waiting."""

from typing import TypeVar

import trio

from gpumarket.market.steps import Steps

T = TypeVar("T")

# Another call takes dozens of turns of the loop. With only a checkpoint, each of them would wait for a step.
_REST_S = 0.001

_turn = trio.lowlevel.RunVar[trio.StrictFIFOLock | None]("turn", None)


async def rest() -> None:
    """Between two steps. All long work takes turns, so that much of it delays a call no more than one does."""
    if (turn := _turn.get()) is None:
        _turn.set(turn := trio.StrictFIFOLock())
    async with turn:
        await trio.sleep(_REST_S)


async def paced(steps: Steps[T]) -> T:
    """The first step runs at once, so short work never waits."""
    try:
        next(steps)
        while True:
            await rest()
            next(steps)
    except StopIteration as done:
        result: T = done.value
        return result
