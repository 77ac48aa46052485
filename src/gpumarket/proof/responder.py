"""The seller's side of a proof: it checks each of the buyer's messages, and says what the cards must do."""

from collections.abc import Generator

from gpumarket.proof.card import ROUNDS, Round, Task
from gpumarket.proof.plan import Plan, Scale, Work, full_size
from gpumarket.proof.seeds import SEED_BYTES, card_keys, next_lap_seed
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.packing import pack, unpack

MAX_MESSAGE_BYTES = 256

# It yields a task for each card, is sent their results, and returns the answer to the buyer.
Answering = Generator[list[Task], list[bytes], bytes]


class Responder:
    """Takes each round once and in order, so that a proof's work is bounded by its plan."""

    def __init__(self, lease_id: str, cards: int, vram_mb: int | None, scale: Scale = full_size) -> None:
        self._lease_id = lease_id
        self._cards = cards
        self._vram_mb = vram_mb
        self._scale = scale
        self._to_come = list(ROUNDS)
        self._sent: Plan | None = None
        self.work = Work()  # Of each card, for the last message.

    @property
    def plan(self) -> Plan:
        """What the cards compute. It is known once the first message has been taken."""
        assert self._sent is not None
        return self._scale(self._sent)

    @property
    def is_done(self) -> bool:
        return not self._to_come

    def take(self, message: bytes) -> Answering:
        """Raises BadInput before any work is asked for."""
        if self.is_done:
            raise BadInput("the proof is over.")
        if len(message) > MAX_MESSAGE_BYTES:
            raise BadInput(f"a message of a proof has at most {MAX_MESSAGE_BYTES} bytes.")
        fields, due = Fields(unpack(message)), self._to_come[0]
        fields.choice("round", [due])
        seed = fields.raw.get("seed")
        if self._sent is None:
            self._sent, seed = self._read_plan(fields), b""
        elif not isinstance(seed, bytes) or len(seed) != SEED_BYTES:
            fields.refuse("seed", f"{SEED_BYTES} bytes")
        works = {"multiply": self._sent.multiplying, "fill": self._sent.filling, "walk": self._sent.walking}
        self.work = works.get(self._to_come.pop(0), Work())
        return self._answer(due, seed)

    def _read_plan(self, fields: Fields) -> Plan:
        plan = Plan.read(fields)
        if plan.cards != self._cards:
            fields.refuse("cards", f"{self._cards}, as in the lease")
        if self._vram_mb is not None and plan.memory_mb > self._vram_mb:
            raise BadInput(
                f"the plan fills {plan.memory_mb} MB of each card, but the offer has {self._vram_mb}."
            )
        return plan

    def _answer(self, due: Round, seed: bytes) -> Answering:
        answers = [b""] * self._cards
        for _ in range(self.plan.laps if due == "walk" else 1):
            results = yield [Task(due, key) for key in card_keys(due, seed, self._lease_id, self._cards)]
            answers = [so_far + result for so_far, result in zip(answers, results, strict=True)]
            seed = next_lap_seed(seed, results)
        return pack({"cards": answers})
