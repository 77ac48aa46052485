"""A hub's books: double-entry accounts in micro-dollars, and what every part of the hub shares."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple

from gpumarket.hub.database import HUB, Database
from gpumarket.lease.agreement import small_record
from gpumarket.lease.events import write_event
from gpumarket.lease.hub.account import Summary
from gpumarket.lease.hub.hub_record import HubTerms, Vault
from gpumarket.ports.clock import Clock
from gpumarket.ports.settlement import Hook
from gpumarket.rate_limits import RateLimit, RateLimiter
from gpumarket.records.errors import BadInput, CannotDo
from gpumarket.records.keys import Identity, read_key, short_id
from gpumarket.records.record import Record
from gpumarket.records.units import DAY_MS, format_duration
from gpumarket.store.database import first
from gpumarket.store.delivery import Outbox
from gpumarket.store.outbox import OutboxRows

FRESH_WITHIN_MS = 600_000  # How far a request's date may be from the hub's clock.


class Pocket(StrEnum):
    FREE = "free"
    HELD = "held"  # For leases.
    LEAVING = "leaving"  # Withdrawn, and not yet seen on the chain or paid by the operator.
    FEES = "fees"
    OUTSIDE = "outside"  # The other side of every deposit and payout, and so the only one below zero.


class Account(NamedTuple):
    owner: str
    pocket: Pocket


OUTSIDE = Account("", Pocket.OUTSIDE)
UNCHECKED = "the books have not been compared with the chain yet"  # Why payouts are frozen at each start.
FEES = Account("", Pocket.FEES)
HOOK = "webhook"

# `add_earned` opens a seller's, and a hold came out of a buyer's.
_INTO_AN_OPEN_ACCOUNT = ("rent", "release")
_NUMBER = "(SELECT number FROM accounts WHERE owner = ? AND pocket = ?)"
# One statement, so that its sums are of one moment.
_SUMMARY = """
    SELECT (SELECT coalesce(sum(amount), 0) FROM passes WHERE payer = :key),
        coalesce(sum(earned_net), 0),
        (SELECT coalesce(sum(amount), 0) FROM withdrawals WHERE payee = :key AND state = 'sent'),
        coalesce(sum(balance) FILTER (WHERE pocket = 'leaving'), 0),
        coalesce(sum(balance) FILTER (WHERE pocket = 'held'), 0),
        coalesce(sum(balance) FILTER (WHERE pocket = 'free'), 0)
    FROM accounts WHERE owner = :key
"""


class Books:
    """A transaction locks each key whose money it reads or moves, so it sees and leaves those accounts whole."""

    def __init__(
        self,
        sql: Database,
        identity: Identity,
        clock: Clock,
        terms: HubTerms,
        hook: Hook | None = None,
        key_limit: RateLimit | None = None,
    ) -> None:
        self.sql = sql
        self.identity = identity
        self.key = identity.key
        self.clock = clock
        self.terms = terms
        self.hook = hook
        self.outbox: Outbox | None = None  # While this process delivers the events.
        self._limiter = key_limit and RateLimiter(clock, lambda _: True, key_limit, key_limit)
        self._stay_the_same_hub()
        # What the treasury last knew: a block that is no later than now, and why it pays nothing out.
        self.block: int = sql.value("SELECT max(block) FROM intents") or 0
        self.frozen: str | None = None

    def balance(self, account: Account) -> int:
        return self.sql.value("SELECT balance FROM accounts WHERE owner = ? AND pocket = ?", account) or 0

    def knows(self, key: str) -> bool:
        """Whether this key has ever had money here. Keys are free, so others get nothing stored."""
        return bool(self.sql.rows("SELECT 1 FROM accounts WHERE owner = ? LIMIT 1", [key]))

    def move(self, why: str, subject: int, source: Account, target: Account, amount: int) -> None:
        """`subject` is the number of the pass, hold or withdrawal that `why` speaks of. They have a row a day."""
        if amount:
            now_ms = self.clock.now_ms()
            if source == OUTSIDE:
                self._open(source)
            if why not in _INTO_AN_OPEN_ACCOUNT:
                self._open(target)
            self.sql.write(
                "INSERT INTO transfers (at_ms, day, why, subject, source, target, amount) "
                f"VALUES (?, ?, ?, ?, {_NUMBER}, {_NUMBER}, ?) ON CONFLICT (day, subject, why) "
                "WHERE day IS NOT NULL DO UPDATE SET amount = transfers.amount + excluded.amount",
                [now_ms, now_ms // DAY_MS, why, subject, *source, *target, amount],
            )

    def summary(self, key: str) -> Summary:
        """What was spent follows from the rest, so no lease is read."""
        granted, earned, paid_out, *has = self.sql.row(_SUMMARY, {"key": key})
        return Summary(granted, earned, granted + earned - paid_out - sum(has), paid_out, *has)

    def add_earned(self, seller: str, amount: int, fee: int) -> None:
        self.sql.write(
            "INSERT INTO accounts (owner, pocket, earned, earned_net) VALUES (?, 'free', ?, ?) "
            "ON CONFLICT (owner, pocket) DO UPDATE SET earned = accounts.earned + excluded.earned, "
            "earned_net = accounts.earned_net + excluded.earned_net",
            [seller, amount, amount - fee],
        )

    def limit(self, key: str) -> None:
        """For a request that adds a row, once its signature has shown whose it is."""
        if self._limiter:
            self._limiter.take(key, 1, "this key")

    def sign(self, kind: str, fields: Mapping[str, object]) -> Record:
        return Record.write(kind, self.clock.now_ms(), {"hub": self.key, **fields}, self.identity)

    def tell(self, kind: str, subject: str, cause: object, **data: object) -> None:
        """Write an event in the caller's transaction."""
        if self.hook:
            cause = f"{self.key} {kind} {subject} {cause}"
            event = write_event(self.key, kind, subject, cause, self.clock.now_ms(), data)
            OutboxRows(self.sql).add(HOOK, event)
            if self.outbox:
                self.outbox.notice(subject)

    def request(self, value: object, of_type: str) -> tuple[Record, str]:
        """A record that its `payee` signed for this hub, and that key."""
        record = small_record(value, of_type)
        payee = record.fields.parsed("payee", read_key)
        record.require_signers(payee)
        self.require_mine(record)
        return record, payee

    def require_mine(self, record: Record) -> None:
        if record.body.get("hub") != self.key:
            raise BadInput(f"it is not for this hub, whose key is {self.key}.", "wrong_hub")

    def require_fresh(self, record: Record) -> None:
        if (apart_ms := abs(self.clock.now_ms() - record.created_ms)) > FRESH_WITHIN_MS:
            raise CannotDo(
                "stale", f"it is dated {format_duration(apart_ms)} from the hub's time. Is a clock wrong?"
            )

    def fact(self, name: str) -> str | None:
        return first(self.sql.column("SELECT value FROM facts WHERE name = ?", [name]))

    def set_fact(self, name: str, value: object) -> None:
        statement = "INSERT INTO facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        self.sql.write(statement, [name, str(value)])

    def _open(self, account: Account) -> None:
        self.sql.write(
            f"INSERT INTO accounts (owner, pocket) SELECT ?, ? WHERE NOT EXISTS {_NUMBER} ON CONFLICT DO NOTHING",
            [*account, *account],
        )

    def _stay_the_same_hub(self) -> None:
        with self.sql.locking(HUB):
            if (key := self.fact("key")) is None:
                self.set_fact("key", key := self.key)
                self.set_fact("money", _money_of(self.terms.vault))
        if key != self.key:
            raise BadInput(
                f"this ledger belongs to the key {short_id(key)}. Restore its hub.key.", "wrong_hub"
            )
        require_same_money(self.fact("money"), self.terms.vault)


def require_same_money(kept: str | None, vault: Vault | None) -> None:
    """Credit must never turn into tokens, nor tokens into others."""
    if kept not in (None, money := _money_of(vault)):
        mend = (
            "Leave out --rpc, --token and --gas-key"
            if kept == _money_of(None)
            else "Give the --rpc, --token and --gas-key for that"
        )
        raise BadInput(
            f"this hub keeps {kept}, and cannot change to {money}. {mend}, or start another hub in another --home.",
            "wrong_kind",
        )


def _money_of(vault: Vault | None) -> str:
    return f"USDC ({vault.token} on {vault.network}, at {vault.address})" if vault else "credit"
