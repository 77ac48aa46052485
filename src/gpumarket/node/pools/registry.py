"""The endpoints and batches of this node."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import trio
from attrs import define

from gpumarket.jobs.checkpoint import remove_tree
from gpumarket.jobs.log import Log
from gpumarket.jobs.tasks.results import ResultFolder
from gpumarket.jobs.transfer import naming_the_file
from gpumarket.lease.bid import CANCELLED, Ending
from gpumarket.lease.jobs.trees import Attachments, Tree
from gpumarket.lease.pool import UNSERVED, Pool, PoolKind, Revision
from gpumarket.lease.token import Token
from gpumarket.node.buyer.budgets import Budgets
from gpumarket.node.buyer_jobs.registry import KEEP_FILES_MS
from gpumarket.node.core.faults import INTERNAL, INTERNAL_DETAIL, Faults
from gpumarket.node.core.ids import new_id
from gpumarket.node.pools.batch import Batch, InThread
from gpumarket.node.pools.command_tasks import run_commands
from gpumarket.node.pools.endpoint import Endpoint, Listen, Listener
from gpumarket.node.pools.record import PoolRecord
from gpumarket.node.pools.server_tasks import post_items
from gpumarket.node.pools.workers import Workers
from gpumarket.ports.clock import Clock
from gpumarket.records.errors import BadInput, CannotDo, quoted, suggestion, within
from gpumarket.records.keys import Identity
from gpumarket.records.money import maybe_usd
from gpumarket.records.units import HOUR_MS
from gpumarket.store.database import StoreError
from gpumarket.store.store import Store

MAX_POOLS = 64  # That are not finished.
MAX_POOLS_OF_A_TOKEN = 16
LOOPBACK = "127.0.0.1"

_END_WITHIN_MS = 8000


@define(eq=False, slots=False)
class Pools:
    """Owns a task for each unfinished pool. A token has one endpoint of a name, and a folder one batch."""

    _identity: Identity
    _clock: Clock
    _random: Random
    _store: Store
    _faults: Faults
    _folder: Path  # For the batches' logs.
    _listen: Listen
    _in_thread: InThread
    _budgets: Budgets
    _new_workers: Callable[[PoolRecord], Workers]
    _nursery: trio.Nursery

    def __attrs_post_init__(self) -> None:
        self.live: dict[str, Endpoint | Batch] = {}
        self.end_watchers: list[Callable[[Pool], None]] = []
        self._turns = {kind: trio.Lock() for kind in PoolKind}
        for pool in self._store.pools.unfinished():
            with self._faults.contain(pool.kind, pool.id):
                self._drive(pool)

    def trees_in_use(self) -> Iterator[Tree]:
        for pool in self._unfinished():
            for revision in filter(None, (pool.current, pool.previous)):
                yield from (sent.tree for sent in revision.trees.values())

    def key_of(self, pool: Pool) -> str:
        """It is stored nowhere."""
        signed = self._identity.sign(b"gpumarket endpoint key " + pool.key_seed.encode())
        return f"gpe_{hashlib.sha256(signed).hexdigest()[:48]}"

    def log(self, pool: Pool) -> Log:
        return Log(self._folder / pool.id)

    def endpoint(self, name: str, token: Token | None) -> Pool:
        """By its name or its whole id. The owner finds its own first, and names a token's as TOKEN/NAME."""
        if (
            (pool := self._store.pools.get(name))
            and pool.address
            and (token is None or token.name == pool.token)
        ):
            return pool
        listed = self._store.pools.endpoints(token)
        found = [pool for pool in listed if name.lower() in (pool.name, f"{pool.token}/{pool.name}".lower())]
        if len(found := [pool for pool in found if pool.token is None] or found) > 1:
            raise BadInput(
                f"several tokens have an endpoint {quoted(name)}. Write TOKEN/NAME.", "ambiguous_id"
            )
        if not found:
            meant = (
                suggestion(name, [pool.name or "" for pool in listed]) or " `gpumarket endpoints` lists them."
            )
            raise CannotDo("not_found", f"no endpoint is called {quoted(name)}.{meant}")
        return found[0]

    async def serve(
        self,
        order: Mapping[str, Any],
        token: str | None,
        attached: Attachments,
        address: tuple[str, int] | None,
    ) -> Pool:
        """Under a name that is taken, it changes that endpoint. If that has ended, it takes over its URL and key."""
        async with self._turns[PoolKind.ENDPOINT]:
            name = order["name"].lower()
            old = next(
                (
                    each
                    for each in self._store.pools.endpoints(None)
                    if (each.token, each.name) == (token, name)
                ),
                None,
            )
            if old and old.ending and not (old := await self._until_finished(old)).finished:
                raise CannotDo("busy", f"the endpoint {name} is still ending. Try again in a moment.")
            if old and isinstance(live := self.live.get(old.id), Endpoint) and not old.finished:
                return await self._change(live, order, attached, address)
            self._require_room(token)
            listener, address = await self._open(address, old.address if old else None)
            try:
                seed = old.key_seed if old else self._random.randbytes(16).hex()
                pool = replace(
                    self._new(PoolKind.ENDPOINT, order, token, attached),
                    name=name,
                    address=address,
                    key_seed=seed,
                )
                self._add(*[replace(old, name=None)] if old else [], pool)
            except BaseException:
                await trio.aclose_forcefully(listener)
                raise
            self._drive(pool, attached.secrets, listener)
            return pool

    async def map(self, order: Mapping[str, Any], token: str | None, attached: Attachments) -> Pool:
        """While the same order is under way, it is that batch."""
        items, order = order.get("items"), {name: value for name, value in order.items() if name != "items"}
        if items is not None:
            order["items"] = hashlib.sha256(ascii(items).encode()).hexdigest()
        async with self._turns[PoolKind.BATCH]:
            new = self._new(PoolKind.BATCH, order, token, attached)
            outputs = Path(order["outputs"]).resolve()
            for pool in self._unfinished():
                if pool.kind is not PoolKind.BATCH or Path(pool.settings.outputs).resolve() != outputs:
                    continue
                if not pool.ending and _is_the_same_order(pool, new):
                    self.live[pool.id].record.secrets[1] = attached.secrets
                    return pool
                if not (pool.ending and (await self._until_finished(pool)).finished):
                    raise CannotDo(
                        "in_use", f"the batch {pool.id[:8]} is writing to that folder. Stop it first."
                    )
            self._require_room(token)
            source: Path | Iterable[str] = Path(order["each"]) if items is None else items
            with within("each" if items is None else "items"):
                try:
                    with naming_the_file():
                        tally = await self._in_thread(
                            partial(ResultFolder(Path(order["outputs"])).begin, source)
                        )
                except CannotDo as error:
                    raise BadInput(str(error)) from None
            self._add(pool := replace(new, number=self._store.pools.next_number(), tally=tally))
            self._drive(pool, attached.secrets)
            return pool

    async def stop(self, pool: Pool) -> Pool:
        """It waits a few seconds for the leases to end."""
        is_endpoint = pool.kind is PoolKind.ENDPOINT
        if live := self.live.get(pool.id):
            live.record.end(UNSERVED if is_endpoint else CANCELLED, name=None)
        elif is_endpoint:
            self._add(replace(self._store.pools.get(pool.id) or pool, name=None))
        return await self._until_finished(pool)

    def end_all(self, ending: Ending, is_meant: Callable[[Pool], bool] = lambda _: True) -> list[Pool]:
        meant = [
            live for live in self.live.values() if is_meant(live.record.pool) and not live.record.pool.ending
        ]
        for live in meant:
            live.record.end(ending)
        return [live.record.pool for live in meant]

    async def run(self) -> None:
        """Delete the logs of batches that finished long ago."""
        while True:
            await self._clock.sleep(HOUR_MS)
            for folder in sorted(self._folder.glob("*")):
                with suppress(StoreError):
                    pool = self._store.pools.get(folder.name)
                    if (
                        pool
                        and pool.finished
                        and self._clock.now_ms() - (pool.finished_ms or 0) > KEEP_FILES_MS
                    ):
                        await remove_tree(folder)

    def _unfinished(self) -> list[Pool]:
        return [live.record.pool for live in self.live.values() if not live.record.pool.finished]

    def _require_room(self, token: str | None) -> None:
        if token and (known := self._store.tokens.get(token)) and known.revoked:
            raise CannotDo("revoked", f"the token {token} has been revoked.")
        if len(pools := self._unfinished()) >= MAX_POOLS:
            raise CannotDo("too_many", f"a node may have {MAX_POOLS} endpoints and batches at a time.")
        if token and sum(pool.token == token for pool in pools) >= MAX_POOLS_OF_A_TOKEN:
            raise CannotDo(
                "too_many", f"a token may have {MAX_POOLS_OF_A_TOKEN} endpoints and batches at a time."
            )

    def _new(
        self, kind: PoolKind, order: Mapping[str, Any], token: str | None, attached: Attachments
    ) -> Pool:
        number, pool_id = self._store.pools.next_number(), new_id(self._random, None, token)
        first = Revision(1, order, attached.trees, attached.setup_files)
        return replace(
            Pool(number, pool_id, kind, None, token, None, self._clock.now_ms(), first), **self._limits(order)
        )

    def _limits(self, order: Mapping[str, Any]) -> dict[str, Any]:
        """Those that it gives. An endpoint that is served again keeps the others."""
        until_ms = order.get("term_ms") and self._clock.now_ms() + order["term_ms"]
        limits = {"budget": maybe_usd(order.get("budget")), "until_ms": until_ms}
        return {name: value for name, value in limits.items() if value}

    def _add(self, *pools: Pool) -> None:
        with self._store.atomic():
            for pool in pools:
                self._store.pools.save(pool)

    async def _open(
        self, wanted: tuple[str, int] | None, earlier: tuple[str, int] | None
    ) -> tuple[Listener, tuple[str, int]]:
        if earlier and wanted in (None, (earlier[0], 0)):
            with suppress(CannotDo):
                return (await self._listen(*earlier))[0], earlier
        host, port = wanted or (LOOPBACK, 0)
        listener, port = await self._listen(host, port)
        return listener, (host, port)

    async def _change(
        self, live: Endpoint, order: Mapping[str, Any], attached: Attachments, address: tuple[str, int] | None
    ) -> Pool:
        listener, changes, before = None, self._limits(order), live.record.pool.address
        if address and before and address not in (before, (before[0], 0)):
            listener, changes["address"] = await self._open(address, None)
        try:
            new = Revision(live.record.pool.revisions + 1, order, attached.trees, attached.setup_files)
            live.change(new, attached.secrets, **changes)
        except BaseException:
            if listener:
                await trio.aclose_forcefully(listener)
            raise
        if listener:
            live.move(listener)
        self._budgets.note_change()
        return live.record.pool

    async def _until_finished(self, pool: Pool) -> Pool:
        for _ in range(_END_WITHIN_MS // 50):
            if pool.id in self.live:
                await self._clock.sleep(50)
        return self._store.pools.get(pool.id) or pool

    def _drive(
        self, pool: Pool, secrets: Mapping[str, str] | None = None, listener: Listener | None = None
    ) -> None:
        record = PoolRecord(self._clock, self._store, pool)
        record.secrets |= {1: secrets} if secrets else {}
        workers = self._new_workers(record)
        live: Endpoint | Batch
        if pool.kind is PoolKind.ENDPOINT:
            live = Endpoint(
                self._clock, self._faults, self._listen, record, workers, self.key_of(pool), listener
            )
        else:
            drive_worker = post_items if pool.settings.port else run_commands
            live = Batch(self._clock, self._in_thread, self.log(pool), drive_worker, record, workers)
        self.live[pool.id] = live

        async def drive() -> None:
            await self._faults.see_through(
                pool.kind, pool.id, live.run, partial(record.end, Ending(INTERNAL, INTERNAL_DETAIL))
            )
            del self.live[pool.id]
            for watcher in self.end_watchers:
                watcher(record.pool)

        self._nursery.start_soon(drive)


def _is_the_same_order(old: Pool, new: Pool) -> bool:
    is_alike = (old.token, old.current) == (new.token, replace(new.current, trees=old.current.trees))
    return is_alike and new.current.runs_the_same_as(old.current)
