"""Keeps Python's garbage collector from walking a large book for nothing.

A full collection stops the node for about 5 ms for each 1,000 asks. Python starts one when many objects have been
made since the last, and a book that is being refreshed makes many, though none that only the collector could free."""

import gc
import sys
from collections.abc import Iterator, Sized
from contextlib import contextmanager

_BLOCKS_FOR_AN_ASK = 56  # Of Python's allocator: 35 with its offer and indexes, and 47 while it changes.
_GROWTH = 1.5
_NEVER = 2**30
_MIDDLE = 2  # Young collections for each of the middle generation, which would otherwise grow large too.


@contextmanager
def sparing(book: Sized) -> Iterator[None]:
    """Meanwhile a full collection waits until memory has grown by more than the book explains."""
    young, middle, full = gc.get_threshold()
    usual = sys.getallocatedblocks()

    def review(phase: str, info: dict[str, int]) -> None:
        nonlocal usual
        if phase == "stop" and info["generation"]:
            beside_the_book = sys.getallocatedblocks() - _BLOCKS_FOR_AN_ASK * len(book)
            if info["generation"] == 2:
                usual = max(usual, beside_the_book)
            gc.set_threshold(young, _MIDDLE, full if beside_the_book > _GROWTH * usual else _NEVER)

    gc.callbacks.append(review)
    try:
        yield
    finally:
        gc.callbacks.remove(review)
        gc.set_threshold(young, middle, full)
