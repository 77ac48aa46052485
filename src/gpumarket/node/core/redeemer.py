"""Opens holds, and tells the hub whatever the store says that it has yet to hear.

It works from the state of each lease and keeps no queue, so a crash loses nothing and an outage piles up nothing.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import partial
from random import Random

import trio
from attrs import define

from gpumarket.lease.agreement import Agreement
from gpumarket.lease.hub.cover import Cover
from gpumarket.lease.hub.hold import Hold
from gpumarket.lease.hub.receipt import Receipt, Status
from gpumarket.lease.lease import Lease, Role
from gpumarket.lease.meter import Stopwatch
from gpumarket.node.core.faults import INTERNAL_DETAIL, Faults
from gpumarket.node.core.journal import Journal
from gpumarket.ports.clock import Alarm, Clock
from gpumarket.ports.hub import MAX_BATCH, UNREACHABLE, Call, HubConnection
from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.records.fields import Fields
from gpumarket.records.keys import short_id
from gpumarket.records.units import DAY_MS
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

_OPEN_WITHIN_MS = 3000
_REDEEM_WITHIN_MS = 5000
_LONGEST_RETRY_MS = 5000  # Well within the time that a hub waits, once it is back, before holds lapse.
_LONGEST_REFUSED_MS = 600_000
_MOST_FORGOTTEN = 32  # In one call. Each has its whole lease in it.
_WAIT_FOR_FUNDS_MS = 7 * DAY_MS  # After a lapse, the buyer may have money again later.


@define(eq=False, slots=False)
class Redeemer:
    """Owns this node's holds and receipts. It believes only what the hub signed, and retries until the hub has
    heard all."""

    _clock: Clock
    _random: Random
    _store: Store
    _faults: Faults
    _hub: HubConnection | None
    _journal: Journal

    def __attrs_post_init__(self) -> None:
        self.watchers: list[Callable[[str, Cover], None]] = []  # Told of each hold once it is committed.
        self._journal.watchers.append(self._notice)
        self.last_error: str | None = None
        self._alarm = Alarm(self._clock)
        self._heard = trio.Event()
        self._resting_until_ms: dict[str, int] = {}
        self._refusals: dict[str, int] = {}
        self._forgotten: set[str] = set()  # By the hub, so their claims carry the lease too.
        self._failures = 0
        self._batch = MAX_BATCH

    async def present(self, countersigned: Agreement) -> Cover:
        """With the hold as the hub now has it, for the caller to save. Raises `CannotDo`, with the hub's code."""
        hub, asked = self._hub, self._stopwatch()
        assert hub
        answer = await hub.call(Call.HOLD, countersigned.record.to_json(), _OPEN_WITHIN_MS)
        try:
            hold = Hold.verified(answer, countersigned)
        except BadInput as error:
            raise CannotDo(UNREACHABLE, f"the hub's answer is wrong: {error}") from None
        cover = self._store.covers.get(countersigned.id).with_hold(hold, asked)
        if hold.closed:
            self._save({countersigned.id: cover})
            raise CannotDo("closed", "the hub has closed this lease's hold.")
        return cover

    def _notice(self, old: Lease | None, new: Lease) -> None:
        if new.agreement.hub and (new.ended or new.billed_ms > (old.billed_ms if old else 0)):
            if new.ended:
                self._resting_until_ms.pop(new.id, None)
            self._alarm.ring()

    def claim_again(self, short: Collection[str], forgotten: Collection[str]) -> None:
        """The hub has paid less on these leases than its receipts say, or does not know them at all."""
        with self._store.atomic():
            for lease_id in short:
                self._store.covers.claim_again(lease_id, self._clock.now_ms())
                self._resting_until_ms.pop(lease_id, None)
        self._forgotten.update(forgotten)
        self._alarm.ring()

    async def catch_up(self, lease: Lease, within_ms: int) -> None:
        """Wait a moment for the hub to have heard all of this lease, so that the wallet shows it."""
        clock = self._clock
        until_ms = clock.steady_ms() + within_ms
        while self._hub and self._store.covers.get(lease.id).due and not self._failures:
            if clock.steady_ms() >= until_ms:
                return
            await clock.sleep(until_ms - clock.steady_ms(), self._heard)

    async def flush(self, within_ms: int) -> None:
        """Redeem the vouchers that only wait for their turn. The node may stay off until their holds have lapsed."""
        hub, clock, covers = self._hub, self._clock, self._store.covers
        until_ms = clock.steady_ms() + within_ms
        while hub and not self._failures and clock.steady_ms() < until_ms:
            if not (due := [key for key in covers.due(hub.key) if key not in self._refusals]):
                return
            for lease_id in due:
                self._resting_until_ms.pop(lease_id, None)
            self._alarm.ring()
            await clock.sleep(until_ms - clock.steady_ms(), self._heard)

    async def run(self) -> None:
        hub, clock = self._hub, self._clock
        while hub:
            try:
                wait_ms = await self._round(hub)
                self._failures = 0
            except CannotDo as error:
                self._note(str(error))
                self._failures += 1
            heard, self._heard = self._heard, trio.Event()
            heard.set()
            if self._failures:
                await clock.sleep(min(500 * self._failures, _LONGEST_RETRY_MS) * self._random.uniform(0.5, 1))
            else:
                await self._alarm.sleep(wait_ms)

    async def _round(self, hub: HubConnection) -> float:
        """One call for all that is due. Returns the time until the next."""
        store, steady_ms = self._store, self._clock.steady_ms()
        due = store.covers.due(hub.key)
        self._resting_until_ms = resting = {
            key: ms for key, ms in self._resting_until_ms.items() if ms > steady_ms
        }
        self._refusals = {key: self._refusals[key] for key in due if key in self._refusals}
        self._forgotten &= set(due)
        ready = [key for key in due if key not in resting][: self._batch]
        if len(long := [key for key in ready if key in self._forgotten]) > _MOST_FORGOTTEN:
            ready = [key for key in ready if key not in long[_MOST_FORGOTTEN:]]
        if not ready:
            self.last_error = self.last_error if self._refusals else None
            return min((resting[key] for key in due), default=float("inf")) - steady_ms
        leases, claims, covers, asked = [], [], {}, self._stopwatch()
        for lease_id in ready:
            with self._containing(lease_id):
                if lease := store.leases.get(lease_id):
                    claims.append(
                        _claim(lease, store.covers.get(lease_id) if lease_id in self._forgotten else None)
                    )
                    leases.append(lease)
        if not leases:
            return 0
        for lease in leases:
            resting[lease.id] = steady_ms + lease.agreement.terms.voucher_every_ms // 2
        try:
            answers = await hub.call(Call.REDEEM, claims, _REDEEM_WITHIN_MS)
            if not isinstance(answers, list) or len(answers) != len(leases):
                raise CannotDo(UNREACHABLE, "the hub's answer is not one for each voucher.")
            for lease, answer in zip(leases, answers, strict=True):
                with self._containing(lease.id):
                    covers[lease.id] = self._after(lease, answer, asked)
            self._save(covers)
        except CannotDo as error:
            # Ever shorter lists find the one claim, if any, that the hub or a proxy before it will not take.
            self._batch = max(1, len(leases) // 2)
            for lease in leases:
                resting.pop(lease.id, None)
            if len(leases) == 1 and error.code not in (UNREACHABLE, "storage"):
                self._rest(leases[0].id, str(error))
            raise
        self._batch = MAX_BATCH
        self.last_error = self.last_error if self._refusals else None
        return 0

    def _after(self, lease: Lease, answer: object, asked: Stopwatch) -> Cover:
        """Only what the hub signed is believed, so no refusal ever makes a seller give up on its money."""
        cover, why = self._store.covers.get(lease.id), "it has paid only a part so far."
        latest = cover.receipt
        try:
            fields = Fields(answer)
            # A lease that was never granted earned nothing, and its record lacks the seller's signature.
            can_be_shown = lease.role is Role.SELLER and lease.granted and cover.was_opened
            is_lost = fields.raw.get("code") == "unknown_lease" and can_be_shown
            if is_lost and lease.id not in self._forgotten:
                self._forgotten.add(lease.id)
                self._resting_until_ms.pop(lease.id, None)
                return cover
            if not is_lost:
                self._forgotten.discard(lease.id)
            if "hold" in fields:
                cover = cover.with_hold(Hold.verified(fields.raw["hold"], lease.agreement), asked)
            if "receipt" in fields:
                cover = cover.with_receipt(latest := Receipt.verified(fields.raw["receipt"], lease.agreement))
            why = printable(fields.text("detail", 1000)) if "detail" in fields else why
        except BadInput as error:
            why = f"its answer is wrong: {error}"
        is_unfunded = latest is not None and latest.status == Status.CAP_EXCEEDED
        is_old = self._clock.now_ms() - lease.updated_ms > _WAIT_FOR_FUNDS_MS
        if lease.role is Role.BUYER or (is_unfunded and is_old):
            cover = cover.cleared(lease.billed_ms)
        if cover.cleared_ms >= lease.billed_ms and (cover.closed or not lease.seller_end):
            self._refusals.pop(lease.id, None)
            self._keep_pace(lease, cover.hold)
        else:
            self._rest(
                lease.id, "its hold is gone, and the buyer has too little left." if is_unfunded else why
            )
        return cover

    def _keep_pace(self, lease: Lease, hold: Hold | None) -> None:
        """One that has ended during the call rests no more."""
        if hold and not lease.ended and (until_ms := self._resting_until_ms.get(lease.id)):
            pause_ms = hold.pause_ms(lease.agreement, lease.billed_ms)
            self._resting_until_ms[lease.id] = max(
                until_ms, self._clock.steady_ms() + pause_ms if pause_ms else 0
            )

    def _containing(self, lease_id: str) -> AbstractContextManager[None]:
        """Money is owed on it, so it is only put off."""
        return self._faults.contain("lease", lease_id, partial(self._rest, lease_id, INTERNAL_DETAIL))

    def _rest(self, lease_id: str, why: str) -> None:
        self._refusals[lease_id] = count = self._refusals.get(lease_id, 0) + 1
        rest_ms = min(1000 * count, _LONGEST_REFUSED_MS)
        self._resting_until_ms[lease_id] = self._clock.steady_ms() + rest_ms
        self._note(f"the hub has not settled the lease {short_id(lease_id)}: {why}")

    def _save(self, covers: dict[str, Cover]) -> None:
        store = self._store
        with store.atomic():
            for lease_id, cover in covers.items():
                store.covers.save(lease_id, cover)
        for lease_id, cover in covers.items():
            for watcher in self.watchers:
                watcher(lease_id, cover)

    def _note(self, trouble: str) -> None:
        if self.last_error is None:
            log.warning("redeeming will be tried again: %s", trouble)
        self.last_error = trouble

    def _stopwatch(self) -> Stopwatch:
        return Stopwatch(self._clock.boot, self._clock.steady_ms())


def _claim(lease: Lease, earlier: Cover | None) -> dict[str, object]:
    end = lease.seller_end or lease.buyer_end
    claim: dict[str, object] = {
        "voucher": lease.voucher and lease.voucher.record.to_json(),
        "servedMs": lease.billed_ms,
        "end": end and end.record.to_json(),
    }
    if earlier:
        signed = {"lease": lease.agreement, "hold": earlier.hold, "receipt": earlier.receipt}
        claim["earlier"] = {name: each.record.to_json() for name, each in signed.items() if each}
    return claim
