"""Notices that the hub has lost some of its books, as after a restore, and has it shown what it lost."""

import logging
from collections.abc import Collection
from random import Random
from typing import NamedTuple

from attrs import define

from gpumarket.lease.hub.pace import PACES_BETWEEN_CHECKS, read_pace
from gpumarket.node.core.redeemer import Redeemer
from gpumarket.node.core.wallet import Wallet
from gpumarket.ports.clock import Clock
from gpumarket.ports.hub import MAX_BATCH, MAX_COMPARED, Call, HubConnection
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import MAX_INTEGER, Fields
from gpumarket.records.keys import Identity
from gpumarket.records.money import read_usd
from gpumarket.store.store import Store

log = logging.getLogger(__name__)

CHECK_EVERY_MS = 30_000
_WITHIN_MS = 5000
_BETWEEN_PAGES_MS = 100
_OLD_HUB_EVERY_MS = 600_000


class _Earnings(NamedTuple):
    total: int
    paid: dict[str, int]  # On those of the leases asked about that it knows.
    is_frozen: bool


@define(eq=False, slots=False)
class HubCheck:
    """Compares one sum with the hub's, and each receipt only if they differ. It only ever causes claims."""

    _identity: Identity
    _clock: Clock
    _random: Random
    _store: Store
    _hub: HubConnection
    _wallet: Wallet
    _redeemer: Redeemer

    def __attrs_post_init__(self) -> None:
        self._pace_ms = 0
        self._harmless = 0  # A difference that no receipt explains, as when this node was itself restored.

    async def run(self) -> None:
        while True:
            every_ms = max(CHECK_EVERY_MS, self._pace_ms * PACES_BETWEEN_CHECKS)
            await self._clock.sleep(every_ms * self._random.uniform(0.5, 1))
            try:
                await self._check()
            except (BadInput, CannotDo) as error:
                if error.code == "not_found":  # A hub of 0.1.0.
                    await self._clock.sleep(_OLD_HUB_EVERY_MS)

    async def _check(self) -> None:
        covers, hub = self._store.covers, self._hub.key
        own, withdrawals = covers.redeemed_at(hub), self._store.withdrawals.newest(hub, 1)
        if not (own or withdrawals) or len(changing := covers.changing(hub)) > MAX_COMPARED:
            return
        earnings = await self._ask(changing)
        # Leases that are still being paid may differ for a moment, so both sums leave them out.
        difference = (earnings.total - sum(earnings.paid.values())) - (own - sum(changing.values()))
        if difference != self._harmless and not await self._compare_all():
            self._harmless = difference
        if withdrawals and (earnings.is_frozen or self._hub.kind == "credit"):
            await self._wallet.recall_withdrawals()

    async def _compare_all(self) -> bool:
        """Newest first, since those are what a backup lacks. Whether any was short."""
        before: int | None = MAX_INTEGER
        count = 0
        while before is not None:
            receipts, before = self._store.covers.receipts(self._hub.key, before, MAX_BATCH)
            paid = (await self._ask(receipts)).paid if receipts else {}
            if short := [lease for lease, total in receipts.items() if paid.get(lease, 0) < total]:
                self._redeemer.claim_again(short, [lease for lease in short if lease not in paid])
                count += len(short)
            await self._clock.sleep(_BETWEEN_PAGES_MS)
        if count:
            log.warning("the hub has lost what it paid on %d leases, so they are presented again", count)
        return count > 0

    async def _ask(self, leases: Collection[str]) -> _Earnings:
        question = {"payee": self._identity.key, "leases": list(leases)}
        fields = Fields(await self._hub.call(Call.EARNINGS, question, _WITHIN_MS))
        paid, self._pace_ms = fields.block("paidUsd"), read_pace(fields)
        return _Earnings(
            fields.parsed("earnedUsd", read_usd),
            {lease: paid.parsed(lease, read_usd) for lease in leases if lease in paid},
            fields.flag("frozen"),
        )
