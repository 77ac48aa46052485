"""The seller's live leases: it meters them, takes their vouchers, and ends them when they are due."""

import logging
from collections.abc import Callable
from functools import partial

from attrs import define

from gpumarket.lease.end import End, Reason
from gpumarket.lease.hub.cover import Cover
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.messages import RESERVATION_MS
from gpumarket.lease.serving import GRACE_MS, Service, Serving
from gpumarket.lease.table import State
from gpumarket.lease.voucher import Voucher
from gpumarket.lease.why import Why
from gpumarket.market.offers.pricing import Size
from gpumarket.node.core.faults import Faults
from gpumarket.node.core.journal import Journal
from gpumarket.node.core.redeemer import Redeemer
from gpumarket.node.seller.listings import Listings
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.records.keys import Identity
from gpumarket.records.record import Record
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

TICK_MS = 1000  # The meter is committed this often, so a crash forgets at most a second of service.

_BUYER_REASONS = (Reason.RELEASED, Reason.LOST, Reason.FAILED, Reason.BUDGET)


@define(eq=False, slots=False)
class LiveLeases:
    """Owns the sold leases that have not ended. None is served more than a credit window past its last
    voucher."""

    _identity: Identity
    _clock: Clock
    _store: Store
    _faults: Faults
    _max_idle: int
    _journal: Journal
    _redeemer: Redeemer
    _new_listings: Callable[[Callable[[str], list[Size]]], Listings]

    def __attrs_post_init__(self) -> None:
        self._alarm = Alarm(self._clock)
        self._tick_ms: float = 0  # When the next is due, on the steady clock.
        self._live: dict[str, Service] = {}
        self._until_prune = 0
        self._occupied: dict[str, Lease] = {}
        for lease in self._store.leases.open(Role.SELLER):
            self._live[lease.id] = Service(lease, self._clock.steady_ms(), is_restart=True)
            with self._faults.contain("lease", lease.id, partial(self._fail, lease.id)):
                self.cover(lease.id, self._store.covers.get(lease.id))
        # The offer of each card that is held by a lease whose row cannot be read. It stays off sale.
        self._stranded = [
            offer_id
            for offer_id, *_, lease_id in self._store.leases.places()
            if lease_id not in self._live and ("lease", lease_id) in self._faults.latest
        ]
        self.listings = self._new_listings(self._leased)
        self._redeemer.watchers.append(self.cover)

    def live(self) -> list[Lease]:
        return [live.lease for live in self._live.values()]

    def holders(self) -> list[Lease]:
        """The leases whose cards are not free: the live ones, and those whose containers are not gone yet."""
        return list({**self._occupied, **{lease.id: lease for lease in self.live()}}.values())

    def overdue(self) -> list[str]:
        """Those whose next voucher is late by a whole interval, and by more than a slow link explains."""
        return [
            lease.id
            for lease in self.live()
            if lease.served_ms - lease.signed_ms > 2 * lease.agreement.terms.voucher_every_ms + GRACE_MS
        ]

    def has_container(self, lease_id: str) -> bool:
        return lease_id in self._occupied

    def find(self, lease_id: str) -> Lease | None:
        if live := self._live.get(lease_id):
            return live.lease
        lease = self._store.leases.get(lease_id)
        return lease if lease and lease.role is Role.SELLER else None

    def granted_to(self, buyer: str, lease_id: str) -> Lease | None:
        """Nobody else is told that it exists."""
        lease = self.find(lease_id)
        return lease if lease and lease.granted and lease.agreement.buyer == buyer else None

    def reserve(self, lease: Lease) -> Lease:
        """Set particular cards aside for a new lease."""
        lease = self._journal.commit(None, lease, partial(self._reserve_cards, lease))
        self._live[lease.id] = Service(lease, self._clock.steady_ms())
        self.listings.note_reservation(lease.agreement.offer_id)
        self._tick_in_time_for(self._live[lease.id])
        return lease

    def cover(self, lease_id: str, cover: Cover) -> None:
        """Take a hold that has been committed."""
        live, hold, clock = self._live.get(lease_id), cover.hold, self._clock
        if live and hold:
            live.advance(self._clock.steady_ms())
            asked = cover.asked.resumed(
                clock.boot, clock.steady_ms(), max(0, clock.now_ms() - hold.record.created_ms)
            )
            live.covered_ms = live.lease.agreement.time_for(hold.covers)
            live.covered_until_ms = asked.origin_ms + (0 if hold.closed else hold.serve_for_ms)

    def grant(self, lease: Lease, countersigned: Record, cover: Cover | None) -> Lease:
        """Its hold is saved in the same transaction."""
        save_hold = partial(self._store.covers.save, lease.id, cover) if cover else None
        lease = self._believe(self._journal.commit(lease, lease.grant(countersigned), save_hold))
        if cover:
            self.cover(lease.id, cover)
        self._live[lease.id].deadline_ms = self._clock.steady_ms() + RESERVATION_MS
        return lease

    def update(self, old: Lease, *, start: bool, voucher: Voucher | None, end: End | None) -> Lease:
        """Apply what the buyer sent. What is returned has been committed, so it may be reported."""
        try:
            return self._update(old, start, voucher, end)
        except Exception as error:
            self._faults.note("lease", old.id, error, partial(self._fail, old.id))
            return self.find(old.id) or old

    def _update(self, old: Lease, start: bool, voucher: Voucher | None, end: End | None) -> Lease:
        new, live, clock = old, self._live.get(old.id), self._clock
        if voucher and old.started_ms is not None:
            new = new.pay(voucher)
        if live is None:
            return self._commit(old, new.end(Role.BUYER, end) if end else new)
        if old.state is State.RUNNING:
            live.advance(self._clock.steady_ms())
            if not (end and end.reason == Reason.LOST):
                live.meter.confirm()
            new = new.serve(live.meter.served_ms)
        if end:
            return self._commit(old, self._ended_by_buyer(new, end))
        if reason := live.due(new, clock.steady_ms()):
            return self._commit(old, self._ended(new, reason))
        if start and old.state is State.RESERVED and not old.agreement.limits.for_job:
            return self._run(live, new.start())
        new = self._commit(old, new.start() if start and old.state is State.RESERVED else new)
        if new.state is State.STARTING:
            live.prepare(clock.steady_ms())
        return new

    def keep_reserved(self, lease_id: str, for_ms: int) -> None:
        if live := self._live.get(lease_id):
            live.keep_reserved(self._clock.steady_ms(), for_ms)

    def excuse(self, lease_id: str, moving_ms: int) -> None:
        if (live := self._live.get(lease_id)) and live.lease.state is State.STARTING:
            live.moving_ms = max(live.moving_ms, moving_ms)

    def excused_ms(self, lease_id: str) -> int:
        return self._live[lease_id].moving_ms if lease_id in self._live else 0

    def begin_billing(self, lease_id: str) -> None:
        """Its container runs."""
        if (live := self._live.get(lease_id)) and live.lease.state is State.STARTING:
            self._run(live, live.lease)

    def pause_billing(self, lease_id: str, is_paused: bool) -> None:
        """While this machine keeps the job of a lease that was rented for it from running."""
        if (live := self._live.get(lease_id)) and live.lease.agreement.limits.for_job:
            live.advance(self._clock.steady_ms())
            live.meter.is_paused = is_paused

    def finish(self, lease_id: str, reason: Reason, why: Why | None = None) -> bool:
        """Its job is over, or must be. The bill is fixed at once, even if the end cannot be saved yet.

        False if that had happened already."""
        if not ((live := self._live.get(lease_id)) and live.finish(self._clock.steady_ms(), reason, why)):
            return False
        self.tick()
        return True

    def paid_until_ms(self, lease_id: str) -> int:
        """On the steady clock: when it ends if nothing more is paid."""
        return self._live[lease_id].paid_until_ms(self._clock.steady_ms())

    def set_occupied(self, lease: Lease, is_occupied: bool) -> None:
        """While a container of it may exist, its cards are not free, even if it has ended."""
        self._occupied.pop(lease.id, None)
        self._occupied |= {lease.id: lease} if is_occupied else {}
        if not is_occupied:
            self.listings.touch(lease.agreement.offer_id)

    def end(self, old: Lease, reason: Reason) -> Lease:
        """End a lease from the seller's side."""
        live = self._live.get(old.id)
        if live is None:
            return old
        live.advance(self._clock.steady_ms())
        return self._commit(old, self._ended(old.serve(live.meter.served_ms), reason))

    async def run(self) -> None:
        clock = self._clock
        while True:
            if clock.steady_ms() >= self._tick_ms:
                self._tick_ms = clock.steady_ms() + self.tick()
            await self._alarm.sleep(self._tick_ms - clock.steady_ms())

    def tick(self) -> float:
        """Commit every meter and end what is due, in one transaction. Returns the time until the next."""
        changes: list[tuple[Lease | None, Lease]] = []
        steady_ms = self._clock.steady_ms()
        for live in self._live.values():
            try:
                live.advance(steady_ms)
                new = live.lease.serve(live.meter.served_ms)
                if reason := live.due(new, steady_ms):
                    new = self._ended(new, reason)
                if new is not live.lease:
                    changes.append((live.lease, new))
            except Exception as error:
                self._faults.note("lease", live.lease.id, error, partial(self._fail, live.lease.id))
        try:
            for lease in self._journal.commit_all(changes) if changes else ():
                self._believe(lease)
        except StoreError as error:
            log.warning("leases go on, but cannot be saved: %s", error)
            return TICK_MS
        return min((self._next_due_ms(live) for live in self._live.values()), default=float("inf"))

    def _run(self, live: Service, starting: Lease) -> Lease:
        new = self._commit(live.lease, starting.run(self._clock.now_ms()))
        live.run(self._clock.steady_ms())
        self._tick_in_time_for(live)
        return new

    def _tick_in_time_for(self, live: Service) -> None:
        """Not at once: a tick writes every lease, so each new one would wait for all the others."""
        if (due_ms := self._clock.steady_ms() + self._next_due_ms(live)) < self._tick_ms:
            self._tick_ms = due_ms
            self._alarm.ring()

    def _next_due_ms(self, live: Service) -> int:
        if live.state is Serving.FINISHED:
            return TICK_MS
        return min(TICK_MS, live.next_due_ms(self._clock.steady_ms()))

    def _fail(self, lease_id: str) -> None:
        if live := self._live.get(lease_id):
            live.finish(self._clock.steady_ms(), Reason.FAILED)

    def _ended_by_buyer(self, lease: Lease, end: End) -> Lease:
        reason = Reason(end.reason) if end.reason in _BUYER_REASONS else Reason.RELEASED
        in_flight = 0 <= lease.served_ms - end.ms <= GRACE_MS
        return self._ended(lease.end(Role.BUYER, end), reason, end.ms if in_flight else None)

    def _ended(self, lease: Lease, reason: Reason, served_ms: int | None = None) -> Lease:
        served_ms = lease.served_ms if served_ms is None else max(served_ms, lease.billed_ms)
        why = self._live[lease.id].why if reason is Reason.RECLAIMED else None
        end = End.write(self._identity, lease.agreement, reason, served_ms, self._clock.now_ms(), why)
        return lease.end(Role.SELLER, end)

    def _commit(self, old: Lease, new: Lease) -> Lease:
        return old if new is old else self._believe(self._journal.commit(old, new))

    def _believe(self, lease: Lease) -> Lease:
        if not lease.ended:
            self._live[lease.id].lease = lease
        elif lease.id in self._live:
            del self._live[lease.id]
            self.listings.touch(lease.agreement.offer_id)
        return lease

    def _leased(self, offer_id: str) -> list[Size]:
        sizes = [lease.agreement.size for lease in self.holders() if lease.agreement.offer_id == offer_id]
        return sizes + [Size(1)] * self._stranded.count(offer_id)

    def _reserve_cards(self, lease: Lease) -> None:
        self._store.leases.reserve_cards(lease, self.listings.open_devices(lease.agreement.offer_id))
        self._until_prune -= 1
        if self._until_prune < 0:
            self._until_prune = self._max_idle // 100
            self._store.leases.prune_idle(self._max_idle)
