"""proof.json against the kernels, the reference, and the words of 12-proofs.md done in whole numbers."""

import json
import struct
from hashlib import sha256
from pathlib import Path

from Crypto.Cipher import ChaCha20

from gpumarket.machine.prover.engine import KernelEngine
from gpumarket.proof import reference
from gpumarket.proof.plan import Plan
from gpumarket.proof.seeds import opened_places
from gpumarket.records.packing import unpack
from sim.fakes.responder import LocalResponder
from tests.support.proofs import processor

VECTOR = json.loads((Path(__file__).parents[2] / "protocol/vectors/proof.json").read_text())
PLAN, CARD = Plan(**VECTOR["plan"]), VECTOR["card"]
KEYS = {name: bytes.fromhex(key) for name, key in CARD["keys"].items()}
WORD = 2**32


def derive(purpose, number, source):
    return sha256(
        b"gpumarket/proof/" + purpose.encode() + b"\0" + struct.pack("<I", number) + source
    ).digest()


def stream(key, kind, number, layout):
    cipher = ChaCha20.new(key=key, nonce=struct.pack("<3I", number, kind, 0))
    return struct.unpack(layout, cipher.encrypt(bytes(struct.calcsize(layout))))


def mix(word):
    word %= WORD
    word = (word ^ word >> 16) * 0x85EBCA6B % WORD
    word = (word ^ word >> 13) * 0xC2B2AE35 % WORD
    return word ^ word >> 16


def element(left, right):
    total = 0
    for a, b in zip(left, right, strict=True):
        total += a * b
        unit = 1 << max(0, abs(total).bit_length() - 24)
        units, rest = divmod(total, unit)
        total = unit * (units + (2 * rest + units % 2 > unit))
    return int.from_bytes(struct.pack("<f", total), "little")


def row(number):
    words = stream(KEYS["fill"], 2, number // 16, f"<{2048 * PLAN.passes}I")
    return [sum(words[16 * w + number % 16 :: 2048]) % WORD for w in range(128)]


def test_the_keys_and_the_opened_places_follow_from_the_seeds():
    for each in VECTOR["rounds"][1:]:
        seed = unpack(bytes.fromhex(each["message"]))["seed"]
        assert derive(each["round"], CARD["number"], seed + VECTOR["lease"].encode()) == KEYS[each["round"]]

    def draws(purpose, count):
        return [int.from_bytes(derive(purpose, n, KEYS["open"]), "little") for n in range(count)]

    patches = [[0, draw % 48**2] for draw in draws("patch", 16)]
    walks = [[1 + draw % (64 * 5) // 5, draw % 5] for draw in draws("path", 8)]
    assert patches + walks == CARD["opened"] == [list(each) for each in opened_places(PLAN, KEYS["open"])]


def test_a_patch_in_whole_numbers_has_the_mark_of_the_reference():
    for patch, mark in CARD["patchMarks"].items():
        left, right = (
            [stream(KEYS["multiply"], kind, 8 * first + line, "<4096h") for line in range(8)]
            for kind, first in enumerate(divmod(int(patch), PLAN.side // 8))
        )
        total = sum(mix(element(left[i], right[j]) + 8 * i + j) for i in range(8) for j in range(8))
        assert mix(total) >> 24 == mark == reference.patch_marks(PLAN, [(KEYS["multiply"], int(patch))])[0]


def test_a_walk_in_whole_numbers_has_the_mark_of_the_reference():
    assert {number: row(int(number))[:4] for number in CARD["rowBeginnings"]} == CARD["rowBeginnings"]
    key, marks = struct.unpack("<8I", KEYS["walk"]), []
    for walk in range(PLAN.walks):
        state = [mix(mix(key[w % 8] ^ walk) + w) for w in range(128)]
        for _ in range(32):
            read = row(mix(sum(state)) * 16 * PLAN.pages // WORD)
            state = [mix(ours ^ theirs) for ours, theirs in zip(state, read, strict=True)]
        marks.append(mix(sum(state)) >> 24)
    (engine := reference.ReferenceEngine(PLAN)).fill(KEYS["fill"])
    assert marks == CARD["firstLapMarks"] == list(engine.walk(KEYS["walk"]))


def test_the_kernels_give_the_answers_of_the_vector():
    device = processor()
    seller = LocalResponder(VECTOR["lease"], PLAN.cards, make_engine=lambda plan: KernelEngine(device, plan))
    for each in VECTOR["rounds"]:
        answer = seller.answer(bytes.fromhex(each["message"]))
        if "answer" in each:
            assert answer.hex() == each["answer"]
        else:
            assert (len(answer), sha256(answer).hexdigest()) == (each["answerBytes"], each["answerSha256"])
