"""What a seller keeps of its buyers' files between jobs. Each buyer has a cache of its own, and all share one bound.

A cache is a store of trees, and the folders that its last jobs left, from which the next are made in place.
"""

import json
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import trio

from gpumarket.jobs.folder import disk_use
from gpumarket.jobs.trees.objects import Damaged
from gpumarket.jobs.trees.packs import RESERVE_BYTES
from gpumarket.jobs.trees.store import Pin, TreeStore
from gpumarket.ports.machine import CacheUse
from gpumarket.records.errors import CannotDo
from gpumarket.records.units import DAY_MS

KEEP_MS = 7 * DAY_MS
OF_A_JOB, KEPT = "job/", "kept/"  # How pins' names begin.


class _Left(NamedTuple):
    """A folder that a job left."""

    at_ms: int
    size: int
    sealed_ns: int
    place: Path


class BuyerCaches:
    """Keeps all caches within one size. What a job's pin names is never dropped."""

    def __init__(self, root: Path, jobs: Path, limit: int) -> None:
        self._root = root
        self._jobs = jobs  # It has a folder for each job whose pins must stay.
        self._limit = limit
        self._stores: dict[Path, TreeStore] = {}
        self._users: Counter[Path] = Counter()
        self._turn = trio.Lock()

    def folder_of(self, buyer: str, job_folder: Path) -> Path:
        """With no buyer or no room, it is one that goes with the job."""
        return self._root / buyer if buyer and self._limit else job_folder / "cache"

    @contextmanager
    def using(self, cache: Path) -> Iterator[TreeStore]:
        store = self._stores.setdefault(cache, TreeStore(cache / "trees"))
        self._users[cache] += 1
        try:
            yield store
        finally:
            self._users -= Counter([cache])
            if not self._users[cache]:
                store.close()
                if cache.parent != self._root:
                    del self._stores[cache]

    async def repair(self, store: TreeStore) -> None:
        try:
            await store.scrub()
        except CannotDo:
            store.close()
            await _remove_all(store.path)

    def lend(self, cache: Path, slot: str, target: Path) -> int:
        """Moves the slot's folder there, if it has one. Returns when its last job could first write to it."""
        with suppress(OSError):
            if left := _read_left(cache / "folders" / slot):
                (left.place / "files").rename(target)
                (left.place / "about.json").unlink()
                left.place.rmdir()
                return left.sealed_ns
        return 0

    async def keep(self, cache: Path, slot: str, folder: Path, sealed_ns: int) -> None:
        size = await trio.to_thread.run_sync(disk_use, [folder], self._limit)
        async with self._turn:
            if size < self._limit:
                await _discard(place := cache / "folders" / slot)
                place.mkdir(parents=True)
                folder.rename(place / "files")
                (place / "about.json").write_text(json.dumps([now_ms(), size, sealed_ns]))

    def uses(self) -> list[CacheUse]:
        return [
            CacheUse(cache.name, self._size(cache), int(cache.stat().st_mtime * 1000))
            for cache in self._all()
        ]

    async def clear(self, buyer: str) -> None:
        """That buyer's cache, or all if it is empty. What a job still needs stays."""
        async with self._turn:
            await self._finish_deletions()
            for cache in self._all():
                if buyer in ("", cache.name):
                    await self._expire(cache, float("inf"))

    async def trim(self) -> None:
        """The largest cache gives way first, so that no buyer can crowd out a smaller one."""
        async with self._turn:
            await self._finish_deletions()
            for cache in self._all():
                await self._expire(cache, now_ms() - KEEP_MS)
            sizes = {cache: self._size(cache) for cache in self._all()}
            spent: set[Path] = set()
            while sizes.keys() - spent and (excess := self._excess(sum(sizes.values()))) > 0:
                cache = max(sizes.keys() - spent, key=sizes.__getitem__)
                if not await self._shrink(cache, excess):
                    spent.add(cache)
                sizes[cache] = self._size(cache)

    async def _finish_deletions(self) -> None:
        """Those that a crash has cut short."""
        for path in self._root.glob(".*"):
            await _remove_all(path)

    def _excess(self, used: int) -> int:
        return max(used - self._limit, 2 * RESERVE_BYTES - shutil.disk_usage(self._root).free)

    async def _shrink(self, cache: Path, excess: int) -> bool:
        """Folders go first, since they can be made again with no transfer. False if nothing more can go."""
        if folders := _all_left(cache):
            await _discard(folders[0].place)
            return not folders[0].place.exists()
        with self.using(cache) as store, suppress(CannotDo):
            dropped: list[Pin] = []
            for pin in sorted(store.pins(KEPT), key=lambda pin: pin.at_ms):
                if excess > 0:
                    dropped.append(pin)
                    excess -= pin.root.size
            await store.pin(dropping=[pin.name for pin in dropped])
            return await store.sweep() and bool(dropped)
        return False

    async def _expire(self, cache: Path, before_ms: float) -> None:
        for place in cache.glob("folders/*"):
            if not (left := _read_left(place)) or left.at_ms < before_ms:
                await _discard(place)
        with self.using(cache) as store:
            try:
                old = [pin.name for pin in store.pins() if self._is_old(pin, before_ms)]
                await store.pin(dropping=old)
                is_empty = not store.pins()
                await (store.sweep() if old else store.tidy())
            except CannotDo as error:
                is_empty = isinstance(error, Damaged)
        if is_empty and not self._users[cache]:
            self._stores.pop(cache, None)
            cache.rename(gone := self._root / f".{cache.name}")  # At once, since a job may come meanwhile.
            await _remove_all(gone)

    def _is_old(self, pin: Pin, before_ms: float) -> bool:
        if pin.name.startswith(OF_A_JOB):
            return not (self._jobs / pin.name.split("/")[1]).exists()
        return pin.at_ms < before_ms

    def _size(self, cache: Path) -> int:
        return TreeStore(cache / "trees").size() + sum(left.size for left in _all_left(cache))

    def _all(self) -> list[Path]:
        return sorted(self._root.glob("[0-9a-f]*"))


def now_ms() -> int:
    return time.time_ns() // 10**6


async def _remove_all(path: Path) -> None:
    """A job may have nested folders deeper than Python's rmtree can go."""
    if path.exists():
        with trio.CancelScope(shield=True):
            await trio.run_process(["rm", "-rf", "--", path], check=False)


async def _discard(place: Path) -> None:
    """Its note goes first, so that `lend` cannot move the folder into a job while it is being deleted."""
    with suppress(OSError):
        (place / "about.json").unlink()
    await _remove_all(place)


def _read_left(place: Path) -> _Left | None:
    with suppress(OSError, ValueError, TypeError):
        at_ms, size, sealed_ns = map(int, json.loads((place / "about.json").read_bytes()))
        return _Left(at_ms, size, sealed_ns, place)
    return None


def _all_left(cache: Path) -> list[_Left]:
    """The oldest first."""
    return sorted(filter(None, map(_read_left, cache.glob("folders/*"))))
