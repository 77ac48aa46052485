"""A seller's side of a proof that needs no card."""

from collections.abc import Callable

from gpumarket.proof.card import CardProof, Engine
from gpumarket.proof.plan import Plan, Scale, full_size
from gpumarket.proof.responder import Responder


class LocalResponder(Responder):
    """Does the cards' work itself, one after another. By default it uses the reference."""

    def __init__(
        self,
        lease_id: str,
        cards: int,
        vram_mb: int | None = None,
        scale: Scale = full_size,
        make_engine: Callable[[Plan], Engine] | None = None,
    ) -> None:
        from gpumarket.proof.reference import ReferenceEngine

        super().__init__(lease_id, cards, vram_mb, scale)
        self._make_engine = make_engine or ReferenceEngine
        self._proofs: list[CardProof] = []

    def answer(self, message: bytes) -> bytes:
        answering = self.take(message)
        self._proofs = self._proofs or [
            CardProof(self.plan, self._make_engine(self.plan)) for _ in range(self._cards)
        ]
        tasks = next(answering)
        try:
            while True:
                tasks = answering.send(
                    [card.do(task) for card, task in zip(self._proofs, tasks, strict=True)]
                )
        except StopIteration as done:
            return bytes(done.value)
