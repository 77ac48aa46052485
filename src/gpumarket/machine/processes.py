"""This machine's processes: their names and their containers, kept current at little cost."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_CONTAINER = re.compile(r"libpod-([0-9a-f]{64})")
_YOUNG_FOR_S = 30.0
_YOUNG_EACH_LOOK = 100
_OLD_EACH_LOOK = 4
_LIST_EVERY = 30  # Looks, whatever the kernel says.


class Process(NamedTuple):
    names: tuple[str, ...]  # In lower case, without a folder or ".exe". The first is the one to show.
    container: str | None
    is_browser: bool = False  # By its options, whatever its name.

    def matches(self, pattern: str) -> bool:
        return _is_among(pattern, self.names)


@lru_cache(1024)
def _is_among(pattern: str, names: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.replace(" ", ""), pattern.replace(" ", "")) for name in names)


def find_process(pid: int, known: Process | None = None) -> Process | None:
    """One that is `known` gets only new names: a dying process leaves its cgroup before it leaves a card."""
    try:
        container = known.container if known else _container_of(pid)
        short, line = _text(pid, "comm"), _text(pid, "cmdline")
    except OSError:
        return known
    return known if known and not line else _named(pid, short, line)._replace(container=container)


def _container_of(pid: int) -> str | None:
    """Its cgroup is the one mark of a container that a process inside cannot shed."""
    found = _CONTAINER.search(_text(pid, "cgroup"))
    return found[1] if found else None


@lru_cache(128)
def _named(pid: int, short: str, line: str) -> Process:
    words = line.split("\0")
    # Chromium writes its options into the first word. Under Wine that is a Windows path.
    path = words[0].partition(" --")[0]
    if path == "/proc/self/exe":
        with suppress(OSError):
            path = str(Path(f"/proc/{pid}/exe").readlink()).removesuffix(" (deleted)")
    program = re.split(r"[/\\]", path)[-1]
    names = [program, short.strip(), *(["SteamLaunch"] if words[1:2] == ["SteamLaunch"] else [])]
    plain = tuple(dict.fromkeys(name.lower().removesuffix(".exe")[:64] for name in names if name))
    return Process(plain or (str(pid),), None, "--type=gpu-process" in line)


class Census(Generic[T]):
    """Something about every process. A new one is about to exec or to open a card, so it is examined at each
    look for a while. The old ones take turns, as do young ones in a flood."""

    def __init__(self, examine: Callable[[int], T], root: Path = Path("/proc")) -> None:
        self._examine = examine
        self._root, self._loadavg = root, str(root / "loadavg")
        self._mark, self._same_for = "", 0
        self._found: dict[int, T] = {}
        self._young: dict[int, float] = {}  # When each was first seen, the youngest last.

    def look(self) -> dict[int, T]:
        new, now_s = [], time.monotonic()
        if self._may_have_changed():
            pids = {int(name) for name in os.listdir(self._root) if name.isdigit()}  # noqa: PTH208
            for pid in self._found.keys() - pids:
                del self._found[pid]
            new = sorted(pids - self._found.keys())
        self._young = {p: s for p, s in self._young.items() if p in self._found and now_s - s < _YOUNG_FOR_S}
        self._young |= dict.fromkeys(new if self._found else (), now_s)
        for pid in {*new, *list(self._young)[-_YOUNG_EACH_LOOK:], *islice(self._found, _OLD_EACH_LOOK)}:
            self._found.pop(pid, None)
            self._found[pid] = self._examine(pid)
        return self._found

    def _may_have_changed(self) -> bool:
        """Listing them is the dearest part of a look. The kernel says how many threads there are, and the id of the
        newest. One that was still being born at a listing is caught by the next."""
        try:
            mark = _read(self._loadavg).partition("/")[2]
        except OSError:
            return True
        self._same_for = self._same_for + 1 if mark == self._mark and not mark.startswith("0") else 0
        self._mark = mark
        return self._same_for < 2 or self._same_for % _LIST_EVERY == 0


class Programs:
    """Which of some patterns a running program matches, and in which container."""

    def __init__(self) -> None:
        self._patterns: Collection[str] = ()
        self._census = Census(self._examine)

    def running(
        self, patterns: Collection[str], on_cards: Iterable[Process | None]
    ) -> Iterator[tuple[str, str | None]]:
        if patterns != self._patterns:
            self._patterns, self._census = patterns, Census(self._examine)
        for matches in self._census.look().values() if patterns else ():
            yield from matches
        for process in on_cards:
            yield from self._matches(process)

    def _examine(self, pid: int) -> list[tuple[str, str | None]]:
        with suppress(OSError):  # Most match nothing, and then their containers do not matter.
            if self._matches(_named(pid, _text(pid, "comm"), _text(pid, "cmdline"))):
                return self._matches(find_process(pid))
        return []

    def _matches(self, found: Process | None) -> list[tuple[str, str | None]]:
        return [(each, found.container) for each in self._patterns if found.matches(each)] if found else []


def _text(pid: int, name: str) -> str:
    return _read(f"/proc/{pid}/{name}")


def _read(path: str) -> str:
    """`open` and `Path` would cost several times what the kernel does."""
    file = os.open(path, os.O_RDONLY)
    try:
        return os.read(file, 4096).decode(errors="replace")
    finally:
        os.close(file)
