"""The asks that can serve one count of cards, from the cheapest upward."""

from bisect import insort
from collections.abc import Iterator

from pyroaring import BitMap

from gpumarket.market.ask import AskKey
from gpumarket.market.offers.pricing import Size
from gpumarket.market.search.facets import step_of

# A rate that no choice of processors and memory goes under, the ask's key and slot, and the size with those
# as stated. The size is None where they have ranges, so that each request has to be priced for itself.
Rung = tuple[int, AskKey, int, Size | None]

_STEPS = 32  # In each doubling of the price.
_FEW = 40  # Candidates that are quicker to sort than to sift further.


class _Band:
    """The asks of one doubling of the price, and of each step in it."""

    __slots__ = ("slots", "step_numbers", "steps")

    def __init__(self) -> None:
        self.slots = BitMap()
        self.steps: dict[int, BitMap] = {}
        self.step_numbers: list[int] = []


class Ladder:
    def __init__(self) -> None:
        self.slots = BitMap()
        self._rungs: dict[int, Rung] = {}
        # In order. A price has at most 50 doublings, so none is ever removed.
        self._bands: dict[int, _Band] = {}

    def add(self, rung: Rung) -> None:
        floor, _, slot, _ = rung
        step = step_of(floor, _STEPS)
        if step // _STEPS not in self._bands:
            self._bands = dict(sorted({**self._bands, step // _STEPS: _Band()}.items()))
        band = self._bands[step // _STEPS]
        if step not in band.steps:
            band.steps[step] = BitMap()
            insort(band.step_numbers, step)
        self._rungs[slot] = rung
        for slots in (self.slots, band.slots, band.steps[step]):
            slots.add(slot)

    def discard(self, slot: int) -> None:
        if rung := self._rungs.pop(slot, None):
            step = step_of(rung[0], _STEPS)
            band = self._bands[step // _STEPS]
            for slots in (self.slots, band.slots, band.steps[step]):
                slots.remove(slot)

    def climb(self, candidates: BitMap) -> Iterator[list[Rung]]:
        """The rungs of the candidates that have one, in order, a few at a time."""
        rung_of = self._rungs.__getitem__
        for band in self._bands.values():
            count = band.slots.intersection_cardinality(candidates)
            if count > _FEW:
                for step in band.step_numbers:
                    if in_step := band.steps[step] & candidates:
                        yield sorted(map(rung_of, in_step))
            elif count:
                yield sorted(map(rung_of, band.slots & candidates))
