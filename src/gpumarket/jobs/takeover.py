"""Lets a new transfer take over from one whose stream has broken, but has not yet been seen to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import trio


class Takeover:
    """Has at most one transfer for each folder. Starting another cancels it."""

    def __init__(self) -> None:
        self._scopes: dict[Path, trio.CancelScope] = {}

    def folders(self) -> list[Path]:
        return [*self._scopes]

    @contextmanager
    def of(self, folder: Path) -> Iterator[None]:
        if earlier := self._scopes.get(folder):
            earlier.cancel()
        with trio.CancelScope() as scope:
            self._scopes[folder] = scope
            try:
                yield
            finally:
                if self._scopes.get(folder) is scope:
                    del self._scopes[folder]
