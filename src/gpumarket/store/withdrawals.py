"""The withdrawals that this node has signed. They are kept for a hub that loses its own."""

from gpumarket.records.record import Record
from gpumarket.store.database import Sql


class WithdrawalRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def save(self, hub: str, nonce: str, record: Record) -> None:
        statement = "INSERT OR REPLACE INTO withdrawals (hub, nonce, record) VALUES (?, ?, ?)"
        self._sql.write(statement, [hub, nonce, record.to_text()])

    def has(self, hub: str, nonce: str) -> bool:
        return bool(self._sql.rows("SELECT 1 FROM withdrawals WHERE hub = ? AND nonce = ?", [hub, nonce]))

    def delete(self, hub: str, nonce: str) -> None:
        self._sql.write("DELETE FROM withdrawals WHERE hub = ? AND nonce = ?", [hub, nonce])

    def newest(self, hub: str, most: int) -> dict[str, str]:
        """Their records, by nonce."""
        statement = "SELECT nonce, record FROM withdrawals WHERE hub = ? ORDER BY number DESC LIMIT ?"
        return self._sql.pairs(statement, [hub, most])
