"""The rig port on this machine. Everything that a driver is asked goes through a probe's process."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import trio

from gpumarket.lease.gauges import Gauges
from gpumarket.machine import cdi
from gpumarket.machine.awake import Awake, why_it_may_sleep
from gpumarket.machine.card_locks import CardLocks
from gpumarket.machine.host import describe_host, driver_environment, is_wsl
from gpumarket.ports.rig import Card, Look, Patience, Reading, Survey, User

_START_WITHIN_S = 25.0
_ANSWER_WITHIN_S = 0.45
_RENEW_EVERY_S = 10.0
_SILENT_S = 3.0
_LISTED_FOR_S = 5.0  # A driver may go on listing a process that has exited.


class _Probe:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gpumarket.machine.probe"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=driver_environment(),
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._buffer = b""
        self._is_asked = False
        self._waiting = trio.CancelScope(deadline=0)
        self.began_s = time.monotonic()
        self.cards: dict[str, Card] | None = None
        self.problems: list[str] = []

    @property
    def is_dead(self) -> bool:
        return self._process.poll() is not None

    async def ready(self, within_s: float) -> bool:
        if self.cards is None and (first := await self._line(within_s)):
            listed = (Card(*each) for each in first["cards"])
            found = [card._replace(devices=tuple(card.devices), links=tuple(card.links)) for card in listed]
            self.cards, self.problems = {card.id: card for card in _named(found)}, first["problems"]
        return self.cards is not None

    async def ask(self, order: object, patience_s: float = 0) -> Any:
        """While an answer is overdue, it waits for that one."""
        if not self._is_asked:
            self._is_asked = True
            self._write(json.dumps(order).encode())
            with trio.move_on_after(patience_s + _ANSWER_WITHIN_S) as self._waiting:
                await trio.lowlevel.wait_readable(self._output.fileno())
            if self._waiting.cancelled_caught:
                self._write(b"")
                return None
        answer = await self._line(_ANSWER_WITHIN_S)
        self._is_asked = answer is None
        return answer

    def calm(self, cards: Mapping[str, str], patience: Patience) -> dict[str, object] | None:
        """The same, in its own terms. None if it does not know every card by its device."""
        known = {device: (self.cards or {}).get(card_id) for device, card_id in cards.items()}
        limits = {
            card.id: (patience.limits_c[device], card.shows_users)
            for device, card in known.items()
            if card and device in card.devices
        }
        times = {"within_s": patience.within_ms / 1000, "every_s": patience.every_ms / 1000}
        return {**times, "cards": limits} if len(limits) == len(cards) else None

    def hurry(self) -> None:
        if self._is_asked and self._waiting.deadline > (soon_s := trio.current_time() + _ANSWER_WITHIN_S):
            self._waiting.deadline = soon_s
            self._write(b"")

    def _write(self, line: bytes) -> None:
        with suppress(OSError):
            self._input.write(line + b"\n")

    def close(self) -> None:
        self._process.kill()
        self._input.close()
        self._output.close()

    async def _line(self, within_s: float) -> Any:
        with trio.move_on_after(within_s):
            while b"\n" not in self._buffer:
                await trio.lowlevel.wait_readable(self._output.fileno())
                if not (data := self._output.read(65_536)):
                    return None
                self._buffer += data
        line, is_whole, rest = self._buffer.partition(b"\n")
        self._buffer = rest if is_whole else line
        try:
            return json.loads(line) if is_whole else None
        except ValueError:  # A driver has printed something.
            return None


class LocalRig:
    """Owns the probes. It replaces one that has died, hung or lost a card, and never waits long for a driver."""

    def __init__(
        self, is_job: Callable[[str], bool] = lambda _: False, own_pids: Callable[[], Collection[int]] = tuple
    ) -> None:
        self._is_job = is_job  # By a container's id.
        self._own_pids = own_pids  # Of the node's own processes on the cards.
        self._own_seen_s: dict[int, float] = {}
        self._awake = Awake()
        self._card_locks = CardLocks()
        self._probe: _Probe | None = None
        self._successor: _Probe | None = None
        self._dying: list[_Probe] = []
        self._renew_s = 0.0
        self._is_hurried = False
        self._heard_s: dict[str, float] = {}

    async def survey(self) -> Survey:
        try:
            probe = _Probe()
        except OSError as error:
            return Survey(describe_host(), problems=(f"the cards cannot be looked for: {error.strerror}.",))
        try:
            if not await probe.ready(_START_WITHIN_S):
                probe.problems.append("the drivers crashed or hung when they were asked for cards.")
        finally:
            self._retire(probe)
        self._renew_s = 0  # It may have found a card that the running probe does not know.
        return Survey(describe_host(), tuple((probe.cards or {}).values()), tuple(probe.problems))

    async def look(
        self, cards: Mapping[str, str], programs: Collection[str], patience: Patience | None = None
    ) -> Look:
        now_s, self._is_hurried = time.monotonic(), False
        self._heard_s = {device: self._heard_s.get(device, now_s) for device in cards}
        await self._renew(cards, now_s)
        if not (probe := self._probe):
            return Look({})
        order: dict[str, object] = {"cards": sorted(cards.values()), "programs": sorted(programs)}
        if patience and not (self._is_hurried or self._successor) and (calm := probe.calm(cards, patience)):
            answer = await probe.ask(order | {"calm": calm}, patience.within_ms / 1000)
            self._heard_s = dict.fromkeys(cards, now_s := time.monotonic())
        else:
            answer = await probe.ask(order)
        if not answer:
            return Look({})
        self._own_seen_s = {
            pid: at_s for pid, at_s in self._own_seen_s.items() if now_s - at_s < _LISTED_FOR_S
        }
        self._own_seen_s |= dict.fromkeys(self._own_pids(), now_s)
        readings = {}
        for device, card_id in cards.items():
            card = (probe.cards or {}).get(card_id)
            if card is None and self._successor:
                continue
            if card is None:
                readings[device] = Reading(error=" ".join(probe.problems) or "it is not there", is_gone=True)
            elif device not in card.devices:
                readings[device] = Reading(error="it has another number now. Run `sell` again", is_gone=True)
            elif found := answer["readings"].get(card_id):
                readings[device] = self._reading(card, found)
        self._heard_s |= {device: now_s for device, reading in readings.items() if not reading.is_gone}
        running = (pattern for pattern, container in answer["programs"] if not self._in_job(container))
        return Look(readings, frozenset(running))

    def hurry(self) -> None:
        self._is_hurried = True
        if self._probe:
            self._probe.hurry()

    def lock_cards(self, card_ids: Collection[str], home: str) -> Mapping[str, str]:
        return self._card_locks.keep(card_ids, home)

    def other_home(self, card_id: str) -> str | None:
        return self._card_locks.other_home(card_id)

    def rest(self) -> None:
        for probe in (self._probe, self._successor):
            self._retire(probe)
        self._probe = self._successor = None
        self._renew_s = 0

    def keep_awake(self, is_wanted: bool) -> str | None:
        return self._awake.set(is_wanted)

    async def why_it_may_sleep(self) -> str | None:
        return await trio.to_thread.run_sync(why_it_may_sleep)

    def utc_offset_s(self, unix_ms: int) -> int:
        return time.localtime(unix_ms // 1000).tm_gmtoff

    def close(self) -> None:
        self.rest()
        self._awake.set(False)
        self._card_locks.keep((), "")

    async def _renew(self, cards: Mapping[str, str], now_s: float) -> None:
        """A driver sees a card that has come back only when it is opened afresh. The old probe goes on until
        the new one is ready, so the cards that are well are never left unwatched."""
        probe = self._probe
        is_ailing = any(now_s - heard_s > _SILENT_S for heard_s in self._heard_s.values())
        is_wanted = (
            probe is None or probe.is_dead or is_ailing or not {*cards.values()} <= {*(probe.cards or ())}
        )
        self._retire(None)
        # One that is stuck in the kernel cannot be killed, and they must not pile up.
        if is_wanted and not self._successor and now_s >= self._renew_s and len(self._dying) < 3:
            self._renew_s = now_s + _RENEW_EVERY_S
            with suppress(OSError):
                self._successor = _Probe()
        if successor := self._successor:
            if await successor.ready(0.01 if probe else _ANSWER_WITHIN_S):
                self._retire(probe)
                self._probe, self._successor = successor, None
            elif successor.is_dead or now_s - successor.began_s > _START_WITHIN_S:
                self._retire(successor)
                self._successor = None

    def _retire(self, probe: _Probe | None) -> None:
        if probe:
            probe.close()
        self._dying = [each for each in (*self._dying, probe) if each and not each.is_dead]

    def _reading(self, card: Card, found: dict[str, Any]) -> Reading:
        users = tuple(
            User(*user)
            for pid, container, user in found["users"] or ()
            if pid not in self._own_seen_s and not self._in_job(container)
        )
        is_listed = card.shows_users and found["users"] is not None
        return Reading(**found)._replace(gauges=Gauges(*found["gauges"]), users=users if is_listed else None)

    def _in_job(self, container: str | None) -> bool:
        return container is not None and self._is_job(container)


def _named(cards: list[Card]) -> list[Card]:
    """With the names that this machine's CDI specs give them."""
    if is_wsl():  # It lists no processes, and hands a container all cards or none.

        def whole(position: int) -> str:  # See ports/devices.py.
            return f"nvidia.com/gpu=all:{position}" if len(cards) > 1 else "nvidia.com/gpu=all"

        return [
            card._replace(devices=(whole(position), *card.devices), shows_users=False)
            for position, card in enumerate(cards)
        ]
    known = cdi.known_devices()
    return [card._replace(devices=cdi.names_for(card.devices, known)) for card in cards]
