"""Keeps the book's indexes close behind it."""

from gpumarket.market.book import Book
from gpumarket.node.core.pacing import paced
from gpumarket.ports.clock import Alarm, Clock

_GATHER_MS = 1000  # A search takes in what is still waiting, so this delays no answer.


async def keep_indexed(clock: Clock, book: Book) -> None:
    alarm = Alarm(clock)
    book.watchers.append(lambda *_: alarm.ring())
    while True:
        await alarm.sleep()
        await clock.sleep(_GATHER_MS)
        await paced(book.catch_up())
