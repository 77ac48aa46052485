"""This node's account at its hub."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from random import Random
from typing import TypeVar

from attrs import define

from gpumarket.lease.agreement import Agreement
from gpumarket.lease.hub.account import MAX_LISTED, Statement, Summary, Withdrawal
from gpumarket.lease.hub.hold import first_hold, reach_ms
from gpumarket.lease.hub.hub_record import HubTerms, Kind
from gpumarket.lease.hub.payout import write_payee, write_withdrawal
from gpumarket.ports.clock import Clock
from gpumarket.ports.hub import MAX_BATCH, UNREACHABLE, Call, HubConnection
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import Fields
from gpumarket.records.keys import Identity
from gpumarket.records.money import short_usd
from gpumarket.records.sealing import unseal
from gpumarket.records.units import format_duration
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

T = TypeVar("T")

_WITHIN_MS = 5000


class Unfunded(CannotDo):
    def __init__(self, message: str, short: int, holds: Mapping[str, int]) -> None:
        super().__init__("insufficient_funds", message)
        self.short = short
        self.holds = holds  # By lease.


@define(eq=False, slots=False)
class Wallet:
    """Makes the calls on this node's account, and refuses an answer from any hub but the pinned one."""

    _identity: Identity
    _clock: Clock
    _random: Random
    _store: Store
    _hub: HubConnection | None

    def __attrs_post_init__(self) -> None:
        self._latest: Statement | None = None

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
        self.doubt()
        statement = await self._ask(Call.ACCOUNT, self._identity.key, Statement.read, within_ms)
        self._require_pinned(statement.hub)
        self._latest = statement
        return statement._replace(withdrawals=self._opened(statement.withdrawals))

    def doubt(self) -> None:
        """The balance may not be what the hub last said."""
        self._latest = None

    def may_be_short(self, agreement: Agreement) -> bool:
        """Whether asking the hub before proposing is worth a round trip. A first hold does not cover prepaid time."""
        if self._latest is None or agreement.limits.prepay_ms:
            return True
        return first_hold(agreement, self._latest.hold_ms) > self._latest.free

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
            raise Unfunded(
                f"the lease needs ${wanted} at the hub, for {ahead} of rent, and ${free} is free: "
                f"${short} too little. {mend}, or set a lower --budget or --for.",
                needed - statement.free,
                {hold.lease: hold.amount for hold in statement.holds},
            )

    async def register(self, address: str) -> Statement:
        record = write_payee(self._identity, self.hub.key, address, self._clock.now_ms())
        return await self._ask(Call.REGISTER, record.to_json(), Statement.read)

    async def summaries(self, keys: Sequence[str]) -> dict[str, Summary]:
        """Of any keys. Empty if there is no hub, or it does not answer."""

        def read(answer: object) -> dict[str, Summary]:
            return {key: Summary.read(Fields(answer).block(key)) for key in asked}

        found: dict[str, Summary] = {}
        with suppress(CannotDo):
            for at in range(0, len(keys), MAX_BATCH):
                asked = keys[at : at + MAX_BATCH]
                found |= await self._ask(Call.SUMMARIES, {"keys": asked}, read, 2000)
        return found

    def withdrawable(self, statement: Statement) -> int:
        if statement.withdrawable is None:
            return statement.free if self.hub.kind is Kind.USDC else 0
        return statement.withdrawable

    def has_withdrawn(self) -> bool:
        return bool(self._store.withdrawals.newest(self.hub.key, 1))

    async def withdraw(
        self, amount: int | None, nonce: str | None = None, note: str | None = None
    ) -> Withdrawal:
        """With no amount, all that may be withdrawn. The same nonce again is the same withdrawal."""
        if note and self.hub.kind is Kind.USDC:
            raise BadInput("nobody reads a note at a USDC hub, which pays to your address by itself.")
        if not await self.recall_withdrawals():
            raise CannotDo(
                "frozen",
                "the hub has lost an earlier withdrawal of this node, and pays nothing out until it has booked "
                "that again. Try again in a minute.",
            )
        if amount is None:
            statement = await self.statement()
            amount = next(
                (w.amount for w in statement.withdrawals if w.nonce == nonce), self.withdrawable(statement)
            )
        nonce = nonce or self._random.randbytes(16).hex()
        record = write_withdrawal(self._identity, self.hub.key, amount, nonce, self._clock.now_ms(), note)
        rows, hub = self._store.withdrawals, self.hub.key
        # A chain shows whether one that got no answer was ever paid. An operator would take it for a request.
        if is_saved_ahead := self.hub.kind is Kind.USDC and not rows.has(hub, nonce):
            with self._store.atomic():
                rows.save(hub, nonce, record)
        try:
            withdrawal = await self._ask(Call.WITHDRAW, record.to_json(), Withdrawal.read)
        except CannotDo as error:
            if is_saved_ahead and error.code != UNREACHABLE:
                with suppress(StoreError), self._store.atomic():
                    rows.delete(hub, nonce)
            raise
        # An earlier try that never arrived may have been for another amount.
        if not (rows.has(hub, nonce) if self.hub.kind is Kind.CREDIT else is_saved_ahead):
            with suppress(StoreError), self._store.atomic():
                rows.save(hub, nonce, record)
        return self._opened([withdrawal])[0]

    async def recall_withdrawals(self) -> bool:
        """Shows a restored hub those that it lacks, or their money would be in the balance again.

        False if the balance is too small for one, as it is until the rent that it paid out is back."""
        records, is_whole = self._store.withdrawals.newest(self.hub.key, MAX_LISTED), True
        is_credit = self.hub.kind is Kind.CREDIT
        if records and ((statement := await self.statement()).frozen or is_credit):
            known = {each.nonce: each.state for each in statement.withdrawals}
            for nonce, text in records.items():
                if is_credit and known.get(nonce) == "returned":  # One that was refused is not asked again.
                    with suppress(StoreError), self._store.atomic():
                        self._store.withdrawals.delete(self.hub.key, nonce)
                elif nonce not in known:
                    try:
                        await self.hub.call(Call.RECALL, json.loads(text), _WITHIN_MS)
                    except CannotDo as error:
                        is_whole &= error.code != "insufficient_funds"
        return is_whole

    def _opened(self, withdrawals: list[Withdrawal]) -> list[Withdrawal]:
        """With the notes that this node wrote, and the operator's replies unsealed."""
        records = self._store.withdrawals.newest(self.hub.key, MAX_LISTED) if withdrawals else {}
        return [
            each._replace(
                note=json.loads(records.get(each.nonce, "{}")).get("note"),
                reply=each.reply and unseal(each.reply, self._identity, self.hub.key),
            )
            for each in withdrawals
        ]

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
