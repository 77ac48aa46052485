"""The process that talks to the drivers, so that one that hangs or crashes never takes the node along.

Its first line lists the cards. Then it answers each order on its input with readings. If the order says what is
calm, the answer waits until something is not, the time is up or an empty line comes. Each card has a thread, so that
one that hangs does not silence the others.
"""

import json
import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from gpumarket.machine.amd import amd_finders
from gpumarket.machine.nvidia import nvidia_finders
from gpumarket.machine.processes import Process, Programs, find_process
from gpumarket.machine.sensors import Finder, Sensor, Unusable, Use
from gpumarket.ports.card_use import is_calm
from gpumarket.ports.rig import Reading, User

FIND_WITHIN_S = 15.0
_READ_WITHIN_S = 0.25

# A reading, and each process on the card with its id and its container.
_Seen = tuple[Reading, list[tuple[int, str | None, User]] | None]


class _Watcher:
    def __init__(self, sensor: Sensor) -> None:
        self._sensor = sensor
        self._orders: SimpleQueue[None] = SimpleQueue()
        self._answers: SimpleQueue[_Seen] = SimpleQueue()
        self.processes: dict[int, Process | None] = {}
        self._is_asked = False
        threading.Thread(target=self._serve, daemon=True).start()

    def ask(self) -> None:
        if not self._is_asked:
            self._is_asked = True
            self._orders.put(None)

    def answer(self, deadline_s: float) -> _Seen | None:
        """A late one is kept for the next look."""
        try:
            seen = self._answers.get(timeout=max(0, deadline_s - time.monotonic()))
        except Empty:
            return None
        self._is_asked = False
        return seen

    def _serve(self) -> None:
        while True:
            self._orders.get()
            try:
                reading, uses = self._sensor.read()
            except Exception as error:
                reading, uses = Reading(error=f"reading it failed with {error!r}", is_gone=True), None
            self.processes = {u.pid: find_process(u.pid, self.processes.get(u.pid)) for u in uses or ()}
            self._answers.put((reading, None if uses is None else [*map(self._user, uses)]))

    def _user(self, use: Use) -> tuple[int, str | None, User]:
        user = User(None, use.load_percent, use.encoder_percent, use.memory_mb)
        if process := self.processes[use.pid]:
            user = user._replace(name=process.names[0], is_browser=process.is_browser)
        return use.pid, process.container if process else None, user


def _find_all() -> tuple[list[Sensor], list[str]]:
    found: dict[tuple[str, int], list[Sensor]] = {}
    problems: list[str] = []
    threads: list[threading.Thread] = []

    def attempt(name: str, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Unusable as error:
                problems.append(str(error))
            except Exception as error:
                problems.append(f"{name} could not be read: {error!r}.")

        (thread := threading.Thread(target=guarded, name=name, daemon=True)).start()
        threads.append(thread)

    def find_cards(vendor: str, finders: Callable[[], list[Finder]]) -> None:
        for index, finder in enumerate(finders()):
            attempt(f"{vendor} card {index}", partial(find_one, (vendor, index), finder))

    def find_one(place: tuple[str, int], finder: Finder) -> None:
        found[place] = finder()

    attempt("NVIDIA's driver", partial(find_cards, "NVIDIA", nvidia_finders))
    attempt("AMD's driver", partial(find_cards, "AMD", amd_finders))
    deadline_s = time.monotonic() + FIND_WITHIN_S
    for thread in threads:  # It grows meanwhile.
        thread.join(max(0, deadline_s - time.monotonic()))
    problems += [f"{thread.name} does not answer." for thread in threads if thread.is_alive()]
    return [sensor for _, sensors in sorted(found.copy().items()) for sensor in sensors], problems


class _Orders:
    """Standard input, without a buffer that would hide a line from `select`."""

    def __init__(self) -> None:
        self._unread = b""

    def next(self, within_s: float | None = None) -> bytes | None:
        """None if the time is up first."""
        while b"\n" not in self._unread:
            if not select.select([0], [], [], within_s)[0]:
                return None
            if not (data := os.read(0, 65_536)):
                raise EOFError
            self._unread += data
        line, _, self._unread = self._unread.partition(b"\n")
        return line


def _answer(
    order: dict[str, Any], watchers: dict[str, _Watcher], programs: Programs, orders: _Orders
) -> object:
    asked, calm = {key: watchers[key] for key in order["cards"] if key in watchers}, order.get("calm", {})
    until_s = time.monotonic() + calm.get("within_s", 0)
    while True:
        began_s = time.monotonic()
        for watcher in asked.values():
            watcher.ask()
        seen = {key: it for key, watcher in asked.items() if (it := watcher.answer(began_s + _READ_WITHIN_S))}
        on_cards = [process for watcher in asked.values() for process in watcher.processes.values()]
        running = list(set(programs.running(order["programs"], on_cards)))
        if running or began_s >= until_s or not _is_calm(seen, calm["cards"]):
            break
        next_s = min(began_s + calm["every_s"], until_s)
        if orders.next(max(0, next_s - time.monotonic())) is not None:
            until_s = 0
    readings = {key: {**reading._asdict(), "users": users} for key, (reading, users) in seen.items()}
    return {"readings": readings, "programs": running}


def _is_calm(seen: dict[str, _Seen], cards: dict[str, tuple[int, bool]]) -> bool:
    for key, (limit_c, shows_users) in cards.items():
        reading, users = seen.get(key, (None, None))
        if reading and shows_users and users is not None:
            reading = reading._replace(users=tuple(user for _, _, user in users))
        if not is_calm(reading, limit_c):
            return False
    return True


def main() -> None:
    sensors, problems = _find_all()
    print(json.dumps({"cards": [sensor.card for sensor in sensors], "problems": problems}), flush=True)
    watchers = {sensor.card.id: _Watcher(sensor) for sensor in sensors}
    programs, orders = Programs(), _Orders()
    while True:
        if line := orders.next():
            print(json.dumps(_answer(json.loads(line), watchers, programs, orders)), flush=True)


if __name__ == "__main__":
    with suppress(BrokenPipeError, EOFError):
        main()
    os._exit(0)  # A driver's own exit handlers may hang too.
