"""Standing: counts of what the hub has seen of a key. They are advice, and docs/reliability.md says how far they go."""

from gpumarket.hub.books import Books
from gpumarket.hub.hold_rows import HoldRow
from gpumarket.lease.hub.receipt import fee_on
from gpumarket.lease.hub.seller_statement import STATEMENT_TYPE, SellerStatement
from gpumarket.lease.reliability import Tally, blame_for
from gpumarket.store.database import Statements

# The interruption of a shorter lease counts in proportion, so a rival must pay this much rent for each one.
WHOLE_LEASE_MS = 600_000


def add_closed(books: Books, row: HoldRow) -> None:
    """In the caller's transaction."""
    seller, blame = row.agreement.seller, blame_for(row.sellers_end)
    sums = {"served_ms": row.paid_ms, "rent": row.paid, "fees": fee_on(row.paid, row.fee_bps)}
    interruption = {blame.value: min(1, row.paid_ms / WHOLE_LEASE_MS)} if blame else {}
    tally = (_tally(books.sql, seller) or Tally()).plus(books.clock.now_ms(), **sums, **interruption)
    books.sql.write("DELETE FROM tallies WHERE seller = ?", [seller])
    books.sql.write("INSERT INTO tallies VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [seller, *tally])


def statement(books: Books, seller: str) -> object:
    if (tally := _tally(books.sql, seller)) is None:
        return None
    return books.sign(
        STATEMENT_TYPE, SellerStatement.fields_of(seller, tally.at(books.clock.now_ms()))
    ).to_json()


def of_payee(sql: Statements, key: str) -> dict[str, int]:
    (row,) = sql.rows(
        """SELECT count(*) FILTER (WHERE outcome = 'finished') AS finished,
            count(*) FILTER (WHERE outcome = 'dropped') AS dropped,
            count(DISTINCT payer) FILTER (WHERE outcome = 'finished') AS buyers
        FROM holds WHERE payee = ? AND outcome IS NOT NULL""",
        [key],
    )
    return dict(row)


def of_payer(sql: Statements, key: str) -> dict[str, int]:
    (row,) = sql.rows(
        """SELECT count(*) FILTER (WHERE outcome != 'unpaid') AS paid,
            count(*) FILTER (WHERE outcome = 'unpaid') AS unpaid,
            (SELECT count(*) FROM passes WHERE payer = :key) AS passes
        FROM holds WHERE payer = :key""",
        {"key": key},
    )
    return dict(row)


def _tally(sql: Statements, seller: str) -> Tally | None:
    row = sql.row("SELECT * FROM tallies WHERE seller = ?", [seller])
    return Tally(*row[1:]) if row else None
