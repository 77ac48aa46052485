"""A USDC hub's dealings with its chain: deposits, payouts, and checking that the two sets of books agree.

Each transfer is committed as an intent before it is sent, and is booked only once the chain shows it. Since an
authorization works at most once, a crash at any point is mended by looking and sending again.
Any process takes a deposit, and only the one that leads books and sends.
"""

import hashlib
import logging

import trio

from gpumarket.hub.books import OUTSIDE, UNCHECKED, Account, Books, Pocket
from gpumarket.hub.database import HUB
from gpumarket.hub.passes import Passes
from gpumarket.ports.chain import Block, Chain, Proof, Transfer, Undecided
from gpumarket.ports.clock import Alarm
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.fields import MAX_INTEGER
from gpumarket.records.money import short_usd
from gpumarket.records.record import Record
from gpumarket.store.database import Row, first

log = logging.getLogger(__name__)

SENT = "com.logicsrc.openswarm.ippay.payout.sent.v1"
VALID_FOR_S = 3600  # The longest that an authorization may stay open, and so that an intent can be in doubt.
DEPOSIT_WAIT_MS = 20_000
MAX_PENDING = 256

_LOOK_EVERY_MS = 2000
_RESEND_AFTER_MS = 30_000
_BOOKED_ELSEWHERE_MS = 500  # How often a deposit looks whether another process has booked it.


class Treasury:
    def __init__(self, books: Books, passes: Passes, chain: Chain) -> None:
        self._books = books
        self._passes = passes
        self.chain = chain
        books.frozen = UNCHECKED
        self.last_error: str | None = None
        self.looked = trio.Event()  # It has tried once to compare the books with the chain.
        self._alarm = Alarm(books.clock)
        self._turn = trio.Lock()
        self._booked = trio.Event()
        self._doubt: CannotDo | None = None  # About one transfer, which holds up no other.
        self._sent_ms: dict[int, int] = {}
        self._started_s = 0

    async def deposit(self, payer: str, amount: int, payment: str) -> Record:
        """The pass for an x402 payment. The same payment again gives the same pass."""
        books, transfer = self._books, self.chain.read(payment)
        if (transfer.target, transfer.amount) != (self.chain.vault.address, amount):
            raise BadInput("the payment is not of this amount to this hub.", "bad_payment")
        if self._intent(transfer) is None:
            await self._accept(payer, transfer)
        until_ms = books.clock.steady_ms() + DEPOSIT_WAIT_MS
        while (intent := self._intent(transfer)) is not None:
            if (intent["payer"], intent["amount"]) != (payer, amount):
                raise CannotDo("replayed", "this payment was made for another pass.")
            if record := self._passes.issued_for(self._payment(intent)):
                return record
            if intent["state"] == "void":
                break
            if books.clock.steady_ms() >= until_ms:
                raise CannotDo(
                    "pending", "the chain has not confirmed the payment yet. Send it again to keep waiting."
                )
            wait_ms = _BOOKED_ELSEWHERE_MS if books.sql.is_shared else until_ms - books.clock.steady_ms()
            await books.clock.sleep(wait_ms, self._booked)
        raise CannotDo("payment_failed", "the payment expired or was cancelled, and nothing was taken.")

    def notice(self) -> None:
        self._alarm.ring()

    async def run(self) -> None:
        """Another process may have led until now, so nothing is believed from before."""
        self._books.frozen, self._started_s = UNCHECKED, self._books.clock.now_ms() // 1000
        self._sent_ms.clear()
        while True:
            await self._attend()
            self.looked.set()
            pending = self._books.frozen is UNCHECKED or self.last_error or self._sent_ms
            await self._alarm.sleep(_LOOK_EVERY_MS if pending else 60_000)

    async def _attend(self) -> None:
        """Book what the chain has decided, and send what it has not seen."""
        try:
            async with self._turn:
                block = await self._book_outcomes()
                await self._book_recalled(block)
                if self._books.frozen or await self._is_short(block):
                    await self._reconcile(block, accept_surplus=self._books.fact("surplus") is None)
                if not self._books.frozen:
                    self._authorise_payouts(block)
                await self._send()
            if self._doubt:
                raise self._doubt
            self.last_error = None
        except CannotDo as error:
            if str(error) != self.last_error:
                log.warning("the treasury will try again: %s", error)
            self.last_error = str(error)

    async def unfreeze(self) -> None:
        """The operator's word that whatever the vault has too much is nobody's deposit."""
        async with self._turn:
            await self._reconcile(await self._book_outcomes(), accept_surplus=True)
        if self._books.frozen:
            raise CannotDo(
                "frozen", f"{self._books.frozen}. Send the difference to {self.chain.vault.address} first."
            )
        self.notice()

    async def _accept(self, payer: str, transfer: Transfer) -> None:
        if transfer.source == self.chain.vault.address:
            raise BadInput("the hub's own address cannot fund a key.", "bad_payment")
        if transfer.valid_before_s > self._books.clock.now_ms() // 1000 + VALID_FOR_S:
            raise BadInput("the payment must expire within an hour.", "bad_payment")
        if self._books.fact("surplus") is None:
            raise CannotDo("chain_unreachable", f"{UNCHECKED}. Try again in a moment.")
        block = await self.chain.confirmed()  # First, so that no use of it can fall before this block unseen.
        await self.chain.verify(transfer)
        with self._books.sql.locking(HUB):
            if self._intent(transfer) is None:
                sources = [row["source"] for row in self._pending()]
                if len(sources) >= MAX_PENDING or sources.count(transfer.source) >= 4:
                    raise CannotDo("busy", "too many payments are waiting for the chain. Try again later.")
                self._intend(transfer, block.number, payer=payer)
        self.notice()

    def _authorise_payouts(self, block: Block) -> None:
        room = MAX_PENDING - sum(bool(row["withdrawal"]) for row in self._pending())
        for row in self._waiting(self._books.clock.now_ms())[: max(0, room)]:
            with self._books.sql.atomic():
                self._intend_payout(row, self._payout(row, block))

    async def _find_forgotten_payouts(self, block: Block) -> None:
        """A withdrawal that was waiting when a backup was made may have been sent since."""
        for row in self._waiting():
            transfer = self._payout(row, block)
            if isinstance(proof := await self.chain.outcome(transfer, row["since"], block), Proof):
                self._book_past_payout(row, transfer, proof)

    async def _book_recalled(self, block: Block) -> None:
        """Those asked for after the backup, which their payees have shown again. Where they went is not known."""
        recalled = "SELECT *, ? AS address FROM withdrawals WHERE state = 'recalled' ORDER BY number"
        for row in self._books.sql.rows(recalled, [self.chain.vault.address]):
            transfer = self._payout(row, block)
            # What the hub signed before this start may still be on its way.
            transfer = transfer._replace(valid_before_s=self._started_s + VALID_FOR_S, target="", payment="")
            if (outcome := await self.chain.outcome(transfer, row["since"], block)) is not True:
                self._book_past_payout(row, transfer, outcome or None)

    def _book_past_payout(self, row: Row, transfer: Transfer, proof: Proof | None) -> None:
        """In one commit, so that it is never pending, and so never sent."""
        with self._books.sql.locking(HUB, row["payee"]):
            self._intend_payout(row, transfer)
            statement = "SELECT * FROM intents WHERE withdrawal = ?"
            self._book(self._books.sql.row(statement, [row["number"]]), proof)

    async def _is_short(self, block: Block) -> bool:
        """As when a payout that a restored hub has forgotten is confirmed after its start."""
        return await self.chain.balance(block) < self._expected() and not self._is_behind(block)

    def _is_behind(self, block: Block) -> bool:
        return block.number < (self._books.sql.value("SELECT max(block) FROM intents") or 0)

    def _expected(self) -> int:
        return int(self._books.fact("surplus") or 0) - self._books.balance(OUTSIDE)

    def _payout(self, row: Row, block: Block) -> Transfer:
        # From the withdrawal alone, so that the token refuses to pay it twice whatever the hub has forgotten.
        nonce = "0x" + hashlib.sha256(f"{self._books.key} {row['payee']} {row['nonce']}".encode()).hexdigest()
        valid_before_s = max(block.at_s, self._books.clock.now_ms() // 1000) + VALID_FOR_S
        return self.chain.authorise(row["address"], row["amount"], nonce, valid_before_s)

    def _intend_payout(self, row: Row, transfer: Transfer) -> None:
        self._intend(transfer, row["since"], withdrawal=row["number"])
        self._books.sql.write("UPDATE withdrawals SET state = 'sending' WHERE number = ?", [row["number"]])

    def _waiting(self, usable_by_ms: int = MAX_INTEGER) -> list[Row]:
        return self._books.sql.rows(
            "SELECT withdrawals.*, address FROM withdrawals JOIN payees ON key = payee "
            "WHERE state = 'waiting' AND usable_ms <= ? ORDER BY number",
            [usable_by_ms],
        )

    async def _send(self) -> None:
        clock, failure = self._books.clock, None
        for row in self._pending():
            rested = (
                clock.steady_ms() - self._sent_ms.get(row["number"], -_RESEND_AFTER_MS) >= _RESEND_AFTER_MS
            )
            if rested and not (self._books.frozen and row["withdrawal"]):
                self._sent_ms[row["number"]] = clock.steady_ms()
                try:
                    if sent := await self.chain.send(_transfer(row)):
                        with self._books.sql.atomic():
                            statement = 'UPDATE intents SET "transaction" = ? WHERE number = ?'
                            self._books.sql.write(statement, [sent, row["number"]])
                    self.notice()
                except CannotDo as error:  # One that the token refuses must not hold up the others.
                    failure = error
        if failure:
            raise failure

    async def _book_outcomes(self) -> Block:
        block = await self.chain.confirmed()
        self._books.block = block.number
        self._doubt = None
        pending = self._pending()
        # One whose booking was committed, but not answered, is pending no more.
        self._sent_ms = {
            row["number"]: self._sent_ms[row["number"]] for row in pending if row["number"] in self._sent_ms
        }
        for row in pending:
            try:
                outcome = await self.chain.outcome(_transfer(row), row["since"], block, row["transaction"])
            except Undecided as doubt:
                self._doubt, outcome = doubt, True
            if outcome is not True:
                with self._books.sql.locking(HUB, row["payer"] or row["payee"]):
                    self._book(row, outcome or None)
                self._sent_ms.pop(row["number"], None)
                booked, self._booked = self._booked, trio.Event()
                booked.set()
        return block

    def _book(self, row: Row, proof: Proof | None) -> None:
        books, number = self._books, row["withdrawal"]
        books.sql.write(
            'UPDATE intents SET state = ?, block = ?, "transaction" = ? WHERE number = ?',
            ["done" if proof else "void", *(proof or (None, None)), row["number"]],
        )
        if number is None:
            if proof:
                self._passes.issue(
                    row["payer"], row["amount"], self._payment(row) | {"tx": proof.transaction}
                )
            return
        ((payee, text),) = books.sql.rows("SELECT payee, record FROM withdrawals WHERE number = ?", [number])
        state, target = ("sent", OUTSIDE) if proof else ("returned", Account(payee, Pocket.FREE))
        books.sql.write("UPDATE withdrawals SET state = ? WHERE number = ?", [state, number])
        books.move(state, number, Account(payee, Pocket.LEAVING), target, row["amount"])
        if proof:
            record = Record.from_text(text).to_json()
            where = {"payTo": row["target"] or None, "tx": proof.transaction or None}
            books.tell(SENT, payee, row["nonce"], record=record, **where)

    async def _reconcile(self, block: Block, *, accept_surplus: bool) -> None:
        """Every intent has been booked as of this block, so the two must agree to the micro-dollar."""
        books = self._books
        if self._is_behind(block):
            raise CannotDo("chain_unreachable", "the chain's node is behind what this hub has seen.")
        await self._find_forgotten_payouts(block)
        held, owed = await self.chain.balance(block), -books.balance(OUTSIDE)
        if accept_surplus and held >= owed:
            with books.sql.atomic():
                books.set_fact("surplus", held - owed)
        expected = self._expected()
        why = f"the vault holds {short_usd(held)}, but the books say {short_usd(expected)}"
        if held != expected and why != books.frozen:
            log.error("payouts are frozen: %s", why)
        books.frozen = None if held == expected else why

    def _intend(self, transfer: Transfer, since: int, **purpose: object) -> None:
        self._books.sql.insert(
            "intents", {**purpose, **transfer._asdict(), "since": since, "state": "pending"}
        )

    def _intent(self, transfer: Transfer) -> Row | None:
        statement = "SELECT * FROM intents WHERE source = ? AND nonce = ?"
        return first(self._books.sql.rows(statement, [transfer.source, transfer.nonce]))

    def _pending(self) -> list[Row]:
        return self._books.sql.rows(
            "SELECT intents.*, payee FROM intents LEFT JOIN withdrawals ON withdrawal = withdrawals.number "
            "WHERE intents.state = 'pending' ORDER BY intents.number"
        )

    def _payment(self, row: Row) -> dict[str, str]:
        return {
            "source": "x402",
            "network": self.chain.vault.network,
            "from": row["source"],
            "nonce": row["nonce"],
        }


def _transfer(row: Row) -> Transfer:
    return Transfer(*(row[name] for name in Transfer._fields))
