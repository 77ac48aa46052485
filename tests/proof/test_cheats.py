"""Sellers that claim a 4090. The arithmetic is in miniature, and each is charged for its counted work at full size."""

from hashlib import sha256
from random import Random

import pytest

from gpumarket.proof import responder
from gpumarket.proof.card import CardProof
from gpumarket.proof.challenge import Challenge, Failed, Passed
from gpumarket.proof.merkle import Tree
from gpumarket.proof.plan import Plan, miniature, plan_for
from gpumarket.proof.reference import ReferenceEngine, table_reader, walk_marks
from gpumarket.proof.seeds import derive
from sim.bench.proof_costs import MOST_ALLOWED_S, costs_of, known_cards
from sim.fakes.responder import LocalResponder
from tests.support.proofs import claim

FLOOR = claim("RTX 4090")
FULL = plan_for(FLOOR, 1)
FLOPS, BYTES_PER_S = 82.6e12, 1008e9  # A real 4090's peaks, which no cheat quite reaches.
FILL_MS = 1000 * FULL.filling.operations / (FLOPS / 2)


def small(plan):
    """With as many openings as a real proof."""
    return Plan(plan.cards, side=32, pages=2, walks=8, passes=1, depth=32, laps=4, steps=4)


def challenge(seller, cards=1, seed=0, scale=small, flops=FLOPS, round_trip_ms=250, more_ms=lambda: 0):
    buyer = Challenge(FLOOR, cards, "lease", sha256(bytes([seed])).digest(), round_trip_ms, scale)
    while buyer.verdict is None:
        due, message, _ = buyer.step
        answer = seller.answer(message)
        took_s = seller.work.operations / flops + seller.work.read_bytes / BYTES_PER_S
        buyer.take(answer, 1000 * took_s + (more_ms() if due == "walk" else 0))
    return buyer.verdict


def seller(engine=ReferenceEngine, cards=1, scale=small, lease="lease"):
    return LocalResponder(lease, cards, None, scale, engine)


@pytest.mark.parametrize("cards", [1, 3, 64])
def test_honest_cards_pass_and_show_no_more_than_they_have(cards):
    verdict = challenge(seller(cards=cards, scale=miniature), cards, scale=miniature)
    assert verdict == Passed(pytest.approx(82_600), pytest.approx(1008), 19_660)


def test_a_card_that_is_throttled_to_a_sixth_passes():
    assert isinstance(challenge(seller(), flops=FLOPS / 6, round_trip_ms=0, more_ms=lambda: 1500), Passed)


def test_a_processor_that_does_all_the_work_is_too_slow():
    assert challenge(seller(), flops=5e12).cause == "too_slow"


def test_a_seller_with_no_card_cannot_make_up_its_answers():
    class Guessing(ReferenceEngine):
        def multiply(self, key):
            return Random(key).randbytes(self.plan.patches)

        def walk(self, key):
            return Random(key).randbytes(self.plan.walks)

    assert {challenge(seller(Guessing), seed=seed).cause for seed in range(20)} == {"wrong_answer"}


@pytest.mark.parametrize(("skipped", "words"), [("multiply", "product"), ("walk", "memory")])
def test_half_the_work_skipped_is_found(skipped, words):
    def half(self, key):
        marks = getattr(ReferenceEngine, skipped)(self, key)
        return marks[: len(marks) // 2].ljust(len(marks), b"\0")

    skipping = type("Skipping", (ReferenceEngine,), {skipped: half})
    for seed in range(20):
        verdict = challenge(seller(skipping), seed=seed)
        assert verdict.cause == "wrong_answer" and words in verdict.reason


def test_a_little_work_skipped_passes_as_often_as_the_specification_says():
    class Skipping(ReferenceEngine):
        def multiply(self, key):
            marks = super().multiply(key)
            return marks[:-1] + bytes([marks[-1] ^ 1])

    passes = sum(isinstance(challenge(seller(Skipping), seed=seed), Passed) for seed in range(100))
    assert 4 <= passes <= 23  # 100 * (15 / 16) ** 32 is 12.7.


def test_work_that_is_done_only_once_it_is_opened_is_not_what_was_committed(monkeypatch):
    class Late(CardProof):
        def _commit(self, marks):
            super()._commit(marks)
            return Tree(bytes(len(marks))).root if len(self._trees) == 1 else self._trees[-1].root

    monkeypatch.setattr("sim.fakes.responder.CardProof", Late)
    assert challenge(seller()) == Failed("wrong_answer", "what it opened is not what it had committed to.")


class HalfMemory(ReferenceEngine):
    """It holds 12 GB of the table, and computes any other row when a walk comes to it."""

    reads = misses = 0

    def fill(self, key):
        self.compute = table_reader(self.plan, key)
        self.table = [self.compute(row) for row in range(self.plan.rows * 12_288 // FULL.memory_mb)]

    def read(self, row):
        self.reads += 1
        self.misses += row >= len(self.table)
        return self.table[row] if row < len(self.table) else self.compute(row)

    def walk(self, key):
        return walk_marks(self.plan, [(self.read, key, walk) for walk in range(self.plan.walks)])


@pytest.mark.parametrize(
    "miss_ms", [FILL_MS / FULL.pages, 1000 * 512 / 32e9], ids=["recomputed", "streamed over PCIe 4"]
)
def test_half_the_memory_gives_right_answers_too_late(miss_ms):
    card = HalfMemory(small(FULL))
    assert isinstance(challenge(seller(lambda _: card)), Passed)
    lost_ms = card.misses / card.reads * FULL.laps * FULL.walks * FULL.steps * miss_ms
    assert lost_ms > 2000 * MOST_ALLOWED_S
    assert challenge(seller(lambda _: card), more_ms=lambda: lost_ms).cause == "too_little_memory"


def test_half_the_memory_with_the_rest_left_out_gives_wrong_answers():
    class Forgetting(HalfMemory):
        def read(self, row):
            return self.table[row % len(self.table)]

    assert {challenge(seller(Forgetting), seed=seed).cause for seed in range(20)} == {"wrong_answer"}


def test_one_card_that_answers_for_two_must_change_its_table_at_every_lap():
    tables = []

    class Sharing(ReferenceEngine):
        def walk(self, key):
            tables.append(self)
            return super().walk(key)

    def all_laps(plan):
        return Plan(plan.cards, side=16, pages=1, walks=1, passes=1, depth=32, steps=1)

    def lost_ms():
        """At best a lap begins with the table that the last one ended with, and only part of it is replaced."""
        changes = len(tables) // 2
        return changes * FILL_MS * (2 - 24_576 / FULL.memory_mb)

    verdict = challenge(seller(Sharing, 2, all_laps), 2, scale=all_laps, more_ms=lost_ms)
    assert verdict.cause == "too_little_memory" and lost_ms() > 2000 * MOST_ALLOWED_S


def test_one_card_cannot_run_all_of_one_cards_laps_before_the_others(monkeypatch):
    """It would have to guess the other card's roots."""
    monkeypatch.setattr(
        responder, "next_lap_seed", lambda seed, roots: derive("lap", seed + roots[0] + bytes(32))
    )
    assert challenge(seller(cards=2), 2).cause == "wrong_answer"


def test_one_cards_work_does_not_count_for_another():
    done = {}

    class Copying(ReferenceEngine):
        def multiply(self, key):
            return done.setdefault("product", super().multiply(key))

    assert challenge(seller(Copying, 2), 2).cause == "wrong_answer"


def test_a_replayed_proof_fails():
    honest, answers = seller(), []

    class Recording:
        work = honest.work

        def answer(self, message):
            answers.append(answers.pop(0) if honest.is_done else honest.answer(message))
            return answers[-1]

    assert isinstance(challenge(Recording(), seed=1), Passed)
    assert isinstance(challenge(Recording(), seed=1), Passed)  # Only the seed makes it stale.
    assert challenge(Recording(), seed=2).cause == "wrong_answer"


def test_a_challenge_passed_on_to_an_honest_seller_fails():
    assert challenge(seller(lease="the liar's own lease there")).cause == "wrong_answer"


def test_a_slow_round_trip_buys_no_more_than_a_quarter_of_a_second():
    slow = FULL.multiplying.operations / (MOST_ALLOWED_S + 0.01)
    assert challenge(seller(), flops=slow, round_trip_ms=60_000).cause == "too_slow"
    assert challenge(seller(), round_trip_ms=60_000) == challenge(seller(), round_trip_ms=0)


def test_on_every_card_over_4_gb_recomputing_or_swapping_takes_twice_the_time_allowed():
    for name, gpu in known_cards().items():
        if gpu.vram_mb > 4096 and gpu.card.chip not in ("gb10", "mi300a"):
            costs = costs_of(gpu)
            assert costs.recomputing_s > 5 * MOST_ALLOWED_S and costs.swapping_s > 2 * MOST_ALLOWED_S, name
