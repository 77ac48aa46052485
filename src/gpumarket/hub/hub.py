"""A hub: its parts, and the calls that anyone may make of it."""

import logging

import trio

from gpumarket.hub import standing
from gpumarket.hub.books import HOOK, Books
from gpumarket.hub.cash_outs import CashOuts
from gpumarket.hub.database import Unavailable
from gpumarket.hub.holds import Holds
from gpumarket.hub.passes import Passes
from gpumarket.hub.payees import Payees
from gpumarket.hub.redemption import Redemption
from gpumarket.hub.treasury import Treasury
from gpumarket.ports.chain import Chain
from gpumarket.ports.hub import MAX_BATCH, Call
from gpumarket.records.fields import Fields
from gpumarket.records.keys import typed_key
from gpumarket.records.record import read_id
from gpumarket.store.database import StoreError
from gpumarket.store.delivery import Outbox

log = logging.getLogger(__name__)

_LAPSE_EVERY_MS = 5000


class Hub:
    def __init__(self, books: Books, chain: Chain | None = None) -> None:
        self.books = books
        self.record = books.terms.signed(books.identity, books.clock.now_ms())
        self.passes = Passes(books)
        self.holds = Holds(books)
        self.cash_outs = CashOuts(books)
        self.payees = Payees(books, self.cash_outs)
        self.treasury = Treasury(books, self.passes, chain) if chain else None
        self._redemption = Redemption(books, self.holds)

    def answer(self, call: Call, argument: object) -> object:
        """What it returns has been committed."""
        try:
            return self._answer(call, argument)
        except Unavailable:
            self.holds.reprieve()
            raise
        except StoreError as error:
            log.warning("a caller is told to try later: %s", error)
            self.holds.reprieve()
            raise StoreError("the hub cannot write to its disk. Nothing was changed.") from None

    async def run(self) -> None:
        """The work that no request asks for. Of the processes on one database, one does it at a time."""
        books = self.books
        self.holds.reprieve()
        books.outbox = Outbox(books.sql, books.clock, HOOK, books.hook) if books.hook else None
        try:
            async with trio.open_nursery() as nursery:
                for part in (books.outbox, self.treasury):
                    if part:
                        nursery.start_soon(books.sql.run, part.run)
                await self._keep_lapsing()
        finally:
            books.outbox = None

    async def _keep_lapsing(self) -> None:
        while True:
            await self.books.clock.sleep(_LAPSE_EVERY_MS)
            try:
                self.holds.lapse(_LAPSE_EVERY_MS)
                self.holds.forget_old_ends()
            except StoreError as error:
                log.warning("holds cannot lapse for now: %s", error)
                self.holds.reprieve()

    def _answer(self, call: Call, argument: object) -> object:
        match call:
            case Call.RECORD:
                return self.record.to_json()
            case Call.HOLD:
                return self.holds.open(argument).to_json()
            case Call.REDEEM:
                return self._redemption.redeem(argument)
            case Call.PASS:
                return self.passes.show(read_id(str(argument)))
            case Call.REGISTER:
                return self.payees.register(argument)
            case Call.ACCOUNT:
                return self.payees.account(typed_key(str(argument)))
            case Call.EARNINGS:
                return self._redemption.earnings(argument)
            case Call.WITHDRAW | Call.RECALL:
                withdrawal = self.payees.withdraw(argument, is_earlier=call is Call.RECALL)
                if self.treasury:
                    self.treasury.notice()
                return withdrawal
            case Call.PAYER:
                return standing.of_payer(self.books.sql, typed_key(str(argument)))
            case Call.SUMMARIES:
                keys = Fields(argument).texts("keys", MAX_BATCH)
                return {key: self.books.summary(typed_key(key)).to_json() for key in keys}
            case Call.STANDINGS:
                keys, is_signed = Fields(argument).texts("keys", MAX_BATCH), Fields(argument).flag("signed")
                return {key: self._standing(typed_key(key), is_signed) for key in keys}

    def _standing(self, seller: str, is_signed: bool) -> dict[str, object]:
        signed = {"statement": standing.statement(self.books, seller)} if is_signed else {}
        return {**standing.of_payee(self.books.sql, seller), **signed}
