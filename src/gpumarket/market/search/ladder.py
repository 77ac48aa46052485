"""The asks that can serve one count of cards, from the cheapest upward."""

from array import array
from bisect import bisect_left, bisect_right, insort
from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from itertools import islice
from operator import and_
from typing import Protocol

from pyroaring import BitMap

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.offers.pricing import Size


class Held(Protocol):
    """Where the book keeps the current ask of a key."""

    @property
    def ask(self) -> Ask | None: ...


# A rate that no choice of processors and memory goes under, the ask's key and slot, and the size with those
# as stated. The size is None where they have ranges, so that each request has to be priced for itself.
Rung = tuple[int, AskKey, int, Size | None, Held]
Place = tuple[int, AskKey, int]  # Between two rungs.

_LONGEST_CHUNK = 128
_FIRST_CHUNKS = 3  # Of a search whose sets are dense. It seldom needs more, and is spared joining the sets.
_FEW = 96  # Candidates that are quicker to sort than to sift further.


class Ladder:
    """All rungs are in order in chunks. Each chunk, and each doubling of the price, has a bitmap of its slots,
    so those with no candidate are passed over unread. A rung is also in a few runs, which are plain lists."""

    def __init__(self) -> None:
        self.rungs: dict[int, Rung] = {}
        self.ranged = 0  # Rungs with no size.
        self._floors = array("q")  # By slot. Quicker to sort by than the rungs, which lie all over memory.
        self.runs: dict[str | None, dict[Hashable, list[Rung]]] = {}  # By country, or None, and kind of card.
        self._chunks: list[list[Rung]] = [[]]
        self._slots = [BitMap()]
        self._all = BitMap()
        self._firsts: list[Place] = []  # Where each chunk but the first begins.
        self._bands: dict[int, BitMap] = {}  # In order. A price has at most 50 doublings, so none is removed.

    def add(self, rung: Rung, kind: Hashable, countries: Iterable[str | None]) -> None:
        floor, _, slot, _, _ = rung
        self.rungs[slot] = rung
        self.ranged += rung[3] is None
        self._floors.frombytes(bytes(8 * max(0, slot + 1 - len(self._floors))))
        self._floors[slot] = floor
        for country in countries:
            insort(self.runs.setdefault(country, {}).setdefault(kind, []), rung)
        if floor.bit_length() not in self._bands:
            self._bands = dict(sorted({**self._bands, floor.bit_length(): BitMap()}.items()))
        self._bands[floor.bit_length()].add(slot)
        self._all.add(slot)
        insort(chunk := self._chunks[at := bisect_right(self._firsts, rung)], rung)
        self._slots[at].add(slot)
        if len(chunk) > _LONGEST_CHUNK:
            upper = chunk[len(chunk) // 2 :]
            moved = BitMap([each[2] for each in upper], optimize=False)
            del chunk[len(chunk) // 2 :]
            self._chunks.insert(at + 1, upper)
            self._slots[at : at + 1] = self._slots[at] - moved, moved
            self._firsts.insert(at, upper[0][:3])

    def discard(self, slot: int, kind: Hashable, countries: Iterable[str | None]) -> None:
        if (rung := self.rungs.pop(slot, None)) is None:
            return
        self.ranged -= rung[3] is None
        for country in countries:
            run = self.runs[country][kind]
            del run[bisect_left(run, rung)]
            if not run:
                del self.runs[country][kind]
                if not self.runs[country]:
                    del self.runs[country]
        self._bands[rung[0].bit_length()].remove(slot)
        self._all.remove(slot)
        chunk = self._chunks[at := bisect_right(self._firsts, rung)]
        del chunk[bisect_left(chunk, rung)]
        self._slots[at].remove(slot)
        at = at or 1
        if at < len(self._chunks) and (
            not chunk or sum(map(len, self._chunks[at - 1 : at + 1])) < _LONGEST_CHUNK // 4
        ):
            self._chunks[at - 1] += self._chunks.pop(at)
            self._slots[at - 1] |= self._slots.pop(at)
            del self._firsts[at - 1]

    def run(self, kinds: Sequence[Hashable] | None, country: str | None) -> list[Rung]:
        """The list that begins with the cheapest of these kinds, or of all, if one does. It stays so, or empty."""
        if kinds is None:
            return self._chunks[0]
        return self.runs.get(country, {}).get(kinds[0], []) if len(kinds) == 1 else []

    def of_kinds(
        self, kinds: Sequence[Hashable], country: str | None, after: Place | None, most: int
    ) -> list[Rung]:
        """The next rungs of these kinds of card. Fewer than `most` are all that there are."""
        if country not in self.runs:
            return []
        runs = [*filter(None, map(self.runs[country].get, kinds))]
        if after:
            runs = [run[at : at + most] for run in runs if (at := bisect_right(run, after)) < len(run)]
        runs.sort()
        found = runs[0][:most] if runs else []
        for run in runs[1:]:
            if len(found) == most and run[0] > found[-1]:
                break
            found += run[:most]
            found.sort()
            del found[most:]
        return found

    def among(self, sets: Sequence[BitMap], is_dense: bool, after: Place | None, most: int) -> list[Rung]:
        """The next rungs that are in all the sets. Fewer than `most` are all that there are."""
        found: list[Rung] = []
        at = bisect_right(self._firsts, after) if after else 0
        while is_dense and at < len(self._chunks) and (not sets or at < _FIRST_CHUNKS):
            self._sift(at, sets, after, most, found)
            if len(found) == most:
                return found
            at += 1
        if at == len(self._chunks):
            return found
        after = max(after or (0, ("", ""), 0), self._firsts[at - 1]) if at else after
        candidates = reduce(and_, sets)
        if after is None and len(candidates) <= _FEW:
            return self._cheapest(candidates & self._all, most)
        for band, slots in self._bands.items():
            if (after and band < after[0].bit_length()) or not slots.intersect(candidates):
                continue
            if len(hits := slots & candidates) <= _FEW:
                rungs = self._cheapest(hits, _FEW if after else most - len(found))
                found += rungs[bisect_right(rungs, after) if after else 0 :][: most - len(found)]
            else:
                first = max(at, bisect_right(self._firsts, (1 << band >> 1,)))
                for number in range(first, bisect_right(self._firsts, (1 << band,)) + 1):
                    if self._slots[number].intersect(hits):
                        self._sift(number, (hits,), after, most, found)
                        if len(found) == most:
                            break
            if len(found) == most:
                break
        return found

    def _cheapest(self, slots: BitMap, most: int) -> list[Rung]:
        if len(slots) > most:
            floor_of = self._floors.__getitem__
            by_floor = sorted(slots, key=floor_of)
            del by_floor[bisect_right(by_floor, floor_of(by_floor[most - 1]), most, key=floor_of) :]
            return sorted(map(self.rungs.__getitem__, by_floor))[:most]
        return sorted(map(self.rungs.__getitem__, slots))

    def _sift(
        self, at: int, sets: Sequence[BitMap], after: Place | None, most: int, found: list[Rung]
    ) -> None:
        rungs = self._chunks[at]
        hits = reduce(and_, sets, self._slots[at]) if sets else None
        if hits is not None and len(hits) <= _LONGEST_CHUNK // 8:
            rungs, hits = sorted(map(self.rungs.__getitem__, hits)), None
        if after:
            rungs = rungs[bisect_right(rungs, after) :]
        found += islice(rungs if hits is None else (r for r in rungs if r[2] in hits), most - len(found))
