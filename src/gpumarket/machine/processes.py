"""This machine's processes: their names and their containers, kept current at little cost."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

_CONTAINER = re.compile(r"libpod-([0-9a-f]{64})")
_YOUNG_FOR_S = 30.0
_YOUNG_EACH_LOOK = 100
_OLD_EACH_LOOK = 4


class Process(NamedTuple):
    names: tuple[str, ...]  # In lower case, without a folder or ".exe". The first is the one to show.
    container: str | None
    is_browser: bool = False  # By its options, whatever its name.

    def matches(self, pattern: str) -> bool:
        return any(fnmatchcase(name.replace(" ", ""), pattern.replace(" ", "")) for name in self.names)


def find_process(pid: int, known: Process | None = None) -> Process | None:
    """One that is `known` gets only new names: a dying process leaves its cgroup before it leaves a card."""
    folder = Path(f"/proc/{pid}")
    try:
        # Its cgroup is the one mark of a container that a process inside cannot shed.
        found = None if known else _CONTAINER.search(_text(folder / "cgroup"))
        short, line = _text(folder / "comm"), _text(folder / "cmdline")
    except OSError:
        return known
    if known and not line:
        return known
    words = line.split("\0")
    # Chromium writes its options into the first word. Under Wine that is a Windows path.
    path = words[0].partition(" --")[0]
    if path == "/proc/self/exe":
        with suppress(OSError):
            path = str((folder / "exe").readlink()).removesuffix(" (deleted)")
    program = re.split(r"[/\\]", path)[-1]
    names = [program, short.strip(), *(["SteamLaunch"] if words[1:2] == ["SteamLaunch"] else [])]
    container = known.container if known else found and found[1]
    plain = tuple(dict.fromkeys(name.lower().removesuffix(".exe")[:64] for name in names if name))
    return Process(plain or (str(pid),), container, "--type=gpu-process" in line)


class Census(Generic[T]):
    """Something about every process. A new one is about to exec or to open a card, so it is examined at each
    look for a while. The old ones take turns, as do young ones in a flood."""

    def __init__(self, examine: Callable[[int], T], root: Path = Path("/proc")) -> None:
        self._examine = examine
        self._root = root
        self._found: dict[int, T] = {}
        self._young: dict[int, float] = {}  # When each was first seen, the youngest last.

    def look(self) -> dict[int, T]:
        pids = {int(name) for name in os.listdir(self._root) if name.isdigit()}  # noqa: PTH208
        for pid in self._found.keys() - pids:
            del self._found[pid]
        new, now_s = sorted(pids - self._found.keys()), time.monotonic()
        self._young = {p: s for p, s in self._young.items() if p in pids and now_s - s < _YOUNG_FOR_S}
        self._young |= dict.fromkeys(new if self._found else (), now_s)
        for pid in {*new, *list(self._young)[-_YOUNG_EACH_LOOK:], *list(self._found)[:_OLD_EACH_LOOK]}:
            self._found.pop(pid, None)
            self._found[pid] = self._examine(pid)
        return self._found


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
        return self._matches(find_process(pid))

    def _matches(self, found: Process | None) -> list[tuple[str, str | None]]:
        return [(each, found.container) for each in self._patterns if found.matches(each)] if found else []


def _text(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(4096).decode(errors="replace")
