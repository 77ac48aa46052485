"""Standing: counts of what the hub has seen of a key. They are advice, and docs/money.md says how far they go."""

from gpumarket.store.database import Sql


def of_payee(sql: Sql, key: str) -> dict[str, int]:
    (row,) = sql.rows(
        """SELECT count(*) FILTER (WHERE outcome = 'finished') AS finished,
            count(*) FILTER (WHERE outcome = 'dropped') AS dropped,
            count(DISTINCT payer) FILTER (WHERE outcome = 'finished') AS buyers
        FROM holds WHERE payee = ? AND outcome IS NOT NULL""",
        [key],
    )
    return dict(row)


def of_payer(sql: Sql, key: str) -> dict[str, int]:
    (row,) = sql.rows(
        """SELECT count(*) FILTER (WHERE outcome != 'unpaid') AS paid,
            count(*) FILTER (WHERE outcome = 'unpaid') AS unpaid,
            (SELECT count(*) FROM passes WHERE payer = :key) AS passes
        FROM holds WHERE payer = :key""",
        {"key": key},
    )
    return dict(row)
