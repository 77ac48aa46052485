"""Real daemons, whose seller proves its cards through OpenCL on the processor."""

from functools import partial
from types import SimpleNamespace

import pytest

from gpumarket import CannotDo, Market
from sim.market import offer
from tests.support.agent import started
from tests.support.daemons import wait_for
from tests.support.provers import modest, on_the_processor
from tests.support.released import after_0_1_0


@pytest.fixture(scope="module")
def nodes(shared_daemon):
    """The seller claims a card that it has, and a 4090 that it has not. Another has the cheapest, and no prover."""
    buyer = shared_daemon("buyer")
    hub = buyer.hub_up("--fee-bps", 0).hub["url"]
    buyer.up("--hub", hub).run("hub", "credit", buyer.status["key"], 50)
    seller = shared_daemon("seller", on_the_processor()).up("--hub", hub, peer=buyer)
    seller.sell([modest("3.6"), offer("RTX 4090", "0.36", vram_mb=24_576)], "--voucher-every", "200ms")
    plain = shared_daemon("plain").up("--hub", hub, peer=buyer)
    plain.sell({**offer("RTX 3060", "0.01"), "gpumarket": {"source": "detected", "proofs": True}})
    wait_for(lambda: len(buyer.client.search({})) == 3)
    return SimpleNamespace(buyer=buyer, seller=seller, plain=plain)


@pytest.fixture
def buyer(nodes):
    yield nodes.buyer
    for lease in nodes.buyer.client.leases(live=True):
        nodes.buyer.client.release(lease["id"])
    wait_for(lambda: len(nodes.buyer.client.search({})) == 3)


def test_a_modest_claim_passes_and_the_same_sellers_4090_fails_and_is_paid_nothing(nodes, buyer):
    lease = buyer.json("rent", "--verified", "--gpu", "Test card")
    assert (lease["state"], lease["evidence"]) == ("running", "proved")
    wait_for(lambda: nodes.seller.client.lease(lease["id"])["receipt"])
    buyer.client.release(lease["id"])
    assert "GFLOPS" in buyer.run("rent", "--verified", "--gpu", "4090", code=1).stderr
    wait_for(lambda: not nodes.seller.client.leases(live=True))
    sold = {each["gpu"]: each for each in nodes.seller.client.leases(limit=2)}
    assert (sold["RTX 4090"]["state"], sold["RTX 4090"]["voucher"], sold["RTX 4090"]["served_ms"]) == (
        "ended",
        None,
        0,
    )
    wait_for(lambda: buyer.client.wallet()["held_usd"] == "0.000000" and len(buyer.client.search({})) == 3)
    found = {match["gpu"]: match["evidence"] for match in buyer.json("search")}
    assert found == {"RTX 3060": "declared", "RTX 4090": "failed", "Test card": "proved"}
    table = buyer.run("search").stdout
    assert "RTX 4090   FAILED" in table and "ago: 1 x Test card passed a proof" in table


def test_prove_exits_with_1_and_says_what_to_do_unless_the_cards_pass(buyer):
    true, false, mute = (buyer.client.rent({"gpu": gpu})["id"] for gpu in ("Test card", "4090", "3060"))
    assert buyer.json("prove", true)["outcome"] == "passed"
    failed = buyer.run("prove", false, code=1)
    assert "failed a proof" in failed.stdout and f"gpumarket release {false[7:15]}" in failed.stderr
    assert "search --verified" in buyer.run("prove", mute, code=1).stderr


def test_a_seller_that_cannot_prove_is_told_why_and_so_is_a_buyer_who_misses_it(nodes, buyer):
    (listed,) = nodes.plain.client.offers()
    assert not (listed["can_prove"] or listed["detected"]) and "--device" in listed["no_proofs"]
    assert "cannot give a proof" in buyer.run("search", "--gpu", "3060", "--verified").stderr
    assert "--detected removed 3" in buyer.run("search", "--detected").stderr


def test_a_bid_keeps_the_whole_key_of_a_seller_that_was_named_by_its_start(nodes, buyer):
    key = nodes.plain.status["key"]
    bid = buyer.json("bid", "--seller", key[8:16], "--gpu", "H100")
    assert bid["order"]["seller"] == [key]
    buyer.client.cancel_bid(bid["id"], False)
    assert [match["seller"] for match in buyer.json("search", "--seller", key[8:16])] == [key]
    assert "--seller" in buyer.run("search", "--seller", "nobody", code=2).stderr


async def test_an_agent_and_a_program_prove_only_their_own_leases(buyer):
    made = buyer.client.create_token({"name": "other", "scopes": ["buy"]})
    async with started(buyer, "agent", "1") as agent:
        lease = await agent.call("rent", gpu=["Test card"])
        proof = await agent.call("prove", lease=lease["id"])
        assert proof["outcome"] == "passed" and proof["gflops"] > 0 and proof["known_model"] is False
        assert (await agent.call("leases", lease=lease["id"]))["evidence"] == "proved"
    with Market(buyer.status["api"], made["token"]) as other, pytest.raises(CannotDo) as refused:
        other.prove(lease["id"])
    assert refused.value.code == "not_found"
    with Market(home=buyer.home.path) as market:
        assert market.prove(lease["id"]) == market.lease(lease["id"]).proof


def test_a_release_rents_an_offer_that_promises_proofs(nodes, buyer, released, daemon):
    old = daemon("old", released).up("--hub", buyer.hub["url"], peer=nodes.seller)
    buyer.run("hub", "credit", old.status["key"], 50)
    (match,) = wait_for(lambda: old.client.search({"gpu": ["Test card"]}))
    assert match["offer"]["gpumarket"]["proofs"] is True
    lease = old.client.rent({"gpu": ["Test card"]})["id"]
    wait_for(lambda: nodes.seller.client.lease(lease)["receipt"])
    assert old.client.release(lease)["reason"] == "released"


@after_0_1_0
def test_a_release_and_todays_node_prove_their_cards_to_each_other(released, daemon):
    old = daemon("old", released | on_the_processor()).up()
    new = daemon("new", on_the_processor()).up(peer=old)
    for seller, buyer in ((old, new), (new, old)):
        seller.sell(modest("3.6"))
        wait_for(partial(buyer.client.search, {"seller": [seller.status["key"]]}))
        assert buyer.client.rent({"verified": True})["evidence"] == "proved"
