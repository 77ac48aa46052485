"""A release's daemons and programs, beside today's."""

import json
import os
import subprocess
import sys

import pytest

from sim.bench.traffic import measure_traffic
from sim.market import offer
from tests.support.daemons import wait_for
from tests.support.released import only_0_1_0

PROGRAM = """
import sys
from gpumarket import Market
with Market(home=sys.argv[1]) as market:
    with market.rent(gpu="H100", max_price="4", term="1m") as lease, market.bid(gpu="B200") as bid:
        print(market.search()[0].gpu, market.leases(live=True)[0].state, market.get_bid(bid).state)
    print(market.lease(lease).reason, market.get_bid(bid).state)
"""


@pytest.mark.parametrize("old", ["buyer", "seller"])
def test_a_release_and_todays_node_trade_through_a_hub_in_a_private_market(released, daemon, old):
    """The buyer's home also has the hub and the operator, so each of those meets the other version too."""
    buyer, seller = (daemon(name, released if name == old else {}) for name in ("buyer", "seller"))
    buyer.up("--private", "--hub", buyer.hub_up("--fee-bps", 0).hub["url"])
    buyer.client.set_budget("9")
    buyer.run("hub", "credit", buyer.status["key"], 50)
    shared = ("--uses", 2) if old == "seller" else ()
    seller.up("--join", buyer.json("invite", "gamer", *shared)["invite"])
    if old == "buyer":
        seller.client.set_name("The Gamer")
    seller.sell(offer("H100", "3.6", 2), "--voucher-every", "300ms")
    wait_for(lambda: buyer.client.search({}))

    rented = buyer.client.rent({"gpu": ["H100"], "count": 2})["id"]
    wait_for(lambda: seller.client.lease(rented)["receipt"])
    buyer.client.release(rented)
    bid = buyer.client.place({"gpu": ["H100"]})["id"]
    (filled,) = wait_for(lambda: buyer.client.bid(bid)["leases"])
    wait_for(lambda: seller.client.lease(filled)["billed_ms"])
    seller.client.release(filled)

    wait_for(lambda: all(lease["settled"] for node in (buyer, seller) for lease in node.client.leases()))
    bought, sold = (
        [(x["id"], x["reason"], x["paid_usd"]) for x in n.client.leases()] for n in (buyer, seller)
    )
    assert bought == sold and [row[:2] for row in sold] == [(rented, "released"), (filled, "reclaimed")]
    assert seller.client.wallet()["balance_usd"] == buyer.client.ledger()["spent_usd"] != "0.000000"


@only_0_1_0
def test_asks_cross_a_release_in_the_middle_both_ways_and_it_gets_them_whole(released, daemon):
    """Those that listen nowhere can meet only through those that they name. An ask of 3 s that stays was refreshed."""
    middle = daemon("middle", released).up("--ask-ttl", "3s")
    bridge = daemon("bridge").up("--listen", "none", "--ask-ttl", "3s", peer=middle)
    narrow = daemon("narrow").up("--listen", "none", "--ask-ttl", "3s", "--follow", "T4", peer=middle)
    for node, model in ((middle, "T4"), (bridge, "A10"), (narrow, "L4")):
        node.sell(offer(model))
    for node in (middle, bridge, narrow):
        wait_for(lambda node=node: len(node.client.search({})) == 3)
    for node in (middle, bridge, narrow):
        wait_for(lambda node=node: node.client.status()["counts"]["asks_accepted"] >= 8)
        assert not [name for name in node.client.status()["counts"] if "rejected" in name or "bad" in name]


def test_a_releases_refreshes_go_on_short_and_short_ones_reach_it_whole(released, daemon):
    bridge = daemon("bridge").up("--relay")
    old = daemon("old", released).up("--listen", "none", "--ask-ttl", "3s", peer=bridge)
    new = daemon("new").up("--listen", "none", "--ask-ttl", "3s", peer=bridge)
    old.sell(offer("T4", "0.1")), new.sell(offer("A10", "0.2"))
    for node in (old, new):
        wait_for(lambda node=node: node.client.status()["counts"].get("asks_accepted", 0) >= 4)
        assert not [name for name in node.client.status()["counts"] if "rejected" in name or "bad" in name]
    # The seller takes back the ask that its buyer holds, which was made from a short form.
    assert (
        new.client.rent({"gpu": ["T4"]})["state"] == old.client.rent({"gpu": ["A10"]})["state"] == "running"
    )


def test_a_releases_client_and_command_drive_todays_node(released, daemon):
    seller = daemon("seller").up()
    buyer = daemon("buyer").up(peer=seller)
    seller.sell([offer("H100", "3.6"), offer("T4", "0.1")])
    wait_for(lambda: len(buyer.client.search({})) == 2)
    program = [sys.executable, "-P", "-c", PROGRAM, buyer.home.path]
    said = subprocess.check_output(program, env={**os.environ, **released}, text=True)
    assert said.split() == ["T4", "running", "open", "released", "cancelled"]
    old = daemon("buyer", released)
    assert json.loads(old.run("rent", "--gpu", "T4", "--json").stdout)["state"] == "running"
    assert "H100" in old.run("leases").stdout and buyer.status["market"] in old.run("status").stdout


@pytest.mark.usefixtures("released")
@only_0_1_0
def test_the_benchmark_counts_the_bytes_of_both_versions_while_their_books_are_whole():
    found = measure_traffic(20, 1, 1)
    assert found["release_0_1_0"]["book"] == found["today"]["book"] == 20
    assert found["today"]["bytes_an_ask"] > 0 and found["following_none"]["book"] == 0
