"""This node's account at its hub."""

import json
from collections.abc import Callable
from contextlib import suppress
from random import Random
from typing import TypeVar

from attrs import define

from gpumarket.lease.agreement import Agreement
from gpumarket.lease.hub.account import MAX_LISTED, Statement, Withdrawal
from gpumarket.lease.hub.hold import first_hold, reach_ms
from gpumarket.lease.hub.hub_record import HubTerms
from gpumarket.lease.hub.payout import write_payee, write_withdrawal
from gpumarket.ports.clock import Clock
from gpumarket.ports.hub import UNREACHABLE, Call, HubConnection
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.keys import Identity
from gpumarket.records.money import short_usd
from gpumarket.records.units import format_duration
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

T = TypeVar("T")

_WITHIN_MS = 5000


@define(eq=False, slots=False)
class Wallet:
    """Makes the calls on this node's account, and refuses an answer from any hub but the pinned one."""

    _identity: Identity
    _clock: Clock
    _random: Random
    _store: Store
    _hub: HubConnection | None

    @property
    def hub(self) -> HubConnection:
        if self._hub is None:
            raise CannotDo("no_hub", "this node has no hub, so it has no money. Give it one: `up --hub URL`.")
        return self._hub

    async def terms(self, within_ms: int = _WITHIN_MS) -> HubTerms:
        key, terms = await self._ask(Call.RECORD, None, HubTerms.verified, within_ms)
        self._require_pinned(key)
        return terms

    async def fee_bps(self) -> int | None:
        """None while the hub does not answer."""
        with suppress(CannotDo):
            return (await self.terms(2000)).fee_bps if self._hub else 0
        return None

    async def statement(self, within_ms: int = _WITHIN_MS) -> Statement:
        statement = await self._ask(Call.ACCOUNT, self._identity.key, Statement.read, within_ms)
        self._require_pinned(statement.hub)
        return statement

    async def require_funds(self, agreement: Agreement) -> None:
        """Only the hub's hold decides. This is so that a buyer who cannot pay hears why, and ties up no card."""
        statement = await self.statement()
        ahead_ms = max(statement.hold_ms, agreement.limits.prepay_ms)
        if (needed := first_hold(agreement, ahead_ms)) > statement.free:
            ahead = format_duration(min(reach_ms(agreement, ahead_ms), agreement.cap_ms))
            mend = (
                "Add to it with `gpumarket wallet fund`"
                if self.hub.kind == "usdc"
                else "Ask its operator for credit"
            )
            wanted, free, short = map(short_usd, (needed, statement.free, needed - statement.free))
            raise CannotDo(
                "insufficient_funds",
                f"the lease needs ${wanted} at the hub, for {ahead} of rent, and ${free} is free: "
                f"${short} too little. {mend}, or set a lower --budget or --for.",
            )

    async def register(self, address: str) -> Statement:
        record = write_payee(self._identity, self.hub.key, address, self._clock.now_ms())
        return await self._ask(Call.REGISTER, record.to_json(), Statement.read)

    async def withdraw(self, amount: int | None, nonce: str | None = None) -> Withdrawal:
        """With no amount, all that is free. The same nonce again is the same withdrawal."""
        if not await self.recall_withdrawals():
            raise CannotDo(
                "frozen",
                "the hub has lost an earlier withdrawal of this node, and pays nothing out until it has booked "
                "that again. Try again in a minute.",
            )
        if amount is None:
            statement = await self.statement()
            amount = next((w.amount for w in statement.withdrawals if w.nonce == nonce), statement.free)
        nonce = nonce or self._random.randbytes(16).hex()
        record = write_withdrawal(self._identity, self.hub.key, amount, nonce, self._clock.now_ms())
        rows, hub = self._store.withdrawals, self.hub.key
        if is_new := not rows.has(hub, nonce):
            with self._store.atomic():
                rows.save(hub, nonce, record)
        try:
            withdrawal = await self._ask(Call.WITHDRAW, record.to_json(), Withdrawal.read)
        except CannotDo as error:
            if is_new and error.code != UNREACHABLE:
                with suppress(StoreError), self._store.atomic():
                    rows.delete(hub, nonce)
            raise
        if not is_new:  # An earlier try that never arrived may have been for another amount.
            with suppress(StoreError), self._store.atomic():
                rows.save(hub, nonce, record)
        return withdrawal

    async def recall_withdrawals(self) -> bool:
        """Shows a frozen hub those that it lacks, or their money would be in the balance again.

        False if the balance is too small for one, as it is until the rent that it paid out is back."""
        records, is_whole = self._store.withdrawals.newest(self.hub.key, MAX_LISTED), True
        if records and (statement := await self.statement()).frozen:
            known = {each.nonce for each in statement.withdrawals}
            for text in (text for nonce, text in records.items() if nonce not in known):
                try:
                    await self.hub.call(Call.RECALL, json.loads(text), _WITHIN_MS)
                except CannotDo as error:
                    is_whole &= error.code != "insufficient_funds"
        return is_whole

    async def _ask(
        self, call: Call, argument: object, read: Callable[[object], T], within_ms: int = _WITHIN_MS
    ) -> T:
        answer = await self.hub.call(call, argument, within_ms)
        try:
            return read(answer)
        except BadInput as error:
            raise CannotDo(UNREACHABLE, f"the hub's answer makes no sense: {error}") from None

    def _require_pinned(self, key: str) -> None:
        if key != self.hub.key:
            raise CannotDo(
                "wrong_hub", f"{self.hub.url} now has the key {key}, not the pinned {self.hub.key}."
            )
