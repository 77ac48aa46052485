"""A buyer's own folder on Windows, which opens nothing relative to a folder, and reads some names as more than names.

A seller chooses the names that arrive. None may become a drive, a stream, a device or a step up.
"""

import os
import re
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from gpumarket.jobs.folder import MAX_DEPTH, PARTIAL, Entry, Folder, LeavesOut, Parts
from gpumarket.jobs.receiving import Receiver, partial_name
from gpumarket.jobs.transfer import Progress, digest_of_start, kinds_differ, shown
from gpumarket.jobs.wire import Wire
from gpumarket.records.errors import CannotDo

# As WSL and Cygwin do, a character that Windows refuses is stored as one of the private use area.
_SHIFT = 0xF000
_REFUSED = re.compile(r'[\x01-\x1f"*:<>?\\|]|[. ]\Z')
_DEVICE = re.compile(
    r"\A(?=(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³]) *(?:\.|\Z)).", re.IGNORECASE
)
_SHIFTED = re.compile("[\uf001-\uf02e\uf030-\uf07f]")  # All but the slash.
_JUNCTION = 0xA0000003
_MODE = 0o755  # Windows cannot say which files are scripts.


def local_folder(path: Path, leaves_out: LeavesOut | None = None) -> Folder:
    return (WindowsFolder if sys.platform == "win32" else Folder).at(path, leaves_out)


def local_receiver(wire: Wire, path: Path, progress: Progress, limit: int) -> Receiver:
    folder = local_folder(path)
    return (WindowsReceiver if isinstance(folder, WindowsFolder) else Receiver)(wire, folder, progress, limit)


class WindowsFolder(Folder):
    """It follows no link and no junction below its top, and a walk gives them as special files."""

    def place(self, path: Parts, *, create: bool = False) -> Path:
        """The first step is the user's own."""
        *steps, name = self._base[0], *map(_stored, (*self._base[1:], *path))
        folder = self._root
        if create:
            folder.mkdir(parents=True, exist_ok=True)
        for step in steps:
            folder /= step
            if create:
                with suppress(FileExistsError):
                    folder.mkdir()
            if self.entry_of((), folder.lstat()).kind != "folder":
                raise OSError(0, "it is not a plain folder", step)
        return folder / name

    def entry_of(self, path: Parts, found: os.stat_result) -> Entry:
        if stat.S_ISLNK(found.st_mode) or getattr(found, "st_reparse_tag", 0) == _JUNCTION:
            return Entry(path, "other")
        return Entry.of(path, found)._replace(mode=_MODE)

    def find(self, path: Parts = ()) -> Entry | None:
        try:
            return self.entry_of(path, self.place(path).lstat())
        except FileNotFoundError:
            return None

    def walk(self) -> Iterator[Entry]:
        return self._walk(self.place(()), ())

    def open(self, path: Parts) -> BinaryIO:
        return self.place(path).open("rb")

    def _walk(self, place: Path, path: Parts) -> Iterator[Entry]:
        entry = self.entry_of(path, place.lstat())
        if path and self.leaves_out(path, entry.kind == "folder"):
            yield Entry(path, "excluded")
        elif entry.kind != "folder" or len(path) >= MAX_DEPTH:
            yield entry._replace(kind="other") if entry.kind == "folder" else entry
        else:
            yield entry
            for inner in sorted(place.iterdir()):
                if not inner.name.startswith(PARTIAL):
                    with suppress(FileNotFoundError):
                        yield from self._walk(inner, (*path, _given(inner.name)))


class WindowsReceiver(Receiver):
    """It leaves links out, which take an administrator there, and lets no file of a copy replace another."""

    def __init__(self, wire: Wire, folder: Folder, progress: Progress, limit: int) -> None:
        super().__init__(wire, folder, progress, limit)
        self._links: list[Entry] = []
        self._spellings: dict[Parts, Parts] = {}

    async def run(self, name: str | None = None, *, durably: bool = False) -> None:
        await super().run(name)  # Each file is synced by itself.
        for link in self._links:
            self._progress.leave_out(link)

    def _place(self, entry: Entry) -> Path:
        assert isinstance(self._folder, WindowsFolder)
        return self._folder.place(entry.path, create=True)

    async def _prepare(self, entry: Entry) -> int | bytes | None:
        if entry.kind == "link":
            self._links.append(entry)
            return None
        folded = tuple(_stored(step).lower() for step in entry.path)
        if (other := self._spellings.setdefault(folded, entry.path)) != entry.path:
            raise CannotDo(
                "file",
                f"{shown(entry)} and {shown(entry._replace(path=other))} are one name on Windows. "
                "Copy them one at a time.",
            )
        place, there = self._place(entry), self._folder.find(entry.path)
        if there and (there.kind == "folder") != (entry.kind == "folder"):
            raise kinds_differ(entry)
        if entry.kind == "folder":
            place.mkdir(exist_ok=True)
            return None
        if there and there.kind == "file" and there.size == entry.size:
            with place.open("rb") as file:
                return (await digest_of_start(file, entry.size)).digest()
        with suppress(FileNotFoundError):
            return min(entry.size, place.with_name(partial_name(place.name)).stat().st_size)
        return 0

    async def _receive_file(self, entry: Entry, offset: int) -> None:
        place = self._place(entry)
        (partial := place.with_name(partial_name(place.name))).touch()
        with partial.open("r+b") as file:
            is_whole = await self._fill(file, entry, offset)
            os.fsync(file.fileno())
        if not is_whole:  # Windows neither deletes nor renames a file that is open.
            partial.unlink()
            raise CannotDo("changed", f"{shown(entry)} did not arrive as it was sent.")
        os.utime(partial, ns=(entry.mtime_ns, entry.mtime_ns))
        partial.replace(place)


def _stored(name: str) -> str:
    def shifted(found: re.Match[str]) -> str:
        return chr(_SHIFT + ord(found[0]))

    return _DEVICE.sub(shifted, _REFUSED.sub(shifted, name))


def _given(stored: str) -> str:
    """Only what `_stored` would have shifted, so that a name leads back to its own file."""
    name = _SHIFTED.sub(lambda found: chr(ord(found[0]) - _SHIFT), stored)
    return name if _stored(name) == stored and name not in (".", "..") else stored
