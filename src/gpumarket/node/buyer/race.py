"""Gets one reservation. A seller that is slow to answer has others asked beside it, and all but one are let go."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import trio
from attrs import define

from gpumarket.lease.end import Reason
from gpumarket.lease.lease import Lease
from gpumarket.lease.messages import Code, Refusal
from gpumarket.lease.proof_result import ProofResult
from gpumarket.market.search.index import Match
from gpumarket.node.buyer.card_proofs import CardProofs
from gpumarket.node.buyer.reservations import OwnTrouble, Reservations
from gpumarket.node.core.faults import Faults
from gpumarket.node.core.track_records import FALSE_START, REFUSAL, SILENCE, TrackRecords
from gpumarket.node.core.wallet import Unfunded
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.network import NoAnswer
from gpumarket.records.errors import CannotDo
from gpumarket.store.database import StoreError

MAX_SIDE_BY_SIDE = 8
STALE_BOOK = (Code.GONE, Code.CHANGED, Code.TAKEN, Code.UNPAYABLE)

_ALONE_MS = 400  # Then the next seller is asked too.
_GRACE_MS = 2000  # From the start of the race, in which a better seller is waited for.
_ALONE_AGAIN_MS, _GRACE_AGAIN_MS = 10, 100  # For one that has missed before.
_YIELD_MS = 800  # Then one that is in the next one's way is let go. It doubles with each that was only slow.
_PROVING_ALONE_MS, _PROVING_YIELD_MS = 10_000, 30_000


class Unproved(Exception):
    """The seller reserved the cards, and did not prove them."""

    def __init__(self, proof: ProofResult) -> None:
        super().__init__(f"{'failed its proof' if proof.failed else 'gave no proof'}: {proof.detail}")
        self.proof = proof


Failure = Refusal | NoAnswer | Unproved


class Reserved(NamedTuple):
    match: Match
    proposal: Lease  # As it is saved.
    lease: Lease


class Shopper(Protocol):
    """Whoever the race is for."""

    async def next_match(self, silent: Collection[str]) -> Match | None:
        """At none of these sellers, which have yet to answer."""

    async def draft(self, match: Match) -> Lease:
        """Raises `CannotDo` if there is too little money."""

    def save(self, match: Match, draft: Lease) -> Lease:
        """Raises `CannotDo` if a budget or a quota is in the way."""

    def note_shortage(self, match: Match, error: CannotDo, *, is_last_hope: bool) -> None:
        """Unless this raises, the race goes on without that match."""

    def note_failure(self, match: Match, failure: Failure) -> None: ...


@dataclass(eq=False)
class _Entry:
    match: Match
    proposal: Lease
    sent_ms: int
    alone_until_ms: int
    grace_until_ms: int
    reserved: Lease | None = None
    error: Exception | None = None
    abandoned: Lease | None = None
    is_blamed: bool = False  # For its silence.
    proving: trio.CancelScope | None = None
    has_won: bool = False

    @property
    def is_waiting(self) -> bool:
        return self.reserved is not None and self.proving is None


@define(eq=False, slots=False)
class Race:
    """Owns the proposals that are under way. However it ends, at most the one that it returns is left open."""

    _clock: Clock
    _faults: Faults
    _reservations: Reservations
    _proofs: CardProofs
    _records: TrackRecords
    _has_share: Callable[[], bool]  # Of a private market. Every reservation counts towards it.
    _nursery: trio.Nursery  # The node's, so that an answer which comes after the race is still heard.
    _shopper: Shopper
    _needs_proof: bool

    def __attrs_post_init__(self) -> None:
        self._entries: list[_Entry] = []  # The best first.
        self._alarm = Alarm(self._clock)
        self._began_ms = self._clock.steady_ms()
        self._yield_ms = _YIELD_MS
        self._next: Match | None = None  # It waits for room.
        self._failures = 0
        self._excused: set[str] = set()
        self._has_had_rivals = False

    async def run(self, first: tuple[Match, Lease] | None = None) -> Reserved | None:
        """None once no seller is left. `first` is a saved proposal."""
        if first:
            self._enter(*first)
        try:
            while True:
                self._clear_failed()
                if won := next((each for each in self._entries if each.has_won), None):
                    self._let_others_go(won, self._entries)
                    self._entries.clear()
                    self._reservations.in_doubt.discard(won.proposal.id)
                    assert won.reserved
                    return Reserved(won.match, won.proposal, won.reserved)
                if best := next((each for each in self._entries if each.is_waiting), None):
                    await self._take(best)
                elif not await self._widen():
                    return None
        finally:
            for entry in [*self._entries]:
                self._let_go(entry)

    async def _take(self, best: _Entry) -> None:
        """Once the better ones have had their time."""
        now_ms, ahead = self._clock.steady_ms(), self._entries[: self._entries.index(best)]
        if (until_ms := max((each.grace_until_ms for each in ahead if not each.proving), default=0)) > now_ms:
            await self._alarm.sleep(until_ms - now_ms)
        elif self._needs_proof:
            self._let_others_go(best, [each for each in self._entries if not each.proving])
            best.proving, best.alone_until_ms = trio.CancelScope(), now_ms + _PROVING_ALONE_MS
            self._nursery.start_soon(self._prove, best, best.proving)
        else:
            best.has_won = True

    def _let_others_go(self, best: _Entry, among: list[_Entry]) -> None:
        for entry, is_ahead in [(each, at < among.index(best)) for at, each in enumerate(among)]:
            if entry is not best:
                self._let_go(entry, blame=is_ahead)

    async def _widen(self) -> bool:
        """Asks one more seller, or waits for a reason to. False if there is nobody to ask or to wait for."""
        entries, now_ms = self._entries, self._clock.steady_ms()
        fresh = [each.alone_until_ms for each in entries if each.alone_until_ms > now_ms]
        if len(fresh) >= min(MAX_SIDE_BY_SIDE, max(1, len(entries) - len(fresh), self._failures // 8)):
            await self._alarm.sleep(min(fresh) - now_ms)
            return True
        self._next = self._next or await self._shopper.next_match([each.match.ask.seller for each in entries])
        if self._next is None:
            if entries:
                await self._alarm.sleep()
            return bool(entries)
        if len(entries) < MAX_SIDE_BY_SIDE and await self._propose(self._next):
            self._next = None
        elif not any(each.is_waiting or each.has_won or each.error for each in entries):
            await self._make_room()
        return True

    async def _propose(self, match: Match) -> bool:
        """False if it must wait, as when proposals that are under way have the money or the quota that it needs."""
        try:
            draft = await self._shopper.draft(match)
        except CannotDo as error:
            in_doubt = self._reservations.in_doubt
            if (
                isinstance(error, Unfunded)
                and sum(error.holds.get(each, 0) for each in in_doubt) >= error.short
            ):
                return False
            self._shopper.note_shortage(match, error, is_last_hope=not self._entries)
            return True
        if any(each.is_waiting or each.has_won for each in self._entries):
            return False
        try:
            self._enter(match, self._shopper.save(match, draft))
        except CannotDo as error:
            if isinstance(error, StoreError) or not self._entries:
                raise
            return False
        return True

    async def _make_room(self) -> None:
        if not self._entries:  # Another race has the money, and will start or let go of what has it.
            return await self._clock.sleep(_ALONE_MS)
        oldest = self._entries[0]
        patience_ms = self._yield_ms + (_PROVING_YIELD_MS if oldest.proving else 0)
        if (wait_ms := oldest.sent_ms + patience_ms - self._clock.steady_ms()) > 0:
            return await self._alarm.sleep(wait_ms)
        return self._let_go(oldest, blame=True)

    def _enter(self, match: Match, proposal: Lease) -> None:
        now_ms = self._clock.steady_ms()
        if self._records.has_missed(match.ask.seller):
            times = now_ms + _ALONE_AGAIN_MS, now_ms + _GRACE_AGAIN_MS
        else:
            alone_ms = _GRACE_MS if self._has_share() else _ALONE_MS
            times = now_ms + alone_ms, max(now_ms + _YIELD_MS, self._began_ms + _GRACE_MS)
        self._entries.append(entry := _Entry(match, proposal, now_ms, *times))
        self._reservations.in_doubt.add(proposal.id)
        self._has_had_rivals |= len(self._reservations.in_doubt) > 1 or bool(self._failures)
        self._nursery.start_soon(self._ask, entry)

    async def _ask(self, entry: _Entry) -> None:
        with self._reporting(entry):
            entry.reserved = await self._reservations.reserve(entry.proposal, lambda: not entry.abandoned)
        if entry.abandoned and entry.reserved:
            if entry.is_blamed:
                self._yield_ms *= 2
                self._records.note_late_answer(entry.match.ask.seller)
            await self._reservations.tell_end(entry.abandoned)

    async def _prove(self, entry: _Entry, scope: trio.CancelScope) -> None:
        assert entry.reserved
        with scope, self._reporting(entry):
            if not (proof := await self._proofs.prove(entry.reserved)).passed:
                raise Unproved(proof)
            entry.has_won = True

    @contextmanager
    def _reporting(self, entry: _Entry) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            entry.error = error
            if entry.abandoned and not isinstance(error, Failure):
                self._faults.note("lease", entry.proposal.id, error)
        self._alarm.ring()

    def _clear_failed(self) -> None:
        for entry in [*self._entries]:
            error, seller = entry.error, entry.match.ask.seller
            if error is None:
                continue
            if not isinstance(error, Failure):
                raise error
            self._let_go(entry)
            if isinstance(error, OwnTrouble) and not self._has_had_rivals and not self._excused:
                self._excused.add(seller)
                # It is drafted again, and this time the hub is asked first.
                self._next = self._next or entry.match
                continue
            is_short = isinstance(error, Refusal) and error.code in (Code.UNFUNDED, Code.OVER_SHARE)
            if is_short and self._has_had_rivals and seller not in self._excused:
                self._excused.add(seller)  # Another seller of this race may have had the money or the share.
                continue
            self._failures += 1
            if weight := self._weight_of(entry.match, error):
                self._records.note_miss(seller, weight)
            self._shopper.note_failure(entry.match, error)

    def _weight_of(self, match: Match, error: Failure) -> int:
        """A seller whose ask was out of date shows a newer one. One that cannot has listed what it will not lease."""
        if isinstance(error, Unproved):  # A failure is remembered with the proofs.
            return 0 if error.proof.failed else SILENCE
        if isinstance(error, NoAnswer):
            return SILENCE
        if error.code not in (Code.CHANGED, Code.TAKEN):
            return 0 if error.code == Code.OVER_SHARE and self._has_share() else REFUSAL
        if error.ask is None or (error.ask.free, error.ask.offer) == (match.ask.free, match.ask.offer):
            return SILENCE
        return 0 if self._records.is_trusted(match.ask.seller) else REFUSAL

    def _let_go(self, entry: _Entry, *, blame: bool = False) -> None:
        self._entries.remove(entry)
        self._reservations.in_doubt.discard(entry.proposal.id)
        if isinstance(entry.error, Refusal):
            self._reservations.forget(entry.proposal)
            return
        has_failed = isinstance(entry.error, Unproved) and entry.error.proof.failed
        reason = Reason.FAILED if has_failed else Reason.RELEASED if entry.reserved else Reason.LOST
        entry.abandoned, entry.is_blamed = self._reservations.abandon(entry.proposal, reason), blame
        if entry.proving:
            entry.proving.cancel()
        if entry.reserved:
            self._nursery.start_soon(self._reservations.tell_end, entry.abandoned)
        if blame:
            self._records.note_miss(entry.match.ask.seller, FALSE_START if entry.proving else SILENCE)


NewRace = Callable[[Shopper, bool], Race]  # With whether the cards must be proved.


def in_words(failure: Failure) -> str:
    if isinstance(failure, Refusal):
        return f"refused ({failure.code}): {failure}"
    return f"did not answer: {failure}" if isinstance(failure, NoAnswer) else str(failure)
