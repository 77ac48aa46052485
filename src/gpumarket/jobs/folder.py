"""A folder whose contents a stranger decides, and may be changing. No path or link leads out of it.

Each step of a path is opened from the one before, and never through a link. A job's keeper uses this, so it
imports only the standard library and this package's errors.
"""

import ctypes
import os
import re
import signal
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from gpumarket.records.errors import BadInput, quoted

MAX_DEPTH = 64
# Marker files beside a job's folders.
TORN = "torn"  # The checkpoint's paths that were open when the job was stopped, each after a NUL. Empty if unknown.
STOPPED = "stopped"  # Its mtime is when the job was last sent a signal to end it, or failed.
SEALED = "sealed"  # It is made just before the job can first write.
ENTRY_BYTES = 4096  # What an empty file or a folder counts as, so that a limit bounds their number too.
PARTIAL = ".gpumarket-part-"

Parts = tuple[str, ...]
LeavesOut = Callable[[Parts, bool], bool]  # By a path, and whether that is a folder.

_BUSY_FOR_NS = 60 * 10**9
_LOG = re.compile(r"\.(log|out|err|csv|jsonl)$|tfevents")


class Entry(NamedTuple):
    path: Parts  # From where the walk began.
    kind: str  # folder, file, link, excluded or other.
    size: int = 0
    mtime_ns: int = 0
    mode: int = 0  # Of a file or a folder, as `safe_mode` leaves it. 0 if a peer did not say.
    target: str = ""

    @property
    def is_log(self) -> bool:
        """Trainers keep logs open beside their checkpoints, and a partly written one is still useful."""
        return self.kind == "file" and bool(self.path and _LOG.search(self.path[-1]))

    @classmethod
    def of(cls, path: Parts, found: os.stat_result, target: str = "") -> "Entry":
        if stat.S_ISREG(found.st_mode):
            return cls(
                path, "file", found.st_size, max(0, found.st_mtime_ns), safe_mode("file", found.st_mode)
            )
        if stat.S_ISDIR(found.st_mode):
            return cls(path, "folder", mode=safe_mode("folder", found.st_mode))
        return cls(path, "link" if target else "other", target=target)


def safe_mode(kind: str, mode: int) -> int:
    """Never setuid or writable by all, and its owner can always read it, or fill and empty it."""
    return mode & 0o775 | (0o700 if kind == "folder" else 0o400)


def read_parts(text: str) -> Parts:
    parts = _steps(text)
    if ".." in parts or "\0" in text or len(parts) > MAX_DEPTH or text.startswith("/"):
        raise BadInput(f"the path {quoted(text)} leaves its folder, or is more than {MAX_DEPTH} deep.")
    return parts


def stays_inside(link: Entry) -> bool:
    """Whether its target goes up no further than the top, and only then down.

    A ".." further on could follow another link. Without one, a chain of such links stays inside as each does."""
    steps = _steps(link.target)
    ups = steps.count("..")
    is_relative = bool(link.target) and not link.target.startswith("/") and "\0" not in link.target
    return is_relative and ups < len(link.path) and steps[:ups] == ("..",) * ups


class Folder:
    """What lies at `base` under `root`. That may be a single file, or nothing yet. Only `root` is trusted.

    `known_as` has the absolute paths by which its own links may name it. Without any it is /`base`, as to a job."""

    def __init__(
        self, root: Path, base: Parts, known_as: Sequence[str] = (), leaves_out: LeavesOut | None = None
    ) -> None:
        self._root = root
        self._base = base
        self.leaves_out = leaves_out or (lambda _path, _is_folder: False)
        self.owner: tuple[int, int] | None = None  # The user and group to `give` new things to.
        self._known_as = [*map(_steps, known_as)] or [base]

    @classmethod
    def at(cls, path: Path, leaves_out: LeavesOut | None = None) -> Self:
        """A path of this machine's own user, whose links are followed as far as the path itself goes."""
        real = Path(os.path.realpath(path))
        return cls(real.parent, (real.name or ".",), [str(real), str(path.absolute())], leaves_out)

    def within(self, name: str) -> Self:
        inner = type(self)(self._root, (*self._base, name))
        inner.owner = self.owner
        return inner

    def give(self, folder_fd: int, name: str) -> None:
        if self.owner:
            os.chown(name, *self.owner, dir_fd=folder_fd, follow_symlinks=False)

    @contextmanager
    def parent(self, path: Parts, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """The open folder that holds this path, and its name there."""
        *steps, name = *self._base, *path
        if create:
            self._root.mkdir(parents=True, exist_ok=True)
        fd = os.open(self._root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for step in steps:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=fd)
                        self.give(fd, step)
                fd, outer = _open_folder(fd, step), fd
                os.close(outer)
            yield fd, name
        finally:
            os.close(fd)

    def entry_of(self, path: Parts, found: os.stat_result) -> Entry:
        return Entry.of(path, found)

    def find(self, path: Parts = ()) -> Entry | None:
        try:
            with self.parent(path) as (fd, name):
                return _entry(fd, name, path)
        except FileNotFoundError:
            return None

    def walk(self) -> Iterator[Entry]:
        """The top first, and each folder before what it holds, in order of name.

        A link with an absolute target within the folder comes as the relative one, which holds in a copy too."""
        with self.parent(()) as (fd, name):
            for entry in _walk(fd, name, (), self.leaves_out):
                yield self.made_relative(entry)

    def made_relative(self, link: Entry) -> Entry:
        return _made_relative(link, self._known_as) if link.target.startswith("/") else link

    def size(self) -> int:
        """As a receiver counts it."""
        return sum(max(entry.size, ENTRY_BYTES) for entry in self.walk() if entry.kind != "excluded")

    def open(self, path: Parts) -> BinaryIO:
        with self.parent(path) as (fd, name):
            return open_file(fd, name, os.O_RDONLY)

    def remove(self, entry: Entry) -> None:
        with self.parent(entry.path) as (fd, name):
            (os.rmdir if entry.kind == "folder" else os.unlink)(name, dir_fd=fd)

    def link_to(self, other: "Folder", path: Parts) -> None:
        """Make this path in another folder the very same file, at no cost in space."""
        with self.parent(path) as (source, name), other.parent(path, create=True) as (target, _):
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=target)
            os.link(name, name, src_dir_fd=source, dst_dir_fd=target, follow_symlinks=False)

    def is_being_written(self, entry: Entry, now_ns: int) -> bool:
        """Whether it is no log, changed in the last minute, and some process still has it open for writing."""
        if entry.kind != "file" or entry.is_log or entry.mtime_ns < now_ns - _BUSY_FOR_NS:
            return False
        import fcntl  # A buyer on Windows has none.

        with self.open(entry.path) as file, _as_user(os.fstat(file.fileno()).st_uid):
            # The kernel grants a read lease only on a file that has no writer. One that comes in this instant
            # would be announced with SIGIO, which kills, so a signal that is ignored takes its place.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                return isinstance(error, BlockingIOError)
        return False


def fills(folders: Iterable[str | Path], limit: int) -> bool:
    return disk_use(folders, limit) >= limit


def disk_use(folders: Iterable[str | Path], limit: int) -> int:
    """It stops counting at the limit, and returns the limit if a folder cannot be read."""
    used, waiting = 0, list(folders)
    while waiting and used < limit:
        try:
            with os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        found = entry.stat(follow_symlinks=False)
                        used += max(ENTRY_BYTES, found.st_blocks * 512)
                        if stat.S_ISDIR(found.st_mode):
                            waiting.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            return limit
    return used


@contextmanager
def open_folder(parent_fd: int, name: str) -> Iterator[int]:
    fd = _open_folder(parent_fd, name)
    try:
        yield fd
    finally:
        os.close(fd)


def open_file(folder_fd: int, name: str, flags: int) -> BinaryIO:
    """A plain file, and not a link, or a pipe that would block for ever."""
    fd = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder_fd)
    if not stat.S_ISREG(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(0, "it is not a plain file", name)
    return os.fdopen(fd, "r+b" if flags & os.O_RDWR else "rb")


@contextmanager
def _as_user(uid: int) -> Iterator[None]:
    """For this thread. Only a file's owner gets a lease on it, even where a namespace's root may do all else."""
    setfsuid = ctypes.CDLL(None).setfsuid
    before = setfsuid(uid)
    try:
        yield
    finally:
        setfsuid(before)


def _open_folder(parent_fd: int, name: str) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)


def _steps(text: str) -> Parts:
    return tuple(step for step in text.split("/") if step not in ("", "."))


def _made_relative(link: Entry, tops: Iterable[Parts]) -> Entry:
    steps = _steps(link.target)
    for top in tops:
        if link.path and steps[: len(top)] == top and ".." not in (inner := steps[len(top) :]):
            return link._replace(
                target=os.path.relpath("/" + "/".join(inner), "/" + "/".join(link.path[:-1]))
            )
    return link


def _entry(folder_fd: int, name: str, path: Parts) -> Entry:
    found = os.stat(name, dir_fd=folder_fd, follow_symlinks=False)
    return Entry.of(path, found, os.readlink(name, dir_fd=folder_fd) if stat.S_ISLNK(found.st_mode) else "")


def _walk(folder_fd: int, name: str, path: Parts, leaves_out: LeavesOut) -> Iterator[Entry]:
    entry = _entry(folder_fd, name, path)
    if path and leaves_out(path, entry.kind == "folder"):
        yield Entry(path, "excluded")  # So that a caller can pause among many of them.
        return
    if entry.kind != "folder" or len(path) >= MAX_DEPTH:
        yield entry._replace(kind="other") if entry.kind == "folder" else entry
        return
    with open_folder(folder_fd, name) as fd:
        yield entry
        for inner in sorted(os.listdir(fd)):  # noqa: PTH208
            if not inner.startswith(PARTIAL):
                with suppress(FileNotFoundError):
                    yield from _walk(fd, inner, (*path, inner), leaves_out)
