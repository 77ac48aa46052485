"""The hub's schema on SQLite. A released migration is never edited: a change is a new one below it.

Each change is also one of `postgres/schema.py`."""

from sqlite_utils import Database, Migrations

from gpumarket.store.outbox import OUTBOX_SCHEMA, STOPPED_HOOKS_SCHEMA

migrations = Migrations("gpumarket-hub")

_NEVER = "BEGIN SELECT raise(ABORT, 'the ledger is append-only'); END"


@migrations()
def m001_ledger(db: Database) -> None:
    for statement in (
        "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
        # The CHECK is what makes it impossible to spend one balance twice.
        """CREATE TABLE accounts (
            number INTEGER PRIMARY KEY, owner TEXT NOT NULL, pocket TEXT NOT NULL,
            balance INTEGER NOT NULL DEFAULT 0 CHECK (balance >= 0 OR pocket = 'outside'),
            UNIQUE (owner, pocket))""",
        """CREATE TABLE transfers (
            number INTEGER PRIMARY KEY, at_ms INTEGER NOT NULL, why TEXT NOT NULL, subject INTEGER NOT NULL,
            source INTEGER NOT NULL REFERENCES accounts, target INTEGER NOT NULL REFERENCES accounts,
            amount INTEGER NOT NULL CHECK (amount > 0))""",
        """CREATE TRIGGER transfers_post AFTER INSERT ON transfers BEGIN
            UPDATE accounts SET balance = balance - new.amount WHERE number = new.source;
            UPDATE accounts SET balance = balance + new.amount WHERE number = new.target; END""",
        f"CREATE TRIGGER transfers_never_change BEFORE UPDATE ON transfers {_NEVER}",
        f"CREATE TRIGGER transfers_never_go BEFORE DELETE ON transfers {_NEVER}",
        """CREATE TABLE passes (
            number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, cause TEXT NOT NULL UNIQUE,
            payer TEXT NOT NULL, amount INTEGER NOT NULL, record TEXT NOT NULL)""",
        "CREATE INDEX passes_payer ON passes (payer, number, amount)",
        # A lease's record is long and never changes, so it is kept apart from the row that does.
        "CREATE TABLE leases (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, record TEXT NOT NULL)",
        """CREATE TABLE holds (
            number INTEGER PRIMARY KEY REFERENCES leases, payer TEXT NOT NULL, payee TEXT NOT NULL,
            opened_ms INTEGER NOT NULL, reach_ms INTEGER NOT NULL, fee_bps INTEGER NOT NULL,
            seq INTEGER NOT NULL, covers INTEGER NOT NULL, paid_ms INTEGER NOT NULL, paid INTEGER NOT NULL,
            redeem_by_ms INTEGER NOT NULL, closed INTEGER NOT NULL, stopped INTEGER NOT NULL,
            active INTEGER NOT NULL, outcome TEXT, voucher TEXT, receipt TEXT, "end" TEXT,
            CHECK (paid <= covers))""",
        "CREATE INDEX holds_active ON holds (payer) WHERE active",
        "CREATE INDEX holds_payee ON holds (payee, outcome, payer) WHERE outcome IS NOT NULL",
        "CREATE INDEX holds_payer ON holds (payer, outcome)",
        """CREATE TABLE payees (
            key TEXT PRIMARY KEY, address TEXT NOT NULL, usable_ms INTEGER NOT NULL, record TEXT NOT NULL)""",
        """CREATE TABLE withdrawals (
            number INTEGER PRIMARY KEY, payee TEXT NOT NULL, nonce TEXT NOT NULL, amount INTEGER NOT NULL,
            since INTEGER NOT NULL, state TEXT NOT NULL, record TEXT NOT NULL, UNIQUE (payee, nonce))""",
        "CREATE INDEX withdrawals_waiting ON withdrawals (number) WHERE state = 'waiting'",
        # Each transfer on the chain, written before it is sent: a deposit for `payer`, or a withdrawal.
        """CREATE TABLE intents (
            number INTEGER PRIMARY KEY, payer TEXT, withdrawal INTEGER UNIQUE REFERENCES withdrawals,
            source TEXT NOT NULL, target TEXT NOT NULL, amount INTEGER NOT NULL, nonce TEXT NOT NULL,
            valid_before_s INTEGER NOT NULL, payment TEXT NOT NULL, since INTEGER NOT NULL,
            state TEXT NOT NULL, block INTEGER, "transaction" TEXT, UNIQUE (source, nonce))""",
        "CREATE INDEX intents_pending ON intents (number) WHERE state = 'pending'",
        *OUTBOX_SCHEMA,
    ):
        db.execute(statement)


@migrations()
def m002_daily_transfers(db: Database) -> None:
    """A transfer now adds up a day's movements of one kind for one lease. Its amount can only grow."""
    fixed = ("number", "at_ms", "why", "subject", "source", "target", "day")
    old, new = (", ".join(f"{row}.{name}" for name in fixed) for row in ("old", "new"))
    for statement in (
        "ALTER TABLE transfers ADD COLUMN day INTEGER",
        "CREATE UNIQUE INDEX transfers_daily ON transfers (day, subject, why) WHERE day IS NOT NULL",
        "DROP TRIGGER transfers_never_change",
        f"""CREATE TRIGGER transfers_only_grow BEFORE UPDATE ON transfers
            WHEN new.day IS NULL OR new.amount <= old.amount OR ({new}) IS NOT ({old}) {_NEVER}""",
        """CREATE TRIGGER transfers_post_more AFTER UPDATE ON transfers BEGIN
            UPDATE accounts SET balance = balance - (new.amount - old.amount) WHERE number = new.source;
            UPDATE accounts SET balance = balance + (new.amount - old.amount) WHERE number = new.target; END""",
    ):
        db.execute(statement)


@migrations()
def m003_earned(db: Database) -> None:
    """Each seller's rent before fees, on the row that a redemption writes in any case."""
    db.execute("ALTER TABLE accounts ADD COLUMN earned INTEGER NOT NULL DEFAULT 0")
    db.execute(
        "INSERT OR IGNORE INTO accounts (owner, pocket) SELECT payee, 'free' FROM holds WHERE paid > 0"
    )
    db.execute(
        "UPDATE accounts SET earned = paid FROM (SELECT payee, sum(paid) AS paid FROM holds GROUP BY 1) "
        "WHERE owner = payee AND pocket = 'free'"
    )
    db.execute("CREATE INDEX withdrawals_recalled ON withdrawals (number) WHERE state = 'recalled'")


@migrations()
def m004_stopped_hooks(db: Database) -> None:
    db.execute(STOPPED_HOOKS_SCHEMA)


@migrations()
def m005_cash_outs(db: Database) -> None:
    """At a credit hub a withdrawal has an id, and then the hub's signed word on what its operator decided."""
    for statement in (
        "ALTER TABLE accounts ADD COLUMN earned_net INTEGER NOT NULL DEFAULT 0",
        """UPDATE accounts SET earned_net = rent FROM (
            SELECT target, sum(amount) AS rent FROM transfers WHERE why = 'rent' GROUP BY 1) WHERE number = target""",
        *(f"ALTER TABLE withdrawals ADD COLUMN {name} TEXT" for name in ("id", "decision", "reply")),
        "CREATE UNIQUE INDEX withdrawals_id ON withdrawals (id) WHERE id IS NOT NULL",
    ):
        db.execute(statement)


@migrations()
def m006_tallies(db: Database) -> None:
    """What it states of each seller. Earlier leases count as of the seller's last one."""
    db.execute(
        """CREATE TABLE tallies (
            seller TEXT PRIMARY KEY, at_ms INTEGER NOT NULL, served_ms REAL NOT NULL, faults REAL NOT NULL,
            notices REAL NOT NULL, own_errors REAL NOT NULL, rent REAL NOT NULL, fees REAL NOT NULL) WITHOUT ROWID"""
    )
    db.execute(
        """INSERT INTO tallies
        SELECT payee, max(opened_ms + paid_ms), total(paid_ms), total(weight * (NOT told)), total(weight * told), 0,
            total(paid), total(paid * fee_bps / 10000)
        FROM (SELECT *, instr(coalesce("end", ''), '"reclaimed"') > 0 AS told,
            (outcome = 'dropped') * min(1, paid_ms / 600000.0) AS weight FROM holds)
        WHERE closed AND paid GROUP BY 1"""
    )


@migrations()
def m007_forestalled(db: Database) -> None:
    """Ends that came before their lease. The lease may reach another process than its end did."""
    db.execute(
        "CREATE TABLE forestalled (number INTEGER PRIMARY KEY, lease TEXT NOT NULL, party TEXT NOT NULL, "
        "UNIQUE (lease, party))"
    )
