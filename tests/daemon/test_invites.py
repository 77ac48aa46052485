"""Starting and joining markets, through the real command."""

from gpumarket.market.invite import Invite
from sim.market import offer
from tests.support.daemons import LOOPBACK, wait_for


def test_reachable_nodes_trade_on_and_find_each_other_again_without_their_meeting_point(daemon):
    meeting = daemon("meeting").up("--relay", "--market", "lab")
    invite = meeting.run("invite").stdout
    wrapped = f"`gpumarket up --join {invite[:70]}\r\n  {invite[70:]}`"
    seller, buyer = daemon("seller").up("--join", invite), daemon("buyer").up("--join", wrapped)
    assert buyer.status["market"] == "lab"
    wait_for(lambda: buyer.client.status()["peers"] == 2)
    meeting.kill()
    buyer.run("down")
    seller.sell(offer())
    buyer.up()
    wait_for(lambda: buyer.client.search({}))
    assert buyer.client.rent({})["state"] == "running"


def test_a_private_market_from_invite_to_revocation(daemon):
    operator = daemon("operator").hub_up()
    operator.up("--relay", "--private", "--hub", operator.hub["url"])
    invites = {
        name: operator.json("invite", name, "--credit", "5", "--max-cards", "2")["invite"]
        for name in ("ada", "bo")
    }
    seller = daemon("seller").up("--join", invites["ada"], listen="none")
    buyer = daemon("buyer").up("--join", invites["bo"])
    assert (seller.status["route"], buyer.json("wallet")["balance_usd"]) == ("relay", "5.000000")
    seller.sell(offer(cards=4))
    wait_for(lambda: buyer.client.search({}))
    lease = buyer.json("rent", "--count", "2")
    assert "your share of this market is 2" in " ".join(buyer.run("rent", code=1).stderr.split())
    assert [(m["name"], m["state"], m["cards"]) for m in operator.json("members")] == [
        ("ada", "member", 0),
        ("bo", "member", 2),
    ]
    operator.run("members", "cap", "bo", "none")
    assert buyer.client.rent({})["state"] == "running"

    outsider = daemon("outsider")
    assert (
        "has used this invite"
        in outsider.run("up", "--listen", LOOPBACK, "--join", invites["bo"], code=1).stderr
    )
    outsider.up(peer=operator)
    assert "private" in str(wait_for(lambda: outsider.client.status()["unreachable"]))
    assert outsider.client.search({}) == [] and outsider.client.status()["peers"] == 0

    operator.run("members", "revoke", "bo")
    wait_for(lambda: seller.client.lease(lease["id"])["reason"] == "reclaimed")
    wait_for(lambda: buyer.client.status()["membership"]["state"] == "revoked")
    buyer.run("rent", code=1)
    assert operator.json("hub", "audit")["balanced"]

    remembered = seller.run("down") and (seller.home.path / "peers.json").read_text()
    elsewhere = Invite(
        "other", tuple(outsider.status["addrs"]), None, None, outsider.status["key"], "00" * 16
    )
    seller.run("up", "--join", elsewhere.to_text(), code=1)
    assert (seller.home.path / "peers.json").read_text() == remembered != "[]"
    operator.run("down")
    assert "--no-private" in operator.run("up", "--join", elsewhere.to_text(), code=2).stderr
