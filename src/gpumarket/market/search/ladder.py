"""The asks that can serve one count of cards, from the cheapest upward."""

import heapq
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain
from operator import and_

from msgspec import Struct
from pyroaring import BitMap

from gpumarket.market.ask import AskKey
from gpumarket.market.offers.pricing import Size

_LONGEST_CHUNK = 128
_FEW = 24  # Candidates that are quicker to sort than to sift further.


class Rung(Struct, order=True, gc=False):
    floor: int  # A rate that no choice of processors and memory goes under.
    key: AskKey
    slot: int
    size: Size | None  # With those as stated. None where they have ranges, so that each request is priced.


class _Run:
    """Rungs in order, in chunks. Each chunk has a bitmap, so one with no candidate is passed over unread."""

    __slots__ = ("_chunks", "_firsts", "_slots")

    def __init__(self) -> None:
        self._chunks: list[list[Rung]] = [[]]
        self._slots = [BitMap()]
        self._firsts: list[Rung] = []  # Where each chunk but the first begins.

    def add(self, rung: Rung) -> None:
        at = bisect_right(self._firsts, rung)
        insort(chunk := self._chunks[at], rung)
        self._slots[at].add(rung.slot)
        if len(chunk) > _LONGEST_CHUNK:
            upper = chunk[len(chunk) // 2 :]
            del chunk[len(chunk) // 2 :]
            moved = BitMap([each.slot for each in upper], optimize=False)
            self._slots[at : at + 1] = self._slots[at] - moved, moved
            self._chunks.insert(at + 1, upper)
            self._firsts.insert(at, upper[0])

    def remove(self, rung: Rung) -> None:
        chunk = self._chunks[at := bisect_right(self._firsts, rung)]
        del chunk[bisect_left(chunk, rung)]
        self._slots[at].remove(rung.slot)
        if (
            at
            and len(chunk) + len(self._chunks[at - 1]) <= _LONGEST_CHUNK // 2 + (not chunk) * _LONGEST_CHUNK
        ):
            self._chunks[at - 1] += self._chunks.pop(at)
            self._slots[at - 1] |= self._slots.pop(at)
            del self._firsts[at - 1]

    def climb(
        self, sets: Sequence[BitMap], rungs: dict[int, Rung], after: Rung | None
    ) -> Iterator[Iterable[Rung]]:
        """It may begin a little before `after`."""
        chunks, slots = self._chunks, self._slots
        for at in range(bisect_right(self._firsts, after) if after else 0, len(chunks)):
            hits = slots[at]
            for passing in sets:
                hits = hits & passing
            if count := len(hits):
                if count == len(chunks[at]):
                    yield chunks[at]
                elif count > _FEW // 2:
                    yield _among(chunks[at], hits)
                else:
                    yield sorted(map(rungs.__getitem__, hits))


class Ladder:
    """Has each rung twice: among those of its chip, and among those of its doubling of the price."""

    def __init__(self) -> None:
        self._rungs: dict[int, Rung] = {}
        self._by_chip = defaultdict[str, _Run](_Run)
        # In order. A price has at most 50 doublings, so none is ever removed.
        self._bands: dict[int, tuple[BitMap, _Run]] = {}

    def add(self, rung: Rung, chip: str | None) -> None:
        if (band := rung.floor.bit_length()) not in self._bands:
            self._bands = dict(sorted({**self._bands, band: (BitMap(), _Run())}.items()))
        self._rungs[rung.slot] = rung
        slots, run = self._bands[band]
        slots.add(rung.slot)
        run.add(rung)
        if chip:
            self._by_chip[chip].add(rung)

    def discard(self, slot: int, chip: str | None) -> None:
        if rung := self._rungs.pop(slot, None):
            slots, run = self._bands[rung.floor.bit_length()]
            slots.remove(slot)
            run.remove(rung)
            if chip:
                self._by_chip[chip].remove(rung)

    def climb(self, sets: Sequence[BitMap], chips: Sequence[str], after: Rung | None) -> Iterator[Rung]:
        """The rungs that are in all the sets, in order. If there are `chips`, no other is in all the sets."""
        if len(chips) == 1:
            rungs = chain.from_iterable(self._by_chip[chips[0]].climb(sets, self._rungs, after))
            return filter(after.__lt__, rungs) if after else rungs
        if chips:
            return iter(heapq.merge(*[self.climb(sets, (chip,), after) for chip in chips]))
        rungs = chain.from_iterable(self._climb_bands(sets, after))
        return filter(after.__lt__, rungs) if after else rungs

    def _climb_bands(self, sets: Sequence[BitMap], after: Rung | None) -> Iterator[Iterable[Rung]]:
        candidates = reduce(and_, sorted(sets, key=len)) if sets else None
        for band, (slots, run) in self._bands.items():
            if after and band < after.floor.bit_length():
                continue
            if candidates is None:
                yield from run.climb((), self._rungs, after)
            elif (count := slots.intersection_cardinality(candidates)) > _FEW:
                yield from run.climb((candidates,), self._rungs, after)
            elif count:
                yield sorted(map(self._rungs.__getitem__, slots & candidates))


def _among(rungs: list[Rung], slots: BitMap) -> Iterator[Rung]:
    return (rung for rung in rungs if rung.slot in slots)
