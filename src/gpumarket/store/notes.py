"""Single values that a node keeps across restarts, such as whether it is paused."""

import json
from typing import Any

from gpumarket.store.database import Sql


class NoteRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def get(self, name: str) -> Any:
        rows = self._sql.rows("SELECT json FROM notes WHERE name = ?", [name])
        return json.loads(rows[0][0]) if rows else None

    def put(self, name: str, value: object) -> None:
        """In a transaction of its own."""
        with self._sql.atomic():
            self._sql.write("INSERT OR REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value)])
