"""The receiving half of a transfer. A file gets its name only when it is whole and its hash is right."""

import ctypes
import hashlib
import os
import stat
from contextlib import suppress
from typing import BinaryIO

import trio

from gpumarket.jobs.folder import (
    ENTRY_BYTES,
    PARTIAL,
    Entry,
    Folder,
    Parts,
    open_file,
    open_folder,
    read_parts,
    safe_mode,
    stays_inside,
)
from gpumarket.jobs.transfer import (
    MAX_BATCH,
    MAX_LEFT_OUT,
    Progress,
    digest_of_start,
    kinds_differ,
    naming_the_file,
    shown,
)
from gpumarket.jobs.wire import Wire, read_bytes
from gpumarket.records.errors import BadInput, CannotDo, printable
from gpumarket.records.fields import Fields

_FLUSH_EVERY_BYTES = 32 * 2**20  # Or else a commit to the database waits for all that has piled up.


class Receiver:
    """`limit` is the most bytes to take. `basis` is an earlier copy, whose unchanged files need not travel."""

    def __init__(
        self,
        wire: Wire,
        folder: Folder,
        progress: Progress,
        limit: int,
        basis: Folder | None = None,
        *,
        is_one_way: bool = False,
    ) -> None:
        self._wire = wire
        self._folder = folder
        self._progress = progress
        self._limit = limit
        self._basis = basis
        self._is_one_way = is_one_way
        self._size = 0
        # For a mirror: all that was listed. Size and time then say what is the same.
        self.paths: set[Parts] | None = None
        # The most bytes to add to what is there, where that is less than `limit`.
        self.room: int | None = None

    async def run(self, name: str | None = None, *, durably: bool = False) -> None:
        """A single file is taken only if it has a `name`, which it gets when it is put into a folder."""
        wire, progress = self._wire, self._progress
        with naming_the_file():
            progress.total, progress.done, progress.files = (await wire.hear()).integer("total"), 0, 0
            self._count(progress.total)
            self._size = 0
            while "entries" in (message := await wire.hear()):
                batch = [self._entry(Fields(item), name) for item in message.items("entries", MAX_BATCH)]
                offsets = [await self._prepare(entry) for entry in batch]
                if self._is_one_way:
                    offsets = [0 if entry.kind == "file" else None for entry in batch]
                else:
                    await wire.tell(offsets=offsets)
                for entry, offset in zip(batch, offsets, strict=True):
                    if isinstance(offset, bytes):
                        offset = None if (await wire.hear()).flag("same") else 0
                    if offset is None:
                        progress.done += entry.size
                    else:
                        await self._receive_file(entry, offset)
                    progress.files += entry.kind == "file"
            progress.left_out = [*map(printable, message.texts("leftOut", MAX_LEFT_OUT))]
            if durably and progress.moved:
                with self._folder.parent(()) as (fd, _):
                    await trio.to_thread.run_sync(sync_file_system, fd)
            if not self._is_one_way:
                await wire.tell()

    def _entry(self, fields: Fields, name: str | None) -> Entry:
        kind = fields.choice("kind", ("folder", "file", "link"))
        entry = Entry(
            path=read_parts(os.fsdecode(read_bytes(fields, "path"))),
            kind=kind,
            size=fields.integer("size"),
            mtime_ns=fields.integer("mtime", 0, 2**34) * 10**9 + fields.integer("ns", 0, 10**9 - 1),
            mode=_read_mode(fields, kind),
            target=os.fsdecode(read_bytes(fields, "target")),
        )
        if entry.kind == "link" and not stays_inside(entry):
            raise BadInput(f"the link {shown(entry)} leads out of its folder.")
        if not entry.path and entry.kind == "file":
            if name is None:
                raise BadInput("a folder was asked for, and a file was sent.")
            if not self._size and (there := self._folder.find()) and there.kind == "folder":
                self._folder = self._folder.within(name)
        self._count(max(entry.size, ENTRY_BYTES))
        if self.paths is not None:
            self.paths.add(entry.path)
        return entry

    def _count(self, size: int) -> None:
        self._size += size
        if self._size > self._limit:
            raise CannotDo(
                "too_large",
                f"the files take more than the {self._limit // 2**20} MiB that one copy may have.",
            )

    def _make_room(self, entry: Entry, there: Entry | None, fd: int, name: str) -> None:
        if self.room is None:
            return
        has = max(there.size, ENTRY_BYTES) if there else 0
        with suppress(FileNotFoundError):
            has += os.stat(partial_name(name), dir_fd=fd, follow_symlinks=False).st_size
        self.room -= max(0, max(entry.size, ENTRY_BYTES) - has)
        if self.room < 0:
            raise CannotDo("no_room", f"there is no room for {shown(entry)} beside what was sent earlier.")

    async def _prepare(self, entry: Entry) -> int | bytes | None:
        """Makes a folder or a link. For a file, returns how much of it is here, or the hash of one like it."""
        with self._folder.parent(entry.path, create=True) as (fd, name):
            there = self._folder.find(entry.path)
            if there and (there.kind == "folder") != (entry.kind == "folder"):
                raise kinds_differ(entry)
            self._make_room(entry, there, fd, name)
            # Archives fix their files' times, so a file that looks the same may not be.
            if there == entry and entry.kind == "file" and self.paths is None:
                with open_file(fd, name, os.O_RDONLY) as file:
                    return (await digest_of_start(file, entry.size)).digest()
            if there and (there == entry or entry.kind == "folder"):
                return None
            if entry.kind == "folder":
                _make_folder(fd, name, entry.mode)
                self._folder.give(fd, name)
            elif entry.kind == "link":
                if there:
                    os.unlink(name, dir_fd=fd)
                os.symlink(entry.target, name, dir_fd=fd)
                self._folder.give(fd, name)
            elif self._basis and self._basis.find(entry.path) == entry:
                self._basis.link_to(self._folder, entry.path)
            else:
                with suppress(FileNotFoundError):
                    return min(
                        entry.size, os.stat(partial_name(name), dir_fd=fd, follow_symlinks=False).st_size
                    )
                return 0
        return None

    async def _receive_file(self, entry: Entry, offset: int) -> None:
        with (
            self._folder.parent(entry.path) as (fd, name),
            open_file(fd, partial_name(name), os.O_RDWR | os.O_CREAT) as file,
        ):
            if not await self._fill(file, entry, offset):
                os.unlink(partial_name(name), dir_fd=fd)  # It may be the start of an older version.
                raise CannotDo("changed", f"{shown(entry)} did not arrive as it was sent.")
            os.fchmod(file.fileno(), entry.mode | 0o200)  # After a crash here, it must still be resumable.
            os.utime(file.fileno(), ns=(entry.mtime_ns, entry.mtime_ns))
            self._folder.give(fd, partial_name(name))
            os.rename(partial_name(name), name, src_dir_fd=fd, dst_dir_fd=fd)
            if not entry.mode & 0o200:
                os.fchmod(file.fileno(), entry.mode)

    async def _fill(self, file: BinaryIO, entry: Entry, offset: int) -> bool:
        """Whether it then has the hash that it was sent with."""
        progress = self._progress
        file.truncate(offset)
        digest, left, unflushed = await digest_of_start(file, offset), entry.size - offset, 0
        progress.done += offset
        while left > 0:
            data = await self._wire.take()
            if len(data) > left:
                raise BadInput(f"{shown(entry)} is longer than it was said to be.")
            digest.update(data)
            file.write(data)
            left -= len(data)
            progress.done += len(data)
            progress.moved += len(data)
            if (unflushed := unflushed + len(data)) > _FLUSH_EVERY_BYTES:
                await trio.to_thread.run_sync(os.fsync, file.fileno())
                unflushed = 0
        file.flush()
        return read_bytes(await self._wire.hear(), "sha256") == digest.digest()


def _read_mode(fields: Fields, kind: str) -> int:
    if kind != "link" and "mode" in fields:
        return safe_mode(kind, fields.integer("mode", 0, 0o7777))
    return (0o755 if fields.flag("x") else 0o644) if kind == "file" else 0


def _make_folder(parent_fd: int, name: str, mode: int) -> None:
    os.mkdir(name, mode or 0o777, dir_fd=parent_fd)
    if mode:  # Whatever the umask, as for files. A group that it inherits stays.
        with open_folder(parent_fd, name) as fd:
            os.fchmod(fd, mode | os.fstat(fd).st_mode & stat.S_ISGID)


def partial_name(name: str) -> str:
    return PARTIAL + hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def sync_file_system(fd: int) -> None:
    """One call, since a sync for each of many small files takes minutes."""
    if syncfs := getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None):
        if syncfs(fd):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    else:
        os.sync()
