"""Single values that a node keeps across restarts, such as whether it is paused."""

import json
from typing import Any

from gpumarket.store.database import Sql


class NoteRows:
    def __init__(self, sql: Sql) -> None:
        self._sql = sql

    def get(self, name: str) -> Any:
        text = self._sql.value("SELECT json FROM notes WHERE name = ?", [name])
        return json.loads(text) if text else None

    def put(self, name: str, value: object) -> None:
        """In a transaction of its own."""
        with self._sql.atomic():
            self._sql.write("INSERT OR REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value)])
