"""The seller's side of a job's trees: it takes them into the job's folders, and gives back what the job has saved."""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from gpumarket.jobs.buyer_caches import KEPT, OF_A_JOB, BuyerCaches, now_ms
from gpumarket.jobs.file_service import job_user
from gpumarket.jobs.folder import SEALED, Folder
from gpumarket.jobs.takeover import Takeover
from gpumarket.jobs.transfer import Progress, naming_the_file
from gpumarket.jobs.trees.checkout import Checkout
from gpumarket.jobs.trees.fetching import fetch, offered
from gpumarket.jobs.trees.objects import Damaged
from gpumarket.jobs.trees.offering import offer
from gpumarket.jobs.trees.snapshot import Snapshot
from gpumarket.jobs.trees.store import Pin, TreeStore
from gpumarket.jobs.whole_checkpoint import frozen, wait_for_quiet
from gpumarket.jobs.wire import Wire
from gpumarket.lease.jobs.job import CHECKPOINT, IMAGE
from gpumarket.ports.machine import TreeRequest
from gpumarket.records.errors import CannotDo

_TAKEN = "taken"  # In a job's folder, it has a file for each tree that has arrived whole.


class TreeService:
    """Each of a job's trees has one transfer at a time. A new one takes over from a broken one."""

    def __init__(self, caches: BuyerCaches) -> None:
        self.caches = caches
        self._transfers = Takeover()
        self._turns: WeakValueDictionary[Path, trio.Lock] = WeakValueDictionary()

    async def serve(self, job_folder: Path, request: TreeRequest, wire: Wire) -> None:
        cache = self.caches.folder_of(request.buyer, job_folder)
        async with self._alone(job_folder / request.name):
            with naming_the_file(), self.caches.using(cache) as store:
                transfer = self._take if request.op == "take" else self._give
                try:
                    await transfer(job_folder, request, wire, store)
                    with suppress(FileNotFoundError):
                        os.utime(cache)
                except Damaged:
                    await self.caches.repair(store)
                    raise CannotDo(
                        "changed", "the seller's cache was damaged, and is filled again."
                    ) from None
                finally:
                    with trio.CancelScope(shield=True), suppress(CannotDo):
                        await store.tidy()

    async def retire(self, job_folder: Path) -> None:
        """Before a job's files are deleted, the cache takes over those that its buyer's next job may want."""
        for target in [each for each in self._transfers.folders() if each.parent == job_folder]:
            async with self._alone(target):
                pass
        for note in sorted((job_folder / _TAKEN).glob("*")):
            with suppress(OSError, ValueError, CannotDo):
                buyer, slot = json.loads(note.read_bytes())
                note.unlink()
                if (cache := self.caches.folder_of(buyer, job_folder)).parent == job_folder:
                    continue
                with self.caches.using(cache) as store:
                    if pin := store.pin_of(_pin_name(job_folder, note.name)):
                        await store.pin(Pin(KEPT + slot, pin.root, now_ms()), dropping=[pin.name])
                    if note.name not in (CHECKPOINT, IMAGE):
                        await self.caches.keep(cache, slot, job_folder / note.name, _sealed_ns(job_folder))

    async def _take(self, job_folder: Path, request: TreeRequest, wire: Wire, store: TreeStore) -> None:
        name, target = _pin_name(job_folder, request.name), job_folder / request.name
        others = [pin for pin in store.pins(_pin_name(job_folder, "")) if pin.name != name]
        used = sum(pin.root.size for pin in others if not pin.name.endswith(IMAGE))
        root = offered(await wire.hear(), request.limit if request.name == IMAGE else request.limit - used)
        await store.pin(Pin(name, root, now_ms()), durably=False)  # Now, so that half of it is kept too.
        await fetch(wire, store, root, Progress())
        sealed_ns = self.caches.lend(store.path.parent, request.slot, target)
        folder = Folder(job_folder, (request.name,))
        folder.owner = job_user(target)
        await store.run(
            Checkout(root, folder, Progress(), mirror=True, any_link=True, sealed_ns=sealed_ns).write
        )
        target.chmod(0o777)  # An entrypoint may begin as root, and go on as another user.
        _note_taken(job_folder, request)
        await wire.tell(over=True)

    async def _give(self, job_folder: Path, request: TreeRequest, wire: Wire, store: TreeStore) -> None:
        about: dict[str, str] = {}
        if request.name != CHECKPOINT:
            folder, sealed_ns = Folder(job_folder, (request.name,)), _sealed_ns(job_folder)
            snapshot = Snapshot(
                folder, Progress(), limit=2 * request.limit, sealed_ns=sealed_ns, is_live=True
            )
            pin = await self._pinned(job_folder, request, store, snapshot)
        else:
            if not request.is_over:
                await wait_for_quiet(job_folder)
            async with frozen(job_folder, request.unless, is_over=request.is_over) as whole:
                if not whole:
                    return await wire.tell()
                # Its hard links have moved each file's ctime.
                snapshot = Snapshot(whole.folder, Progress(), limit=2 * request.limit, sealed_ns=float("inf"))
                pin = await self._pinned(job_folder, request, store, snapshot)
                if not whole.is_unchanged():
                    raise CannotDo("changed", "it is being written.")
                about = {"state": whole.state, "core": whole.core}
        if pin.root.digest.hex() == request.unless:
            return await wire.tell()
        return await offer(wire, store, pin.root, Progress(), **about)

    async def _pinned(
        self, job_folder: Path, request: TreeRequest, store: TreeStore, snapshot: Snapshot
    ) -> Pin:
        async with store.building():
            pin = Pin(_pin_name(job_folder, request.name), await store.run(snapshot.take), now_ms())
            await store.pin(pin, durably=False)
        _note_taken(job_folder, request)
        return pin

    @asynccontextmanager
    async def _alone(self, target: Path) -> AsyncIterator[None]:
        """It waits until the transfer that it cancels has stopped writing."""
        with self._transfers.of(target):
            async with self._turns.setdefault(target, trio.Lock()):
                yield


def _pin_name(job_folder: Path, name: str) -> str:
    return f"{OF_A_JOB}{job_folder.name}/{name}"


def _note_taken(job_folder: Path, request: TreeRequest) -> None:
    (job_folder / _TAKEN).mkdir(exist_ok=True)
    (job_folder / _TAKEN / request.name).write_text(json.dumps([request.buyer, request.slot]))


def _sealed_ns(job_folder: Path) -> int:
    with suppress(FileNotFoundError):
        return (job_folder / SEALED).stat().st_ctime_ns
    return 0
