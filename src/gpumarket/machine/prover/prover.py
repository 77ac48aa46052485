"""The real `Prover`: it starts a process for each card, and gives them their orders together."""

import os
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import msgpack
import trio

from gpumarket.machine.host import driver_environment
from gpumarket.machine.prover.device import DEVICE_VARIABLE, CannotProve
from gpumarket.ports.prover import Target
from gpumarket.proof.plan import MAX_CARDS
from gpumarket.proof.responder import Responder
from gpumarket.records.errors import printable
from gpumarket.records.packing import pack

ORDER_WITHIN_S = 60
_DIES_WITHIN_S = 10  # A process that is stuck in a driver cannot be killed.
_WHY_NOT_LASTS_S = 60  # The owner may have mended it by then.


class _Workers:
    """The processes of some cards, from their first orders until `close`."""

    def __init__(self) -> None:
        self.processes: list[trio.Process] = []

    async def ask(self, orders: Sequence[object]) -> list[bytes]:
        """One order for each card."""
        try:
            while len(self.processes) < len(orders):
                with trio.CancelScope(shield=True):  # Or a process could be started and not known.
                    self.processes.append(await _start())
                await trio.lowlevel.checkpoint()
            for process, order in zip(self.processes, orders, strict=True):
                assert process.stdin
                with suppress(trio.BrokenResourceError):  # Reading finds out why.
                    await process.stdin.send_all(pack(order))
        except OSError as error:
            raise CannotProve(f"the card's process cannot be started: {error.strerror}.") from None
        return [await _result(process) for process in self.processes]

    async def close(self) -> None:
        for process in self.processes:
            process.kill()
        with trio.CancelScope(deadline=trio.current_time() + _DIES_WITHIN_S, shield=True):
            for process in self.processes:
                assert process.stdin and process.stdout
                await process.stdin.aclose()
                await process.stdout.aclose()
                await process.wait()


class _Session:
    def __init__(self, workers: _Workers, cards: Sequence[Target], lease_id: str) -> None:
        self._workers = workers
        self._cards = cards
        vram_mb = min((card.vram_mb for card in cards if card.vram_mb), default=None)
        self._responder = Responder(lease_id, len(cards), vram_mb)

    @property
    def is_done(self) -> bool:
        return self._responder.is_done

    async def answer(self, message: bytes) -> bytes:
        answering = self._responder.take(message)
        tasks = next(answering)
        with trio.move_on_after(ORDER_WITHIN_S):
            while True:
                if tasks[0].round == "prepare":
                    sizes = self._responder.plan.fields()
                    results = await self._workers.ask([("prepare", card, sizes) for card in self._cards])
                else:
                    results = await self._workers.ask(tasks)
                try:
                    tasks = answering.send(results)
                except StopIteration as done:
                    return bytes(done.value)
        raise _no_answer()


class CardProver:
    """Owns every process that is on a card for a proof or a wipe. None outlives the call that started it."""

    def __init__(self) -> None:
        self._live: set[_Workers] = set()
        self._found: set[Target] = set()
        self._why_not: dict[Target, tuple[float, str]] = {}

    @property
    def pids(self) -> frozenset[int]:
        return frozenset(process.pid for workers in self._live for process in workers.processes)

    async def why_not(self, cards: Sequence[Target]) -> str | None:
        if len(cards) > MAX_CARDS:
            return f"a proof is of at most {MAX_CARDS} cards."
        if not os.environ.get(DEVICE_VARIABLE) and not all(card.card_id or card.device for card in cards):
            return "the offer was declared with no card behind it. Name one with `sell --device`."
        for card in (each._replace(vram_mb=None) for each in cards):
            until_s, why = self._why_not.get(card, (0, ""))
            if why and trio.current_time() < until_s:
                return why
            if card not in self._found:
                try:
                    await self._once([("find", card)])
                except CannotProve as error:
                    self._why_not[card] = (trio.current_time() + _WHY_NOT_LASTS_S, str(error))
                    return str(error)
                self._found.add(card)
        return None

    @asynccontextmanager
    async def session(self, cards: Sequence[Target], lease_id: str) -> AsyncIterator[_Session]:
        async with self._workers() as workers:
            yield _Session(workers, cards, lease_id)

    async def wipe(self, cards: Sequence[Target]) -> None:
        await self._once([("wipe", card) for card in cards])

    async def _once(self, orders: Sequence[object]) -> None:
        async with self._workers() as workers:
            with trio.move_on_after(ORDER_WITHIN_S):
                await workers.ask(orders)
                return
        raise _no_answer()

    @asynccontextmanager
    async def _workers(self) -> AsyncIterator[_Workers]:
        self._live.add(workers := _Workers())
        try:
            yield workers
        finally:
            await workers.close()
            self._live.remove(workers)


async def _start() -> trio.Process:
    env = driver_environment() | {"OPENBLAS_NUM_THREADS": "1"}  # Or numpy starts a thread for each core.
    return await trio.lowlevel.open_process(
        [sys.executable, "-P", "-m", "gpumarket.machine.prover.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=env,
        start_new_session=True,
    )


async def _result(process: trio.Process) -> bytes:
    assert process.stdout
    unpacker = msgpack.Unpacker()
    async for data in process.stdout:
        unpacker.feed(data)
        for result, why in unpacker:
            if why is not None:
                raise CannotProve(printable(why))
            return bytes(result)
    raise CannotProve(f"the card's process ended with the status {await process.wait()}.")


def _no_answer() -> CannotProve:
    return CannotProve(f"the card did not finish in {ORDER_WITHIN_S} s.")
