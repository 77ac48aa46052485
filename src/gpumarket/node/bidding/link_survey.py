"""Measures the links of a group whose sellers are reserved, and says which of them must go."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import trio
from attrs import define

from gpumarket.lease.lease import Lease
from gpumarket.lease.links import (
    MAX_PUNCH_MS,
    MAX_TRANSFER_BYTES,
    MAX_TRANSFER_MS,
    Figures,
    LinkLimits,
    Pair,
    Probe,
    pair_of,
)
from gpumarket.lease.messages import RESERVATION_MS
from gpumarket.lease.misfits import fewest_to_swap, sample
from gpumarket.lease.placement import SLOW_BPS, RankLink
from gpumarket.node.bidding.link_client import SILENT, LinkClient, TookNoPart
from gpumarket.node.bidding.link_memory import LinkMemory, Misses
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.bounds import MAX_NODES

PLACE_WITHIN_MS = 90_000  # From a try's first proposal. A seller keeps a reservation for 120 s at most.
QUICK_WITHIN_MS = 8000

_PINGS_AT_ONCE = 8  # At one seller, which punches no more holes than these at a time.
_SURE_AFTER = 3  # When so many slow links in a row are as slow alone, the rest are believed.


class _Depth(NamedTuple):
    hold_ms: int  # For a seller to take up its hold.
    punch_ms: int
    pinged: int  # Partners of each seller.
    transferred: int
    least_ms: int  # Of a transfer each way,
    round_trips: int  # which lasts as long as these,
    most_ms: int  # up to this.
    most_bytes: int


_QUICK = _Depth(2000, 2000, 7, 1, 300, 12, 1200, 8 * 2**20)
_THOROUGH = _Depth(4000, MAX_PUNCH_MS, MAX_NODES, 4, 1000, 20, MAX_TRANSFER_MS, MAX_TRANSFER_BYTES)


@define(eq=False, slots=False)
class LinkSurvey:
    """Owns one try's figures, and the holds that keep its reservations alive. No seller is in two transfers at once."""

    _clock: Clock
    _client: LinkClient
    _memory: LinkMemory
    _nursery: trio.Nursery
    _limits: LinkLimits
    _misses: Misses
    _staying: Mapping[int, Lease]  # By rank, the leases that already run.

    def __attrs_post_init__(self) -> None:
        self._began_ms = self._clock.steady_ms()
        self._fixed = {lease.agreement.seller: lease for lease in self._staying.values()}
        self._leases: dict[str, Lease] = {}
        self._holds: dict[str, trio.CancelScope] = {}  # By lease.
        self._held: set[str] = set()
        self._absent: dict[str, str] = {}  # The sellers that take no part, and how.
        self._left_out: set[str] = set()
        self._links: dict[Pair, Figures] = {}
        self._crowded: set[Pair] = set()  # Those whose transfer ran beside another.
        self._is_wanted: Callable[[], bool] = lambda: True
        self._is_cut_short = False
        self._alarm = Alarm(self._clock)

    @property
    def left_ms(self) -> int:
        return self._began_ms + PLACE_WITHIN_MS - self._clock.steady_ms()

    @property
    def is_hopeless(self) -> bool:
        """No other seller would help."""
        return self.left_ms <= 0 or self._is_cut_short

    async def misfits(self, reserved: Sequence[Lease], is_wanted: Callable[[], bool]) -> list[Lease]:
        """None of them if the group may start. With limits, all of them if it could not be measured."""
        self._is_wanted, self._leases = is_wanted, {lease.agreement.seller: lease for lease in reserved}
        self._leases |= self._fixed
        self._links = {pair: link for pair, link in self._links.items() if {*pair} <= self._leases.keys()}
        self._absent = {seller: why for seller, why in self._absent.items() if seller in self._leases}
        if not any(self._limits):
            await self._hold(reserved, _QUICK)
            await self._measure_quickly()
            return []
        with trio.move_on_after(max(0, self.left_ms) / 1000) as scope:
            await self._hold(reserved, _THOROUGH)
            await self._examine()
            while self._leave_out_silent_ranks():
                await self._examine()
        going = self._blame()
        if not going and (scope.cancelled_caught or self._absent or self._is_cut_short):
            return [*reserved]
        return [self._leases[seller] for seller in going]

    def links_by_rank(self, ranks: Mapping[str, int]) -> list[RankLink]:
        return [
            RankLink(ranks[one], ranks[other], link)
            if ranks[one] < ranks[other]
            else RankLink(ranks[other], ranks[one], link.reverse)
            for (one, other), link in self._links.items()
        ]

    def took_no_part(self, seller: str) -> bool:
        return seller in self._absent or seller in self._left_out

    def close(self) -> None:
        for scope in self._holds.values():
            scope.cancel()

    def _leave_out_silent_ranks(self) -> bool:
        """One that runs and does not answer may be lost too, and must not keep a replacement out."""
        silent = self._fixed.keys() & self._absent.keys()
        for seller in silent:
            del self._fixed[seller], self._leases[seller], self._absent[seller]
        self._left_out |= silent
        self._links = {pair: link for pair, link in self._links.items() if silent.isdisjoint(pair)}
        return bool(silent)

    async def _hold(self, reserved: Sequence[Lease], depth: _Depth) -> None:
        async def hold(lease: Lease, scope: trio.CancelScope) -> None:
            def note_held() -> None:
                self._held.add(lease.id)
                self._alarm.ring()

            with scope:
                await self._client.hold(lease, note_held)
                if self._leases.get(lease.agreement.seller) is lease:
                    self._absent.setdefault(lease.agreement.seller, SILENT)
                self._alarm.ring()

        def awaited() -> list[str]:
            sellers = (lease.agreement.seller for lease in reserved if lease.id not in self._held)
            return [seller for seller in sellers if seller not in self._absent]

        for lease in reserved:
            if lease.id not in self._holds:
                self._holds[lease.id] = trio.CancelScope()
                self._nursery.start_soon(hold, lease, self._holds[lease.id])
        until_ms = self._clock.steady_ms() + depth.hold_ms
        while awaited() and (left_ms := until_ms - self._clock.steady_ms()) > 0:
            await self._alarm.sleep(left_ms)
        self._absent |= dict.fromkeys(awaited(), SILENT)

    async def _measure_quickly(self) -> None:
        """As much as fits in a few seconds. Nobody keeps the reservation of a seller that takes no part."""
        lapses_in_ms = self._began_ms + RESERVATION_MS * 2 // 3 - self._clock.steady_ms()
        with trio.move_on_after(max(0, min(QUICK_WITHIN_MS, lapses_in_ms if self._absent else 1e9)) / 1000):
            await self._ping(_QUICK)
            await self._transfer(_QUICK)
            for pair in self._in_doubt(SLOW_BPS)[:1]:
                await self._test([pair], _QUICK, transfers=True)

    async def _examine(self) -> None:
        """It stops at the first step that shows a miss, since each takes longer than the last."""
        if self._absent:
            return
        await self._ping(_THOROUGH)
        if self._absent or self._bad():
            return
        least_bps, in_a_row = self._limits.min_bandwidth_bps, 0
        depth = _THOROUGH if least_bps else _QUICK
        await self._transfer(depth)
        for pair in self._in_doubt(least_bps, 0.5) if least_bps else self._in_doubt(SLOW_BPS)[:1]:
            await self._test([pair], depth, transfers=True)
            in_a_row = in_a_row + 1 if self._limits.shortfall(self._links[pair]) else 0
            if in_a_row >= _SURE_AFTER:
                break

    async def _ping(self, depth: _Depth) -> None:
        sellers = [seller for seller in self._leases if seller not in self._absent]
        places = sorted(
            combinations(range(len(sellers)), 2), key=lambda at: _around(at[1] - at[0], len(sellers))
        )
        pairs = [pair_of(sellers[one], sellers[other]) for one, other in places]
        pairs = [pair for pair in pairs if pair not in self._links and not {*pair} <= self._fixed.keys()]
        await self._test(sample(pairs, depth.pinged, self._links), depth, transfers=False)

    async def _transfer(self, depth: _Depth) -> None:
        """The links that are the likeliest to be slow come first."""
        links = {pair: link for pair, link in self._links.items() if link.latency_us is not None}
        pairs = [pair for pair, link in links.items() if link.bandwidth_bps is None]
        pairs.sort(key=lambda pair: (not links[pair].is_relayed, -(links[pair].latency_us or 0)))
        chosen = sample(pairs, depth.transferred, links.keys() - {*pairs})
        await self._test(chosen[: depth.transferred] if self._fixed else chosen, depth, transfers=True)

    async def _test(self, pairs: Sequence[Pair], depth: _Depth, *, transfers: bool) -> None:
        waiting, running, most = [*pairs], list[Pair](), 1 if transfers else _PINGS_AT_ONCE
        busy = Counter[str]()

        async def test(pair: Pair) -> None:
            before = self._links.get(pair, Figures())
            probe = _transfer_on(before, depth) if transfers else Probe(depth.punch_ms)
            try:
                link = await self._client.measure(self._leases[pair[0]], self._leases[pair[1]], probe, before)
                # With no limits, a link that answered pings is not called broken for being too slow to time.
                if link.latency_us is not None or not transfers or any(self._limits):
                    self._links[pair] = link = _faster(link, before)
                    self._memory.note(pair, link)
            except TookNoPart as fault:
                self._absent[fault.seller] = str(fault)
            running.remove(pair)
            busy.subtract(pair)
            self._alarm.ring()

        self._crowded.difference_update(pairs)
        async with trio.open_nursery() as nursery:
            while waiting and self._is_wanted():
                for pair in [*waiting]:
                    if any(seller in self._absent for seller in pair):
                        waiting.remove(pair)
                    elif max(busy[seller] for seller in pair) < most:
                        waiting.remove(pair)
                        running.append(pair)
                        busy.update(pair)
                        nursery.start_soon(test, pair)
                self._crowded.update(running if transfers and running[1:] else ())
                if waiting:
                    await self._alarm.sleep()
            self._is_cut_short |= bool(waiting)

    def _in_doubt(self, least_bps: int, near: float = 1) -> list[Pair]:
        """Slow links that deserve a transfer alone, the slowest first: those that reached this share of the least,
        and those that ran beside another, with which they may have shared a router or a relay."""
        speeds = ((link.bandwidth_bps, pair) for pair, link in self._links.items())
        slow = sorted((bps, pair) for bps, pair in speeds if bps is not None and bps < least_bps)
        return [pair for bps, pair in slow if pair in self._crowded or bps >= near * least_bps]

    def _bad(self) -> list[Pair]:
        return [pair for pair, link in self._links.items() if self._limits.shortfall(link)]

    def _blame(self) -> list[str]:
        steady_ms, bad = self._clock.steady_ms(), self._bad()
        for seller, why in self._absent.items():
            self._misses.note_seller(seller, why, steady_ms)
        for pair in bad:
            self._misses.note_link(pair, self._links[pair], steady_ms)
        absent = [seller for seller in self._absent if seller not in self._fixed]
        suspicion = self._suspicion()
        left = [pair for pair in bad if not {*pair} & {*absent}]
        return [*absent, *fewest_to_swap(left, self._fixed.keys(), suspicion.__getitem__)]

    def _suspicion(self) -> dict[str, float]:
        """By seller: its misses so far, then how its other links look, and then its price."""
        missed, dearest = self._misses.counts(), max(each.agreement.rate for each in self._leases.values())
        suspicion = {
            seller: missed[seller] + 0.001 * lease.agreement.rate / (dearest or 1)
            for seller, lease in self._leases.items()
        }
        latency_ms, least_bps = self._limits.max_latency_ms, self._limits.min_bandwidth_bps
        for pair, link in self._links.items():
            for seller, sent_bps in zip(pair, (link.out_bps, link.back_bps), strict=True):
                late = min(1, (link.latency_us or 0) / (1000 * latency_ms)) if latency_ms else 0
                # A home sends more slowly than it receives.
                slow = min(1, least_bps / (sent_bps or 1)) if least_bps and sent_bps is not None else 0
                suspicion[seller] += (late + slow + link.is_relayed) / (3 * len(self._leases))
        return suspicion


def _transfer_on(link: Figures, depth: _Depth) -> Probe:
    length_ms = max(depth.least_ms, depth.round_trips * (link.latency_us or 0) // 1000)
    return Probe(0, min(length_ms, depth.most_ms), depth.most_bytes)


def _faster(link: Figures, before: Figures) -> Figures:
    """Of two transfers, since other traffic only ever slows one."""
    if link.bandwidth_bps is None or before.bandwidth_bps is None:
        return link
    return max(link, before, key=lambda each: each.bandwidth_bps or 0)


def _around(steps: int, size: int) -> int:
    """How far apart two places on a ring are."""
    return min(steps, size - steps)
