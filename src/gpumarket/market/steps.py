"""Work that grows with the book, cut into steps of a few milliseconds. A node does other work between them."""

from collections.abc import Generator, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")

Steps = Generator[None, None, T]  # It yields between two steps, so work of one step never yields.

ASKS_AT_ONCE = 512  # Where each takes a few microseconds.


def finish(steps: Steps[T]) -> T:
    """All at once."""
    try:
        while True:
            next(steps)
    except StopIteration as done:
        result: T = done.value
        return result


def in_steps(items: Iterable[T], size: int = ASKS_AT_ONCE) -> Iterator[list[T]]:
    rest = iter(items)
    while some := [*islice(rest, size)]:
        yield some
