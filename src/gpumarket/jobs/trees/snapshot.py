"""Reading a folder into a tree."""

import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO

from pyfastcdc import FastCDC

from gpumarket.jobs.folder import (
    ENTRY_BYTES,
    MAX_DEPTH,
    PARTIAL,
    Entry,
    Folder,
    Parts,
    open_file,
    open_folder,
    safe_mode,
    stays_inside,
)
from gpumarket.jobs.transfer import Progress, shown
from gpumarket.jobs.trees.known_files import KnownFiles, Listing, mtime_of
from gpumarket.jobs.trees.nodes import Builder, Item
from gpumarket.jobs.trees.objects import Objects, pause
from gpumarket.records.errors import CannotDo

MIN_CHUNK_BYTES, USUAL_CHUNK_BYTES, MAX_CHUNK_BYTES = 2**14, 2**15, 2**17

_RACY_NS = 2 * 10**9  # A file as new as this may change again and keep its times.
_LIVE_RACY_NS = 60 * 10**9  # One that a job has mapped keeps them until its pages are written back.
_READS_OF_A_FILE = 3


def add_file(objects: Objects, file: IO[bytes], on_bytes: Callable[[int], None]) -> Item:
    """It is cut where its content says, so an insertion changes only the chunks around it."""
    builder = Builder("file", objects.add)
    cutter = FastCDC(USUAL_CHUNK_BYTES, min_size=MIN_CHUNK_BYTES, max_size=MAX_CHUNK_BYTES)
    for chunk in cutter.cut_stream(file):
        builder.add(Item(objects.add(bytes(chunk.data)), chunk.length, 0, "file"))
        on_bytes(chunk.length)
        pause()
    return builder.finish()


class Snapshot:
    """`is_live` is for a volume, which a job may be writing to and whose links may lead anywhere in that job."""

    def __init__(
        self,
        folder: Folder,
        progress: Progress,
        *,
        limit: float = float("inf"),
        sealed_ns: float = 0,
        is_live: bool = False,
    ) -> None:
        self._folder = folder
        self._progress = progress
        self._limit = limit
        self._sealed_ns = sealed_ns
        self._is_live = is_live
        self._racy_ns = _LIVE_RACY_NS if is_live else _RACY_NS

    def take(self, objects: Objects) -> Item:
        """A single file gives a folder that holds it. `progress.moved` is what the store did not have."""
        self._objects, self._known = objects, KnownFiles(objects, self._sealed_ns)
        with self._folder.parent(()) as (fd, name):
            found = os.stat(name, dir_fd=fd, follow_symlinks=False)
            if stat.S_ISDIR(found.st_mode):
                root = self._read_folder(fd, name, ())
            else:
                builder = Builder("folder", objects.add)
                builder.add(self._named(self._read_file(fd, name, (name,), found), name, found))
                root = builder.finish()
        objects.commit()
        self._progress.moved = objects.added_bytes
        return root

    def _read_folder(self, parent_fd: int, name: str, path: Parts) -> Item:
        with open_folder(parent_fd, name) as fd:
            names = sorted(os.listdir(fd), key=os.fsencode)  # noqa: PTH208
            listing, others = Listing(f"read {path!r}"), dict[str, Item | None]()
            files = weight = newest_ns = 0
            for inner in names:
                others[inner] = None
                with suppress(FileNotFoundError):
                    found = os.stat(inner, dir_fd=fd, follow_symlinks=False)
                    is_folder = stat.S_ISDIR(found.st_mode)
                    if inner.startswith(PARTIAL) or self._folder.leaves_out((*path, inner), is_folder):
                        continue
                    if not stat.S_ISREG(found.st_mode):
                        others[inner] = self._read_other(fd, (*path, inner), found)
                        listing.add(others[inner])
                        continue
                    del others[inner]
                    listing.add_file(inner, found, found.st_ctime_ns)
                    files, weight = files + 1, weight + max(found.st_size, ENTRY_BYTES)
                    newest_ns = max(newest_ns, found.st_mtime_ns)
            pause()
            if known := self._objects.folder_at(listing.place):
                self._progress.files += files
                self._count(weight)
                return known
            is_settled = time.time_ns() - newest_ns > self._racy_ns
            builder = Builder("folder", self._objects.add)
            for inner in names:
                with suppress(FileNotFoundError):
                    if item := others[inner] if inner in others else self._read_entry(fd, (*path, inner)):
                        builder.add(item)
        folder = builder.finish()
        if is_settled:  # A file that has changed since it was listed has a ctime that is not in the listing.
            self._objects.note_folder(listing.place, folder)
        return folder

    def _read_entry(self, fd: int, path: Parts) -> Item:
        found = os.stat(path[-1], dir_fd=fd, follow_symlinks=False)
        return self._named(self._read_file(fd, path[-1], path, found), path[-1], found)

    def _read_other(self, fd: int, path: Parts, found: os.stat_result) -> Item | None:
        name = path[-1]
        self._count(ENTRY_BYTES)
        if stat.S_ISDIR(found.st_mode) and len(path) < MAX_DEPTH:
            return self._named(self._read_folder(fd, name, path), name, found)
        if stat.S_ISLNK(found.st_mode):
            link = Entry(path, "link", target=os.readlink(name, dir_fd=fd))
            if self._is_live or stays_inside(link := self._folder.made_relative(link)):
                return Item(os.fsencode(link.target), 0, 0, "link", os.fsencode(name))
        self._progress.leave_out(Entry(path, "other"))
        return None

    def _read_file(self, fd: int, name: str, path: Parts, found: os.stat_result) -> Item:
        self._progress.files += 1
        self._count(max(0, ENTRY_BYTES - found.st_size))
        if known := self._known.get(path, found):
            self._count(known.size)
            return known
        for _ in range(_READS_OF_A_FILE):
            with open_file(fd, name, os.O_RDONLY) as opened:
                before, began_ns = os.fstat(opened.fileno()), time.time_ns()
                file = self._add(opened, before.st_size)
                after = os.fstat(opened.fileno())
            is_steady = (before.st_mtime_ns, before.st_size) == (after.st_mtime_ns, file.size)
            if is_steady and abs(began_ns - before.st_mtime_ns) > self._racy_ns:
                self._known.note(path, before, file)
            # A file that only grows, such as a log, is taken as far as it was read.
            if is_steady or self._is_live or after.st_size > before.st_size:
                return file
            self._progress.done -= file.size
        raise CannotDo("changed", f"{shown(Entry(path, 'file'))} keeps changing while it is read.")

    def _add(self, opened: IO[bytes], size: int) -> Item:
        if size > MIN_CHUNK_BYTES:
            return add_file(self._objects, opened, self._count)
        self._count(len(data := opened.read(size)))
        return Item(self._objects.add(data), len(data), 0, "file")

    def _count(self, size: int) -> None:
        self._progress.done += size
        if self._progress.done > self._limit:
            raise CannotDo(
                "too_large", f"the files take more than the {self._limit // 2**20:.0f} MiB allowed."
            )

    def _named(self, item: Item, name: str, found: os.stat_result) -> Item:
        if self._progress.files % 256 == 0:
            pause()
        mtime_ns = mtime_of(found) if item.kind == "file" else 0
        return Item(*item[:4], os.fsencode(name), safe_mode(item.kind, found.st_mode), mtime_ns)
