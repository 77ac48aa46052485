"""A simulated computer with the real hub, its operator's controls, and the line that nodes have to it."""

import json
import sqlite3
from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import NamedTuple

import trio

from gpumarket.hub.audit import audit
from gpumarket.hub.books import Books
from gpumarket.hub.hub import Hub
from gpumarket.hub.passes import Passes
from gpumarket.lease.hub.hub_record import HubTerms
from gpumarket.ports.chain import Transfer
from gpumarket.ports.hub import UNREACHABLE, Call
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.money import read_usd, typed_usd
from gpumarket.store.database import first
from sim.evidence import Evidence
from sim.fakes.chain import VAULT, SimChain, address_of, write_transfer
from sim.fakes.clock import EPOCH_MS, true_ms
from sim.fakes.disk import HubDisk
from sim.fakes.fabric import Fabric
from sim.hosts.host import Host
from sim.hub_evidence import HubEvidence

_Answer = str | CannotDo


class Backup(NamedTuple):
    books: sqlite3.Connection
    changes: int  # How many the observer had seen,
    grants: int  # and how many the operator had made.


class HubHost(Host):
    store: HubDisk

    def __init__(
        self,
        fabric: Fabric,
        evidence: Evidence,
        nursery: trio.Nursery,
        seed: int,
        terms: HubTerms,
        usdc: bool,
    ) -> None:
        super().__init__("hub", fabric, evidence, nursery, seed)
        self.url = "sim://hub"
        self.terms = replace(terms, vault=VAULT if usdc else None)
        self.seen = evidence.hub = HubEvidence(
            self.key, terms.fee_bps, evidence.now_ms, terms.redeem_every_ms
        )
        self.store = HubDisk(self.seen)
        self.chain = SimChain(fabric, self.clock, Random(f"{seed} chain"))
        self.chain.on_send, self.chain.on_mined = self._check_intent, self._note_transfer
        self._granted: dict[str, tuple[str, int]] = {}

    @property
    def hub(self) -> Hub:
        self._alive()
        return self._hub

    @property
    def is_busy(self) -> bool:
        """Whether money is on its way in or out. A cash-out may wait for ever."""
        states = "SELECT state FROM intents UNION SELECT state FROM withdrawals WHERE id IS NULL"
        return any(row[0] in ("pending", "waiting") for row in self.store.peek(states))

    def line(self, caller: Host) -> "SimHubLine":
        return SimHubLine(self, caller, self._fabric)

    async def fund(self, key: str, usd: str, ref: str | None = None) -> None:
        """By a grant, or by a payment on the chain. With the same `ref` it may be repeated."""
        amount, ref = typed_usd(usd), ref or self.random.randbytes(8).hex()

        async def inside() -> None:
            if treasury := self.hub.treasury:
                # Payments that share a `ref` are the same one, so its deadline is on a fixed grid.
                deadline_s = (EPOCH_MS + true_ms()) // 1_800_000 * 1800 + 3000
                await treasury.deposit(
                    key,
                    amount,
                    write_transfer(address_of(key), VAULT.address, amount, ref, deadline_s).payment,
                )
                return
            try:
                self.hub.passes.credit(key, amount, ref)
            finally:  # Also when the hub died before it could say so.
                if ref not in self._granted and self.store.peek(
                    "SELECT 1 FROM passes WHERE record LIKE ?", [f'%"{ref}"%']
                ):
                    self._granted[ref] = key, amount
                    self.seen.flow(key, amount)

        for left in (3, 2, 1, 0):  # The chain may take a minute, and a deposit waits for 20 s.
            try:
                await self.call(inside)
                break
            except CannotDo as error:
                if error.code != "pending" or not left:
                    raise

    async def decide(self, cash_out: str, is_paid: bool) -> None:
        """A careful operator keeps its own record, and says the same again of one that a restore brought back."""
        is_paid = self.seen.decided.setdefault(cash_out, is_paid)
        statement = "SELECT payee, amount FROM withdrawals WHERE id = ? AND state = 'sent'"

        async def inside() -> None:
            was_paid = first(self.store.peek(statement, [cash_out]))
            try:
                self.hub.cash_outs.decide(cash_out, is_paid, "as you asked" if is_paid else "not now")
            finally:  # Also when the hub died before it could say so.
                if not was_paid and (paid := first(self.store.peek(statement, [cash_out]))):
                    self.seen.flow(paid["payee"], -paid["amount"])

        await self.call(inside)

    def set_database_trouble(self, *, is_away: bool = False, lost_answers: float = 0) -> None:
        """`lost_answers` is the share of commits that take effect, and that the hub takes for failed."""
        self.store.is_away = is_away
        self.store.loses_answer = lambda: bool(lost_answers) and self.random.random() < lost_answers
        text = "cannot reach its database" if is_away else "loses the answers to its commits"
        has_it = is_away or lost_answers > 0
        self._set_trouble("database", has_it, text if has_it else "has its database back")

    def back_up(self) -> Backup:
        self.store.connection.backup(copy := sqlite3.connect(":memory:"))
        return Backup(copy, len(self.seen.changes), len(self._granted))

    async def restore(self, backup: Backup, *, grants_again: bool = True) -> None:
        """A careful operator repeats the grants that it has made since, before anyone can call."""
        self.crash("is restored from a backup")
        await self._running.acquire()
        self._running.release()
        backup.books.backup(self.store.connection)
        self.seen.forget_after(backup.changes)
        lost = [*self._granted.items()][backup.grants :]
        self.store.dead = False
        with self.store.in_reach():
            passes = Passes(Books(self.store, self.identity, self.clock, self.terms))
            for ref, (key, amount) in lost:
                if grants_again:
                    passes.credit(key, amount, ref)
                    self.seen.flow(key, amount)
                else:
                    del self._granted[ref]
        await self.start()

    def balance(self, key: str) -> tuple[int, int]:
        """What is free, and what is held."""
        with self.store.in_reach():
            account = self.hub.payees.account(key)
        return read_usd(str(account["balanceUsd"])), read_usd(str(account["heldUsd"]))

    def close_the_books(self) -> None:
        seen = self.seen
        seen.complaints += [(true_ms(), problem) for problem in audit(self.store.connection).problems]
        rows = self.store.peek(
            "SELECT owner, sum(balance) FROM accounts WHERE pocket != 'outside' GROUP BY owner"
        )
        seen.balances = None if self.is_busy else {row[0]: row[1] for row in rows}
        seen.free = self.store.pairs("SELECT owner, balance FROM accounts WHERE pocket = 'free'")
        seen.cash_outs = self.store.pairs("SELECT id, state FROM withdrawals WHERE id IS NOT NULL")
        if self.is_up and self.hub.treasury and (self.hub.books.frozen or self.is_busy):
            seen.complaints.append((true_ms(), f"transfers are stuck: {self.hub.books.frozen}"))

    def receive(self, life: int, call: Call, text: str, reply: Callable[[_Answer], None]) -> None:
        """A request is for one process, as its connection is."""
        if self._life is None or life != self.lives:
            reply(CannotDo(UNREACHABLE, "the hub did not answer: the connection was refused."))
        else:
            self._life.nursery.start_soon(self._answer, call, text, reply)

    async def _answer(self, call: Call, text: str, reply: Callable[[_Answer], None]) -> None:
        await self.clock.awake()
        answer: _Answer
        try:
            found = self._hub.answer(call, json.loads(text))
            answer = json.dumps(found)
        except (BadInput, CannotDo) as error:
            found, answer = None, CannotDo(UNREACHABLE if error.code == "storage" else error.code, str(error))
        if not self.is_dead:
            self.seen.hear(found)
            self.evidence.absorb(self.key, str(answer).encode())
            reply(answer)

    async def _run(self, nursery: trio.Nursery, on_ready: Callable[[], None]) -> None:
        with self.store.in_reach():  # A real one is started again until its database answers.
            books = Books(self.store, self.identity, self.clock, self.terms)
        self._hub = Hub(books, self.chain if self.terms.vault else None)
        on_ready()
        await self._hub.run()

    def _unplug(self) -> None:
        """Its answers and its transactions each check that it lives."""

    def _check_intent(self, transfer: Transfer) -> bool:
        if not self.store.peek("SELECT 1 FROM intents WHERE nonce = ?", [transfer.nonce]):
            self.seen.complaints.append((true_ms(), "it sent a transfer that it had not committed"))
        return not self.is_dead

    def _note_transfer(self, transfer: Transfer) -> None:
        for key in self.evidence.names:
            if address_of(key) in (transfer.source, transfer.target):
                self.seen.flow(key, transfer.amount if transfer.target == VAULT.address else -transfer.amount)


class SimHubLine:
    ca_file: str | None = None

    def __init__(self, host: HubHost, caller: Host, fabric: Fabric) -> None:
        self.url = host.url
        self.key = host.key
        self.kind = host.terms.kind
        self._host = host
        self._caller = caller
        self._fabric = fabric

    async def answers_at(self, url: str) -> bool:
        return url == self._host.url and self._host.is_up

    def move_to(self, url: str) -> None:
        self.url = url

    async def call(self, call: Call, argument: object, timeout_ms: int) -> object:
        host, caller, send = self._host, self._caller, self._fabric.send
        answers: list[_Answer] = []
        arrived = trio.Event()

        def on_answer(answer: _Answer) -> None:
            answers.append(answer)
            arrived.set()

        def reply(answer: _Answer) -> None:
            send(host.key, caller.key, timeout_ms, on_answer, answer)

        if not caller.is_dead and self.url == host.url:
            if call is Call.WITHDRAW and isinstance(argument, dict):
                host.seen.withdrawn[caller.key, argument["nonce"]] = read_usd(argument["usd"])
            send(
                caller.key, host.key, timeout_ms, host.receive, host.lives, call, json.dumps(argument), reply
            )
        await caller.clock.sleep(timeout_ms, arrived)
        answer = answers[0] if answers else CannotDo(UNREACHABLE, "the hub did not answer in time.")
        if isinstance(answer, CannotDo):
            raise answer
        return json.loads(answer)
