"""The offers that this node sells, with what it last announced of each."""

from typing import NamedTuple

from gpumarket.store.database import Sql


class OfferRow(NamedTuple):
    id: str
    text: str
    listed: bool  # False from `unsell` until every book has forgotten it.
    seq: int = 0
    expires_ms: int = 0
    # These stay on this machine. Each is words with spaces between.
    devices: str = ""
    registries: str = ""
    rules: str = "{}"  # The owner's, as JSON.


class OfferRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def all(self) -> list[OfferRow]:
        return [OfferRow(*row) for row in self._sql.rows("SELECT * FROM offers ORDER BY id")]

    def save(self, row: OfferRow) -> None:
        self._sql.write("INSERT OR REPLACE INTO offers VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)

    def delete(self, offer_id: str) -> None:
        self._sql.write("DELETE FROM offers WHERE id = ?", [offer_id])
