"""Jobs' files that wait on the node, for callers that share no disk with it.

Each caller has its own stages, named by itself. A stage is a folder with `in` and `out`, and an order names those
as `staged:NAME`. All that is known of a stage is on the disk and in the orders, so a restart loses nothing.
"""

import hashlib
import logging
import os
import re
import secrets
import shutil
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import trio

from gpumarket.jobs.checkpoint import remove_tree
from gpumarket.jobs.folder import Folder
from gpumarket.lease.jobs.mounts import split_data
from gpumarket.lease.jobs.order import Run
from gpumarket.node.node import Node
from gpumarket.records.bounds import FILTERS, MAX_TOKEN_BYTES, RESERVE_BYTES
from gpumarket.records.errors import BadInput, CannotDo, quoted
from gpumarket.schema.fields import Json

log = logging.getLogger(__name__)

KEEP_INPUTS_S = 3600  # That no order has named.
KEEP_RESULTS_S = 7 * 86_400

_PREFIX = "staged:"
_ORDERED = "ordered"  # A file in a stage that an order has named.
_UNFINISHED = "unfinished"  # One in a stage whose last upload has not ended well.
_SWEEP_EVERY_MS = 60_000


class _Upload(NamedTuple):
    scope: trio.CancelScope
    more_bytes: int


class Staging:
    """Owns the staged folder. It holds each token to its room, and deletes what no order needs."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._root = node.context.staged_folder
        self._uploads: dict[Path, _Upload] = {}
        self._held: Counter[str] = Counter()
        self._temporary: set[Path] = set()

    async def placed(self, order: Mapping[str, Any], token: str | None, *, is_repeat: bool) -> Json:
        """The order with paths for its stages. Only the owner may give a path itself.

        A repeat of an order that was taken needs none of its files, which may be gone by now."""
        paths, data = {}, []
        for key, part in (("inputs", "in"), ("outputs", "out")):
            if (text := order.get(key) or "").startswith(_PREFIX):
                paths[key] = self._stage(token, text.removeprefix(_PREFIX)) / part
            elif text and token:
                raise CannotDo("forbidden", f"a named token may give {key} only as {_PREFIX}NAME.")
        staged = {order["inputs"]: paths["inputs"]} if "inputs" in paths else {}
        for folder, place in map(split_data, order.get("data") or ()):
            if folder.startswith(_PREFIX):
                staged[folder] = self._stage(token, folder.removeprefix(_PREFIX)) / "in"
            elif token:
                raise CannotDo("forbidden", f"a named token may give data only as {_PREFIX}NAME:/PATH.")
            data.append(f"{staged.get(folder, folder)}:{place}")
        if "inputs" in paths and (stray := [key for key in FILTERS if order.get(key)]):
            raise BadInput(f"{stray[0]} cannot go with staged inputs. Leave the files out of the upload.")
        if not is_repeat:
            if outputs := paths.get("outputs"):
                await self._room_for(outputs.parent, 0, token)
            for name, inputs in staged.items():
                _mark_ordered(inputs, "inputs" if name == order.get("inputs") else "data", name)
        return {
            **order,
            **{key: str(path) for key, path in paths.items()},
            **({"data": data} if data else {}),
        }

    def items_at(self, text: str, token: str | None) -> str:
        """The path of a batch's file or folder of items."""
        if not text.startswith(_PREFIX):
            if token:
                raise CannotDo("forbidden", f"a named token may give each only as {_PREFIX}NAME.")
            return text
        name, _, file = text.removeprefix(_PREFIX).partition("/")
        inputs = self._stage(token, name) / "in"
        if file in (".", ".."):
            raise BadInput(f"each: {quoted(text)} names no file of that upload.")
        _mark_ordered(inputs, "each", text)
        return str(inputs / file)

    @contextmanager
    def holding(self, paths: Iterable[str | None]) -> Iterator[None]:
        """While they are read, for an order that is not stored yet."""
        self._held += (held := Counter(filter(None, paths)))
        try:
            yield
        finally:
            self._held -= held

    @asynccontextmanager
    async def upload(self, token: str | None, name: str, size: int) -> AsyncIterator[tuple[Folder, int]]:
        """Gives the folder, and the room that is set aside for it to grow by.

        An earlier upload to the same stage is one whose connection was lost, and is ended."""
        stage = self._stage(token, name)
        await self.sweep()
        while earlier := self._uploads.get(stage):
            earlier.scope.cancel()
            await trio.sleep(0.05)
        with trio.CancelScope() as scope:
            self._uploads[stage] = _Upload(scope, size)
            try:
                self._uploads[stage] = _Upload(scope, room := await self._room_for(stage, size, token))
                (stage / "in").mkdir(parents=True, exist_ok=True)
                (stage / _ORDERED).unlink(missing_ok=True)
                (stage / _UNFINISHED).touch()
                yield Folder(stage, ("in",)), room
                (stage / _UNFINISHED).unlink()
            finally:
                del self._uploads[stage]
                with suppress(OSError):
                    os.utime(stage)
        if scope.cancelled_caught:
            raise CannotDo("busy", "another upload to the same stage has taken over.")

    @asynccontextmanager
    async def temporary_folder(self) -> AsyncIterator[Path]:
        """It is deleted afterwards, or by a sweep if the node is killed first."""
        (folder := self._root / f"copy-{secrets.token_hex(8)}").mkdir(0o700, parents=True)
        self._temporary.add(folder)
        try:
            yield folder
        finally:
            with trio.CancelScope(shield=True):
                await remove_tree(folder)
            self._temporary.remove(folder)

    async def drop_results(self, run: Run) -> None:
        if path := staged_results(self._node, run):
            await remove_tree(self._discarded(path))

    async def keep_tidy(self) -> None:
        while True:
            await self._node.context.clock.sleep(_SWEEP_EVERY_MS)
            await self.sweep()

    async def sweep(self) -> None:
        try:
            stages = list(self._root.glob("of-*/*"))
            needed = self._needed() if stages else set()
            for stage in stages:
                if stage not in needed:
                    self._tidy(stage)
                else:
                    os.utime(stage)
            for path in {*self._root.glob("gone-*"), *self._root.glob("copy-*")} - self._temporary:
                await remove_tree(path)
        except OSError as error:
            log.warning("staged files could not be deleted: %s", error)

    def _tidy(self, stage: Path) -> None:
        idle_s = time.time() - stage.stat().st_mtime
        with suppress(OSError):
            (stage / "out").rmdir()
        if idle_s > (KEEP_RESULTS_S if (stage / "out").exists() else KEEP_INPUTS_S):
            self._discarded(stage)
        elif (stage / _ORDERED).exists() and (stage / "in").exists():
            self._discarded(stage / "in")

    def _needed(self) -> set[Path]:
        orders = [runner.run.order for runner in self._node.jobs.runners.values()]
        # Inputs stay though they have been read, so that a token's unfinished jobs count towards its room.
        named = [path for order in orders for path in (order.inputs, order.outputs) if path]
        named += [source.folder for order in orders for source in order.sources if source.folder]
        pools = [live.record.pool.settings for live in self._node.pools.live.values()]
        named += [path for settings in pools for path in (settings.each, settings.outputs) if path]
        paths = map(Path, (*named, *self._held))
        return {*self._uploads, *(parent for path in paths for parent in path.parents)}

    def _discarded(self, path: Path) -> Path:
        """Renamed first and deleted later, so that no order finds half of it."""
        return path.rename(self._root / f"gone-{secrets.token_hex(8)}")

    def _stage(self, token: str | None, name: str) -> Path:
        if not re.fullmatch("[A-Za-z0-9_-]{1,64}", name):
            raise BadInput(f"{quoted(name)} is not a stage's name: 1 to 64 letters, digits, - or _.")
        return (
            self._root / f"of-{hashlib.sha256(token.encode()).hexdigest()[:16] if token else 'owner'}" / name
        )

    async def _room_for(self, stage: Path, size: int, token: str | None) -> int:
        """The bytes to set aside: all of `size` if there is room, since the stage may hold other files.

        It fails only if there is no room for `size` less what the stage holds."""
        more = max(0, size - await trio.to_thread.run_sync(_size, stage / "in"))
        used = await trio.to_thread.run_sync(_size, stage.parent) if token else 0
        others = {path: upload.more_bytes for path, upload in self._uploads.items() if path != stage}
        room = shutil.disk_usage(self._root.parent).free - RESERVE_BYTES - sum(others.values())
        if token:
            coming = sum(size for path, size in others.items() if path.parent == stage.parent)
            room = min(room, MAX_TOKEN_BYTES - used - coming)
        if more > room:
            raise CannotDo(
                "no_room",
                f"the node has {max(0, room) // 2**20} MiB of room for this token's files, which is too little. "
                "Results that are fetched make room, and so do jobs that end.",
            )
        return min(size, room)


def staged_results(node: Node, run: Run) -> Path | None:
    """Where a job's /out waits for its caller."""
    if not (run.order.outputs and run.finished and run.results != "left"):
        return None
    path = Path(run.order.outputs)
    is_staged = path.is_relative_to(node.context.staged_folder) and ".." not in path.parts
    return path if is_staged and path.is_dir() else None


def _mark_ordered(inputs: Path, field: str, name: str) -> None:
    if not inputs.is_dir() or (inputs.parent / _UNFINISHED).exists():
        raise BadInput(f"{field}: {quoted(name)} holds no whole upload. Send it first.")
    (inputs.parent / _ORDERED).touch()


def _size(path: Path) -> int:
    with suppress(FileNotFoundError):
        return Folder.at(path).size()
    return 0
