"""Work that grows with the book, cut into steps of a few milliseconds. A node does other work between them."""

import heapq
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

T = TypeVar("T")
U = TypeVar("U")

Steps = Generator[None, None, T]  # It yields between two steps, so work of one step never yields.

ASKS_AT_ONCE = 512  # Where each takes a few microseconds.
_SORTED_AT_ONCE = 4096


def finish(steps: Steps[T]) -> T:
    """All at once."""
    try:
        while True:
            next(steps)
    except StopIteration as done:
        result: T = done.value
        return result


def for_each(items: Iterable[T], do: Callable[[T], object], at_once: int = ASKS_AT_ONCE) -> Steps[None]:
    for number, item in enumerate(items, 1):
        do(item)
        if not number % at_once:
            yield


def mapped(work: Callable[[T], U], items: Iterable[T], at_once: int = ASKS_AT_ONCE) -> Steps[list[U]]:
    results: list[U] = []
    rest = map(work, items)
    while True:
        results += (some := [*islice(rest, at_once)])
        if len(some) < at_once:
            return results
        yield


def in_order(items: Sequence[T], key: Callable[[T], Any]) -> Steps[list[T]]:
    """As `sorted`: equals keep their order."""
    if len(items) <= ASKS_AT_ONCE:
        return sorted(items, key=key)
    keys, runs = (yield from mapped(key, items)), []
    for start in range(0, len(items), _SORTED_AT_ONCE):
        runs.append(sorted(range(start, min(start + _SORTED_AT_ONCE, len(items))), key=keys.__getitem__))
        yield
    return (yield from mapped(items.__getitem__, heapq.merge(*runs, key=keys.__getitem__), 4 * ASKS_AT_ONCE))
