from sim.market import offer
from tests.support.daemons import wait_for


def test_a_node_that_follows_one_card_says_so_wherever_more_is_asked_of_it(daemon):
    seller = daemon("seller").up()
    seller.sell([offer("RTX 4090"), offer("T4")])
    buyer = daemon("buyer").up("--follow", "4090", peer=seller)
    assert [row["offer"]["name"] for row in wait_for(lambda: buyer.client.search({}))] == ["RTX 4090"]
    assert seller.client.status()["peers"] == 1
    assert buyer.status["follows"] == ["4090"] and "only 4090" in buyer.run("status").stdout

    assert "follows" not in buyer.run("search", "--gpu", "rtx4090").stderr
    for command in (
        ["search"],
        ["prices"],
        ["search", "--gpu", "T4"],
        ["rent", "--gpu", "T4"],
        ["bid", "--gpu", "T4"],
    ):
        assert buyer.run(*command, code=None).stderr.count("This node follows only 4090") == 1, command
    (bid,) = buyer.json("bids")
    assert bid["reason"] == "not_followed" and "T4" in bid["detail"]

    buyer.run("down")
    assert "keeps the book for others" in buyer.run("up", "--relay", code=2).stderr
    assert "not a card" in buyer.run("up", "--follow", "?", code=2).stderr
    assert buyer.up("--follow", "all").status["follows"] is None
    wait_for(lambda: buyer.client.bid(bid["id"])["leases"])


def test_a_member_that_follows_nothing_sells_and_counts_as_connected(daemon):
    operator = daemon("operator").up("--private", "--market", "club")
    member = daemon("member").up("--join", operator.json("invite", "alice")["invite"], "--follow", "none")
    member.sell(offer("T4"))
    wait_for(lambda: operator.client.search({}))
    assert operator.client.rent({"gpu": ["T4"]})["state"] == "running"
    with operator.http() as http:
        assert "gpumarket_peers 1.0" in http.get("/metrics").text
    assert [each["online"] for each in operator.json("members") if each["name"] == "alice"] == [True]
