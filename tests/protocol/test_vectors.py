"""The vectors in protocol/vectors are fixed: a release that reads or writes them otherwise breaks the wire."""

import base64
import hashlib
import json
import os
from contextlib import closing
from pathlib import Path

import pytest
import rfc8785
import trio
from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from gpumarket.jobs.folder import Folder
from gpumarket.jobs.transfer import Progress
from gpumarket.jobs.trees.objects import Objects
from gpumarket.jobs.trees.snapshot import Snapshot
from gpumarket.lease.agreement import Agreement
from gpumarket.lease.end import End
from gpumarket.lease.messages import LEASE_PROTOCOL
from gpumarket.lease.table import TABLE
from gpumarket.lease.voucher import Voucher
from gpumarket.market.ask import BadAsk, read_ask
from gpumarket.market.book import Book
from gpumarket.market.offers.offer import parse_offer
from gpumarket.market.refresh import expand, read_refreshes, shortened
from gpumarket.net.addresses import peer_id_of
from gpumarket.records.errors import BadInput
from gpumarket.records.keys import Identity
from gpumarket.records.money import format_usd
from gpumarket.records.packing import unpack
from gpumarket.records.record import Record
from sim.fakes.clock import true_ms
from sim.hosts.machine import Machine

PROTOCOL = Path(__file__).parents[2] / "protocol"


def vectors(name):
    return json.loads((PROTOCOL / "vectors" / f"{name}.json").read_text())


RECORDS = vectors("records")


def test_a_seed_gives_a_key_and_a_peer_id():
    for party in RECORDS["keys"].values():
        identity = Identity(bytes.fromhex(party["seed"]))
        assert (identity.key, str(peer_id_of(identity.key))) == (party["key"], party["peerId"])


@pytest.mark.parametrize("case", RECORDS["records"], ids=lambda case: case["record"]["type"])
def test_a_record_verifies_here_and_by_the_text_of_the_protocol_alone(case):
    record = case["record"]
    assert (Record.read(record).id, Record.read(record).signers()) == (case["id"], case["signers"])
    canonical = rfc8785.dumps({key: value for key, value in record.items() if key != "sigs"})
    assert "sha256:" + hashlib.sha256(canonical).hexdigest() == case["id"]
    for entry in record["sigs"]:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(entry["key"].removeprefix("ed25519:")))
        key.verify(
            base64.b64decode(entry["sig"]), f"openswarm:sig:v1:{record['type']}\n".encode() + canonical
        )


def test_the_records_belong_to_one_lease():
    _, lease, voucher, end = (case["record"] for case in RECORDS["records"][:4])
    agreement = Agreement.read(Record.read(lease))
    assert (
        Voucher.verified(voucher, agreement).ms == End.verified(end, agreement, agreement.buyer).ms == 10_000
    )


def test_each_ask_meets_its_verdict():
    book, cases = Book(), vectors("asks")
    for case in cases["inOrder"]:
        try:
            verdict = book.add(read_ask(bytes.fromhex(case["msgpack"])), cases["nowMs"])
        except BadAsk as bad:
            verdict = bad.code
        assert verdict == case["rule"], case["why"]
    assert {str(n): f"{value:016x}" for n, value in enumerate(book.digest()) if value} == cases["digest"]


def test_each_short_form_gives_its_ask_or_does_not_fit():
    cases = vectors("refreshes")
    held = read_ask(bytes.fromhex(cases["held"]))
    assert held.tag.hex() == cases["tag"]
    for case in cases["cases"]:
        try:
            (refresh,) = read_refreshes(bytes.fromhex(case["short"]), 1)
            (made,) = expand([(held, refresh)])
        except BadInput:
            assert case["result"] == "reject", case["why"]
        else:
            assert case["result"] == ("ask" if made else "fetch"), case["why"]
            assert not made or (made.id, made.record.to_json()) == (case["id"], case["ask"])
            assert not made or shortened(made).hex() == case["short"]


@pytest.mark.parametrize("case", vectors("pricing"), ids=lambda case: case["why"])
def test_a_request_gets_its_size_and_rate(case):
    pricing = parse_offer(case["offer"]).pricing
    size = pricing.size_for(case["cards"], case.get("vcpu"))
    assert (size and {**size.to_json(), "usdPerHour": format_usd(pricing.rate(size))}) == case["gets"]


async def converse(market, conversation):
    """Yields each step of a conversation beside what a real seller answers."""
    seller = Machine("seller", market.fabric, market.evidence, market.nursery, 0)
    seller.identity = Identity(bytes.fromhex(RECORDS["keys"]["seller"]["seed"]))
    await seller.start()
    seller.sell(json.loads(conversation["offer"]))
    for step in conversation["steps"]:
        await trio.sleep((step["atMs"] - true_ms()) / 1000)
        handler = seller.network._handlers[LEASE_PROTOCOL]
        yield step, unpack(await handler(RECORDS["keys"]["buyer"]["key"], bytes.fromhex(step["msgpack"])))


async def test_a_seller_answers_the_conversation(market):
    async for step, answer in converse(market, vectors("lease")):
        assert unpack(bytes.fromhex(step["msgpack"])) == step["request"]
        assert {key: answer[key] for key in step["answer"]} == step["answer"]


def test_the_protocols_diagram_is_the_table():
    edges = [f"    {state} --> {to}: {step}" for state, steps in TABLE.items() for step, to in steps.items()]
    assert "\n".join(["stateDiagram-v2", *edges, "```"]) in (PROTOCOL / "04-leases.md").read_text()


def test_an_ask_with_the_key_proto_is_read_but_never_leased_and_no_such_record_is_signed():
    case = vectors("proto")
    ask = read_ask(bytes.fromhex(case["msgpack"]))
    assert (ask.id, ask.record.to_json(), ask.offer) == (case["id"], case["record"], None)
    with pytest.raises(BadInput, match="__proto__"):
        Record.write("gpumarket.lease", 0, {"ask": case["record"]}, Identity(bytes(32)))


def test_a_folder_gives_the_objects_and_the_root_of_its_tree(tmp_path):
    vector = vectors("tree")
    for name, text in vector["files"].items():
        (path := tmp_path / "top" / name).parent.mkdir(vector["folderMode"], parents=True, exist_ok=True)
        path.write_text(text * vector["repeat"].get(name, 1))
        path.chmod(vector["fileMode"])
        os.utime(path, ns=(vector["mtimeNs"],) * 2)
    (tmp_path / "top/link").symlink_to(vector["link"])
    with closing(Objects(tmp_path / "trees")) as objects:
        root = Snapshot(Folder.at(tmp_path / "top"), Progress()).take(objects)
        assert [root.digest.hex(), *root[1:4]] == vector["root"]
        for digest, data in vector["nodes"].items():
            assert objects.read(bytes.fromhex(digest)).hex() == data
            assert blake3(bytes.fromhex(data)).hexdigest() == digest
