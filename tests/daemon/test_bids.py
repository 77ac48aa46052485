import pytest

from sim.market import offer
from tests.support.daemons import wait_for


@pytest.fixture(scope="module")
def nodes(shared_daemon):
    seller = shared_daemon("seller").up()
    return shared_daemon("buyer").up(peer=seller), seller, shared_daemon("other").up(peer=seller)


def latest(buyer, bid):
    return next(each for each in buyer.json("bids") if each["id"] == bid["id"])


def test_a_bid_outlives_kill_9_and_fills_once_it_is_amended(nodes):
    buyer, seller, _ = nodes
    seller.sell(offer("A100", "2"))
    bid = buyer.json("bid", "--gpu", "A100", "--max-price", "$1.50", "--budget", "5", "--expires", "1h")
    assert (bid["state"], bid["leases"]) == ("open", [])
    buyer.kill()
    buyer.up(peer=seller)
    assert "1 x A100" in buyer.run("bids").stdout
    assert buyer.json("amend", bid["id"][:6], "--max-price", "2", "--expires", "none")["expires_at"] is None
    (lease,) = wait_for(lambda: latest(buyer, bid)["leases"])
    assert buyer.client.lease(lease)["state"] == "running"
    assert buyer.json("cancel", bid["id"][:6])["state"] == "cancelled"
    assert buyer.client.lease(lease)["reason"] == "released"


def test_rent_nodes_is_all_or_none_and_within_the_daily_budget(nodes):
    buyer, *sellers = nodes
    for seller in sellers:
        seller.sell(offer("L40", "3.6"), "--label", "rack=7")
    wait_for(lambda: len(buyer.json("search", "--gpu", "L40")) == 2)
    order = ("rent", "--gpu", "L40", "--same", "rack", "--nodes")
    assert "fewer than 3 matching sellers with the same rack" in buyer.run(*order, 3, code=1).stderr
    assert buyer.json("budget", "--daily", "0")["daily_usd"] == "0.000000"
    assert "daily budget" in buyer.run(*order, 2, code=1).stderr
    assert "no limit" in buyer.run("budget", "--daily", "none").stdout
    leases = buyer.json(*order, 2)
    assert [lease["state"] for lease in leases] == ["running"] * 2
    assert {lease["seller"] for lease in leases} == {seller.status["key"] for seller in sellers}
    assert buyer.json("cancel", buyer.json("bids")[-1]["id"])["finished"]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("bid --max-prize 1", "--max-price"),
        ("bid --expires 2fortnights", "--expires"),
        ("bid --expires 0s", "expires"),
        ("bid --for 9999d", "--for: it must be above 0, and at most 10 years"),
        ("bid --budget 0", "--budget"),
        ("bid --nodes 0", "from 1 to 32"),
        ("bid --same country", "nodes of 2 or more"),
        ("bid --same contry", "country"),
        ("bid --nodes 2 --port 80", "needs an image"),
        ("bid -- ls", "needs an image"),
        ("run --image a --nodes 2 --port 61000", "--port has 61000"),
        ("run --image a --nodes 2 --lease 3f", "--lease"),
        ("amend 3f --budget non", "--budget"),
        ("amend 3f", "say what to change"),
        ("budget --daily lots", "--daily"),
    ],
)
def test_a_bad_order_is_named_before_any_node_is_asked(daemon, words, told):
    assert told in daemon().run(*words.split(), code=2).stderr


def test_the_empty_values_that_a_script_passes_are_no_bad_input(daemon):
    node = daemon().up()
    assert node.json("prices", "--history", "0s") == []
    assert node.json("bid", "--prepay", "0s")["state"] == "open"
    assert "lease" not in node.run("run", "--image", "a", "--lease", "", "--nodes", 2, code=1).stderr
