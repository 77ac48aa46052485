"""Writing a tree into a folder. What is there already and still right is left alone."""

import os
import stat
import subprocess
from contextlib import suppress

from gpumarket.jobs.folder import (
    MAX_DEPTH,
    PARTIAL,
    Entry,
    Folder,
    Parts,
    open_folder,
    safe_mode,
    stays_inside,
)
from gpumarket.jobs.transfer import Progress, kinds_differ
from gpumarket.jobs.trees.known_files import KnownFiles, Listing
from gpumarket.jobs.trees.nodes import Item
from gpumarket.jobs.trees.objects import Objects, pause
from gpumarket.jobs.trees.packs import require_room
from gpumarket.records.errors import BadInput

_DRAFT = PARTIAL + "tree"


class Checkout:
    """A `mirror` loses all that the tree does not have. Only a job's own folder may get `any_link`."""

    def __init__(
        self,
        top: Item,
        folder: Folder,
        progress: Progress,
        *,
        mirror: bool,
        any_link: bool = False,
        sealed_ns: float = 0,
    ) -> None:
        self._top = top
        self._folder = folder
        self._progress = progress
        self._mirror = mirror
        self._any_link = any_link
        self._sealed_ns = sealed_ns

    def write(self, objects: Objects) -> None:
        self._objects, self._known = objects, KnownFiles(objects, self._sealed_ns)
        self._progress.total, self._progress.done = self._top.weight, 0
        with self._folder.parent((), create=True) as (fd, name):
            self._write(fd, name, (), self._top)
        objects.commit()

    def _write(self, fd: int, name: str, path: Parts, item: Item) -> None:
        self._progress.done += item.weight - item.size
        link = Entry(path, "link", target=os.fsdecode(item.digest)) if item.kind == "link" else None
        if link and not (self._any_link or stays_inside(link)):
            return self._progress.leave_out(link)
        try:
            found = os.stat(name, dir_fd=fd, follow_symlinks=False)
        except FileNotFoundError:
            found = None
        if found and stat.S_ISDIR(found.st_mode) != (item.kind == "folder"):
            if not self._mirror:
                raise kinds_differ(Entry(path, item.kind))
            _remove(fd, name)
            found = None
        if item.kind == "folder":
            return self._write_folder(fd, name, path, item, found)
        if link:
            if found:
                os.unlink(name, dir_fd=fd)
            os.symlink(link.target, name, dir_fd=fd)
            return self._folder.give(fd, name)
        return self._write_file(fd, name, path, item, found)

    def _write_folder(self, parent_fd: int, name: str, path: Parts, item: Item, found: object) -> None:
        if len(path) > MAX_DEPTH:
            raise BadInput(f"the tree is more than {MAX_DEPTH} deep.")
        if not found:
            os.mkdir(name, dir_fd=parent_fd)
            self._folder.give(parent_fd, name)
        with open_folder(parent_fd, name) as fd:
            if path and (self._mirror or not found):
                _set_mode(fd, safe_mode("folder", item.mode))
            place = self._place_of(fd, item, self._sealed_ns) if found and self._mirror else None
            if place and self._objects.folder_at(place):
                self._progress.done += item.size
                return
            extra, last = set(os.listdir(fd) if found and self._mirror else ()), b""  # noqa: PTH208
            for entry in self._objects.leaves(item):
                if entry.name <= last:
                    raise BadInput("a folder of the tree is not in order of name.")
                last = entry.name
                extra.discard(inner := os.fsdecode(entry.name))
                self._write(fd, inner, (*path, inner), entry)
            for inner in extra:
                _remove(fd, inner)
            if self._mirror and (place := self._place_of(fd, item, float("inf"))):
                self._objects.note_folder(place, item)

    def _place_of(self, fd: int, folder: Item, sealed_ns: float) -> bytes | None:
        """Its key in the index, if it holds only files and none of them has changed since `sealed_ns`."""
        listing = Listing(f"written {folder.digest.hex()}")
        for name in sorted(os.listdir(fd)):
            found = os.stat(name, dir_fd=fd, follow_symlinks=False)
            if not stat.S_ISREG(found.st_mode) or found.st_ctime_ns >= sealed_ns:
                return None
            listing.add_file(name, found, 0)
        return listing.place

    def _write_file(self, fd: int, name: str, path: Parts, item: Item, found: os.stat_result | None) -> None:
        mode, progress = safe_mode("file", item.mode), self._progress
        progress.files += 1
        looks_right = found and (found.st_mode, found.st_mtime_ns) == (stat.S_IFREG | mode, item.mtime_ns)
        if found and looks_right and (known := self._known.get(path, found)) and known[:3] == item[:3]:
            progress.done += item.size
            return
        if self._mirror:  # A small tree can name the same chunks again and again.
            require_room(fd, item.size)
        # Only a file that replaces another needs a draft. A mirror is of no use until it is whole.
        draft = name if self._mirror and not found else _DRAFT
        if draft == _DRAFT:
            _remove(fd, draft)
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd), "wb") as file:
            for data in self._objects.chunks(item):
                file.write(data)
                progress.done += len(data)
                progress.moved += len(data)
                pause()
            file.flush()
            self._folder.give(fd, draft)
            os.fchmod(file.fileno(), mode)
            os.utime(file.fileno(), ns=(item.mtime_ns, item.mtime_ns))
            if draft != name:
                os.rename(draft, name, src_dir_fd=fd, dst_dir_fd=fd)
            if self._mirror:
                self._known.note(path, os.fstat(file.fileno()), item)


def _set_mode(fd: int, mode: int) -> None:
    if stat.S_IMODE(os.fstat(fd).st_mode) != mode:
        os.fchmod(fd, mode)


def _remove(fd: int, name: str) -> None:
    with suppress(FileNotFoundError):
        try:
            os.unlink(name, dir_fd=fd)
        except IsADirectoryError:  # A job may have nested folders deeper than Python's rmtree can go.
            subprocess.run(["rm", "-rf", "--", f"/proc/self/fd/{fd}/{name}"], pass_fds=[fd], check=False)
