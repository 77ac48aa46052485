"""What each side does with messages that no honest peer sends."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumarket.proof.card import ROUNDS
from gpumarket.proof.challenge import MAX_ANSWER_BYTES, Challenge, Failed
from gpumarket.proof.merkle import Tree, opened_mark, opening_bytes
from gpumarket.proof.plan import MAX_CARDS, MAX_PAGES, MAX_SIDE, MAX_WALKS, Plan, miniature
from gpumarket.proof.responder import Responder
from gpumarket.proof.seeds import opened_places
from gpumarket.records.errors import BadInput
from gpumarket.records.packing import pack, unpack
from sim.bench.proofs import measure_buyer
from sim.fakes.responder import LocalResponder
from tests.support.proofs import claim

FLOOR = claim("RTX 4090")
PLAN = {"round": "prepare", "cards": 2, "side": 128, "pages": 1, "walks": 1, "passes": 1}
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.binary()
    | st.sampled_from(ROUNDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from([*PLAN, "seed"]), inner),
    max_leaves=6,
)


def sides_at(due):
    buyer = Challenge(FLOOR, 2, "lease", bytes(32), scale=miniature)
    seller = LocalResponder("lease", 2, scale=miniature)
    while buyer.step.round != due:
        buyer.take(seller.answer(buyer.step.message), 1)
    return buyer, seller


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("cards", each) for each in (0, 1, 3, True)],
        *[("side", each) for each in (0, 129, MAX_SIDE + 128, 128.0, "128", None)],
        *[
            ("pages", -1),
            ("pages", MAX_PAGES + 1),
            ("walks", MAX_WALKS + 1),
            ("passes", 17),
            ("round", "walk"),
        ],
    ],
)
def test_a_seller_refuses_a_plan_out_of_bounds(name, value):
    with pytest.raises(BadInput, match=f"^{name} is"):
        Responder("lease", 2, None).take(pack({**PLAN, name: value}))


def test_a_buyer_cannot_set_the_sizes_that_the_protocol_fixes():
    (seller := Responder("lease", 2, None)).take(pack({**PLAN, "laps": 10**9, "depth": 10**9}))
    assert seller.plan == Plan(2, 128, 1, 1, 1)


@pytest.mark.parametrize("due", ROUNDS[1:])
def test_a_seller_takes_each_round_once_and_in_order(due):
    buyer, seller = sides_at(due)
    wrong = [{**PLAN, "round": other, "seed": bytes(32)} for other in ROUNDS if other != due]
    wrong += [{"round": due, "seed": seed} for seed in (None, bytes(31), "0" * 32)]
    for message in [*wrong, {"round": due, "seed": bytes(32), "more": bytes(300)}]:
        with pytest.raises(BadInput):
            seller.answer(pack(message))
    seller.answer(buyer.step.message)
    with pytest.raises(BadInput):
        seller.answer(buyer.step.message)


@given(st.sampled_from(ROUNDS), st.binary() | VALUES.map(pack))
def test_noise_from_a_buyer_is_refused(due, noise):
    with pytest.raises(BadInput):
        sides_at(due)[1].answer(noise)


@given(st.sampled_from(["multiply", "walk", "open"]), st.binary() | VALUES.map(lambda v: pack({"cards": v})))
def test_noise_from_a_seller_fails_its_proof(due, noise):
    buyer, _ = sides_at(due)
    buyer.take(noise, 1)
    assert buyer.verdict == Failed("bad_answer", f'its answer in the round "{due}" is malformed.')


@given(st.sampled_from(["multiply", "walk", "open"]), st.integers(0, 1), st.integers(0, 2**20))
def test_any_changed_bit_of_an_answer_fails_the_proof(due, card, bit):
    buyer, seller = sides_at(due)
    parts = [bytearray(part) for part in unpack(seller.answer(buyer.step.message))["cards"]]
    size = 32 if due == "walk" else len(parts[card])  # The last lap's root counts only if that lap is opened.
    parts[card][bit // 8 % size] ^= 1 << bit % 8
    buyer.take(pack({"cards": parts}), 1)
    while buyer.verdict is None:
        buyer.take(seller.answer(buyer.step.message), 1)
    assert buyer.verdict.cause == "wrong_answer"


@pytest.mark.parametrize(
    ("due", "cause"),
    [*zip(ROUNDS, ["no_answer", "too_slow", "no_answer", "too_little_memory", "no_answer"], strict=True)],
)
def test_a_right_answer_that_is_late_fails(due, cause):
    buyer, seller = sides_at(due)
    buyer.take(seller.answer(buyer.step.message), buyer.step.allowed_ms + 1)
    assert buyer.verdict.cause == cause


def test_the_largest_honest_answer_is_within_the_limit():
    for cards in range(1, MAX_CARDS + 1):
        plan = Plan(cards, MAX_SIDE, MAX_PAGES, MAX_WALKS)
        size = sum(
            opening_bytes(plan.walks if tree else plan.patches) for tree, _ in opened_places(plan, b"")
        )
        assert len(pack({"cards": [bytes(max(size, 32 * plan.laps))] * cards})) <= MAX_ANSWER_BYTES


@pytest.mark.parametrize("count", [1, 1024, 1025, 3 * 1024, 4 * 1024, 5 * 1024 + 7])
def test_a_tree_opens_each_mark_only_at_its_own_place(count):
    marks = bytes(number % 251 for number in range(count))
    tree = Tree(marks)
    for mark in {0, count // 2, count - 1}:
        assert len(tree.opening(mark)) == opening_bytes(count)
        assert opened_mark(tree.root, mark, tree.opening(mark)) == marks[mark]
        assert count <= 1024 or opened_mark(tree.root, mark ^ 1024, tree.opening(mark)) is None


def test_numpy_is_imported_only_for_a_proof():
    script = "import sys, gpumarket.proof.challenge, gpumarket.machine.prover.prover; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_proof_of_full_size_passes_in_under_200_kb():
    assert measure_buyer(cards=2, rounds=1)["kB"] < 200
