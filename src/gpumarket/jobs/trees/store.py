"""A store of trees. A tree stays for as long as a pin names it, and a sweep deletes all the rest."""

import sqlite3
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import trio

from gpumarket.jobs.transfer import naming_the_file
from gpumarket.jobs.trees.nodes import Item, read_root
from gpumarket.jobs.trees.objects import INDEX, Damaged, Objects
from gpumarket.jobs.trees.packs import Packs
from gpumarket.jobs.trees.sweeping import scrub, sweep
from gpumarket.records.errors import CannotDo
from gpumarket.records.packing import unpack

T = TypeVar("T")
Offload = Callable[[Callable[[], Any]], Awaitable[Any]]  # Runs a call that blocks.

_LEAST_GARBAGE_BYTES = 64 * 2**20


class Pin(NamedTuple):
    name: str
    root: Item
    at_ms: int
    note: str = ""


class TreeStore:
    """Its folder is made when the first tree is. Each task has a connection of its own."""

    def __init__(self, path: Path, offload: Offload = trio.to_thread.run_sync) -> None:
        self.path = path
        self._offload = offload
        self._held: Counter[Item] = Counter()
        self._builders = 0
        self._sweeping = trio.Lock()
        self._sweeps = 0
        self._garbage_bytes = 0  # At most, since the last sweep.
        # Kept open, since SQLite checkpoints and deletes its log whenever the last connection closes.
        self._reader: Objects | None = None

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Objects]:
        objects = await self.call(partial(Objects, self.path))
        try:
            self._read()
            yield objects
        finally:
            objects.close()

    async def call(self, act: Callable[[], T]) -> T:
        with self._naming_the_fault():
            found: T = await self._offload(act)
            return found

    async def run(self, act: Callable[[Objects], T]) -> T:
        async with self.connect() as objects:
            return await self.call(partial(act, objects))

    @asynccontextmanager
    async def building(self) -> AsyncIterator[None]:
        """No sweep runs meanwhile, so the caller can build a tree from unpinned objects and then pin it."""
        async with self._sweeping:
            self._builders += 1
        try:
            yield
        finally:
            self._builders -= 1

    @contextmanager
    def holding(self, root: Item) -> Iterator[None]:
        """Sweeps that begin meanwhile leave it alone."""
        self._held[root] += 1
        try:
            yield
        finally:
            self._held -= Counter([root])

    async def sweeps(self) -> int:
        """How many sweeps have run. It waits for one that is running."""
        async with self._sweeping:
            return self._sweeps

    def pins(self, prefix: str = "") -> list[Pin]:
        if not self.path.exists():
            return []
        with self._naming_the_fault():
            query = "SELECT * FROM pins WHERE name >= ? AND name < ? ORDER BY name"
            rows = self._read().db.execute(query, [prefix, prefix + "\x7f"]).fetchall()
        return [Pin(name, read_root(unpack(root)), *rest) for name, root, *rest in rows]

    def pin_of(self, name: str) -> Pin | None:
        return next((pin for pin in self.pins(name) if pin.name == name), None)

    async def pin(self, *pins: Pin, dropping: Collection[str] = (), durably: bool = True) -> None:
        """In one commit. A durable one also makes all earlier objects survive a power cut."""

        def change(objects: Objects) -> None:
            objects.db.execute(f"PRAGMA synchronous = {'FULL' if durably else 'NORMAL'}")
            with objects.db:
                objects.db.executemany("DELETE FROM pins WHERE name = ?", zip(dropping))
                rows = [(pin.name, pin.root.packed(), *pin[2:]) for pin in pins]
                objects.db.executemany("INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?)", rows)

        if pins or dropping:
            old = {pin.root for pin in map(self.pin_of, [*dropping, *(pin.name for pin in pins)]) if pin}
            await self.run(change)
            self.note_garbage(sum(root.size for root in old - {pin.root for pin in pins}))

    def note_garbage(self, size: int) -> None:
        self._garbage_bytes += size

    def size(self) -> int:
        """On the disk."""
        size = sum(Packs(self.path).sizes().values())
        for path in self.path.glob(f"{INDEX}*"):
            with suppress(FileNotFoundError):
                size += path.stat().st_size
        return size

    async def tidy(self) -> None:
        """Sweeps if that may free a good part of it."""
        if self._garbage_bytes > _LEAST_GARBAGE_BYTES and self._garbage_bytes > self.size() // 4:
            await self.sweep()

    async def sweep(self) -> bool:
        """Whether it ran, which it does not while a tree is being built."""
        async with self._sweeping:
            if self._builders or not self.path.exists():
                return False
            self._sweeps, self._garbage_bytes = self._sweeps + 1, 0
            await self.run(partial(sweep, [*self._held, *(pin.root for pin in self.pins())]))
        return True

    async def scrub(self) -> None:
        """Deletes what is damaged, and forgets what files held, so that they are read or fetched again."""
        await self.run(scrub)

    def _read(self) -> Objects:
        self._reader = self._reader or Objects(self.path)
        return self._reader

    @contextmanager
    def _naming_the_fault(self) -> Iterator[None]:
        try:
            with naming_the_file():
                yield
        except sqlite3.DatabaseError as error:
            told = f"{self.path.name}/{INDEX}: {error}."
            raise (
                CannotDo("file", told) if isinstance(error, sqlite3.OperationalError) else Damaged(told)
            ) from None
