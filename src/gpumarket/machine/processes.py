"""This machine's processes: their names and their containers, kept current at little cost."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_CONTAINER = re.compile(r"libpod-([0-9a-f]{64})")
_NEW_FOR_LOOKS = 8
_OLD_EACH_LOOK = 4


class Process(NamedTuple):
    names: tuple[str, ...]  # In lower case, without a folder or ".exe". The first is the one to show.
    container: str | None

    def matches(self, pattern: str) -> bool:
        return any(fnmatchcase(name, pattern) for name in self.names)


def find_process(pid: int) -> Process | None:
    folder = Path(f"/proc/{pid}")
    try:
        # Its cgroup is the one mark of a container that a process inside cannot shed.
        cgroup, short, line = (_text(folder / name) for name in ("cgroup", "comm", "cmdline"))
    except OSError:
        return None
    words = line.split("\0")
    # Chromium writes its options into the first word. Under Wine that is a Windows path.
    program = re.split(r"[/\\]", words[0].partition(" --")[0])[-1]
    names = [program, short.strip(), *(["SteamLaunch"] if words[1:2] == ["SteamLaunch"] else [])]
    container = _CONTAINER.search(cgroup)
    plain = tuple(dict.fromkeys(name.lower().removesuffix(".exe")[:64] for name in names if name))
    return Process(plain or (str(pid),), container and container[1])


class Census(Generic[T]):
    """Something about every process. A new one is about to exec or to open a card, so it is examined at each
    look for a while. The old ones take turns."""

    def __init__(self, examine: Callable[[int], T], root: Path = Path("/proc")) -> None:
        self._examine = examine
        self._root = root
        self._found: dict[int, T] = {}
        self._looks_left: dict[int, int] = {}

    def look(self) -> dict[int, T]:
        pids = {int(name) for name in os.listdir(self._root) if name.isdigit()}  # noqa: PTH208
        for pid in self._found.keys() - pids:
            del self._found[pid]
        looks = _NEW_FOR_LOOKS if self._found else 1
        new = dict.fromkeys(pids - self._found.keys(), looks)
        self._looks_left = {pid: n - 1 for pid, n in self._looks_left.items() if n > 1 and pid in pids} | new
        for pid in {*self._looks_left, *list(self._found)[:_OLD_EACH_LOOK]}:
            self._found.pop(pid, None)
            self._found[pid] = self._examine(pid)
        return self._found


class Programs:
    """Which of some patterns a running program matches, and in which container."""

    def __init__(self) -> None:
        self._patterns: Collection[str] = ()
        self._census = Census(self._examine)

    def running(self, patterns: Collection[str]) -> Iterator[tuple[str, str | None]]:
        if patterns != self._patterns:
            self._patterns, self._census = patterns, Census(self._examine)
        for matches in self._census.look().values() if patterns else ():
            yield from matches

    def _examine(self, pid: int) -> list[tuple[str, str | None]]:
        found = find_process(pid)
        return [(each, found.container) for each in self._patterns if found.matches(each)] if found else []


def _text(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(4096).decode(errors="replace")
