"""Cards that compute a miniature of each proof with the reference, and take the time of the whole one."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from gpumarket.ports.clock import Clock
from gpumarket.ports.prover import Session, Target
from gpumarket.proof.plan import miniature
from gpumarket.records.errors import CannotDo
from sim.fakes.responder import LocalResponder


@dataclass
class SimProver:
    """Its figures are what each of its cards really does. By default that is half of an RTX 4090's specification."""

    clock: Clock
    gflops: float = 41_000
    gb_per_s: float = 500
    vram_mb: int = 24_576
    start_ms: int = 500  # To open the driver.
    obstacle: str | None = None
    wipes: list[str | None] = field(default_factory=list)  # The device of each that has been finished.
    proved: set[str] = field(default_factory=set)  # Leases. Its machine shares this with the observer.
    sessions: int = 0  # And wipes, that are under way.
    pids: frozenset[int] = frozenset()

    async def why_not(self, cards: Sequence[Target]) -> str | None:
        return self.obstacle

    @asynccontextmanager
    async def session(self, cards: Sequence[Target], lease_id: str) -> AsyncIterator[Session]:
        self.proved.add(lease_id)
        async with self._opened():
            yield _Session(self, LocalResponder(lease_id, len(cards), cards[0].vram_mb, miniature))

    async def wipe(self, cards: Sequence[Target]) -> None:
        async with self._opened():
            await self.clock.sleep(self.vram_mb / self.gb_per_s)
            self.wipes += [card.device for card in cards]

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[None]:
        self.sessions += 1
        try:
            await self.clock.sleep(self.start_ms)
            yield
        finally:
            self.sessions -= 1


@dataclass
class _Session:
    cards: SimProver
    responder: LocalResponder

    @property
    def is_done(self) -> bool:
        return self.responder.is_done

    async def answer(self, message: bytes) -> bytes:
        answer, cards = self.responder.answer(message), self.cards
        operations, read_bytes, memory_mb = self.responder.work
        if memory_mb > cards.vram_mb:
            raise CannotDo("cannot_prove", "the card is out of memory.")
        await cards.clock.sleep((operations / cards.gflops + read_bytes / cards.gb_per_s) / 1e6)
        return answer
