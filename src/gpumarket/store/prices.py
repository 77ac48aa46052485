"""The history of prices, at three grains, each of which keeps a fixed number of periods."""

from collections.abc import Sequence

from gpumarket.market.prices import CardPrices
from gpumarket.records.units import DAY_MS, HOUR_MS
from gpumarket.store.database import Sql

SAMPLE_EVERY_MS = 300_000
MAX_CARDS = 64
PERIODS_KEPT = {SAMPLE_EVERY_MS: 288, HOUR_MS: 720, DAY_MS: 730}  # A day, a month and two years.


class PriceRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def add(self, now_ms: int, deepest_first: Sequence[CardPrices]) -> None:
        """A period is represented by its last sample."""
        for grain_ms, kept in PERIODS_KEPT.items():
            period = (grain_ms, now_ms - now_ms % grain_ms)
            self._sql.write("DELETE FROM prices WHERE grain_ms = ? AND at_ms = ?", period)
            for row in deepest_first[:MAX_CARDS]:
                self._sql.write("INSERT INTO prices VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*period, *row))
            # By count and not by age, so that a clock that was set far ahead erases nothing.
            newest_first = "SELECT at_ms FROM prices WHERE grain_ms = ? GROUP BY at_ms ORDER BY at_ms DESC"
            for (too_old_ms,) in self._sql.rows(f"{newest_first} LIMIT 1 OFFSET ?", [grain_ms, kept]):
                self._sql.write(
                    "DELETE FROM prices WHERE grain_ms = ? AND at_ms <= ?", [grain_ms, too_old_ms]
                )

    def history(self, now_ms: int, span_ms: int) -> dict[str, list[tuple[int, CardPrices]]]:
        """For each card, oldest first, at the finest grain that reaches back so far."""
        grain_ms = next(
            (grain for grain, kept in PERIODS_KEPT.items() if grain * kept >= span_ms), max(PERIODS_KEPT)
        )
        statement = "SELECT * FROM prices WHERE grain_ms = ? AND at_ms > ? AND at_ms <= ? ORDER BY at_ms"
        found: dict[str, list[tuple[int, CardPrices]]] = {}
        for _, at_ms, *values in self._sql.rows(statement, [grain_ms, now_ms - span_ms - grain_ms, now_ms]):
            found.setdefault(values[0], []).append((at_ms, CardPrices(*values)))
        return found
