"""Real sellers measure their links: behind real routers, and beside a seller of an earlier release."""

from sim.market import offer
from tests.support.daemons import wait_for
from tests.support.released import only_0_1_0


def test_a_seller_whose_router_lets_no_hole_be_punched_is_swapped_out(internet, node_at):
    buyer = node_at(internet.server(), "buyer", "--relay")
    invite, keys = buyer.json("invite")["invite"], []
    # It is not the cheapest, so that it is the first to go, and only one punch is waited for in vain.
    homes = [internet.home(), internet.home("masquerade fully-random"), internet.home()]
    homes[2].router.run("tc", *"qdisc add dev wan root tbf rate 8mbit burst 16kb latency 50ms".split())
    for number, home in enumerate(homes, 1):
        seller = node_at(home, f"seller{number}", "--join", invite, listen="none")
        seller.sell(offer(usd=str(number)))
        keys.append(seller.status["key"])
    wait_for(lambda: len(buyer.json("search")) == 3)

    done = buyer.run("rent", "--nodes", 2, "--direct")
    leases = buyer.json("leases")
    assert {lease["seller"] for lease in leases if lease["state"] == "running"} == {*keys[::2]}
    assert "no relayed link" in done.stderr and "too slow for ordinary data-parallel" in done.stderr
    (bid,) = buyer.json("bids")
    assert bid["placement"]["bandwidth_bps"] < 16_000_000 and "no relayed link" in " ".join(
        buyer.run("bids").stdout.split()
    )
    assert {lease["billed_ms"] for lease in leases if lease["seller"] == keys[1]} == {0}


@only_0_1_0
def test_a_seller_of_a_release_joins_a_group_unless_it_limits_its_links(released, daemon):
    buyer = daemon("buyer").up()
    for name, env in (("old", released), ("new", {})):
        daemon(name, env).up(peer=buyer).sell(offer())
    wait_for(lambda: len(buyer.json("search")) == 2)
    missed = buyer.run("rent", "--nodes", 2, "--max-latency", "1s", code=1).stderr
    assert "took no part in measuring, which release 0.1.0 cannot" in missed
    wait_for(lambda: len(buyer.json("search")) == 2)
    assert "Not all links were measured" in buyer.run("rent", "--nodes", 2).stderr
    assert [lease["state"] for lease in buyer.client.leases(live=True)] == ["running"] * 2
