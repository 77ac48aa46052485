"""Nodes behind real routers, in network namespaces."""

import os
import signal
import time

from sim.market import offer
from tests.support.daemons import wait_for


def is_paid_again(buyer):
    before_ms = buyer.json("leases")[0]["served_ms"]
    return wait_for(
        lambda: (lease := buyer.json("leases")[0])["served_ms"] > before_ms + 500 and lease["state"]
    )


def test_a_lease_outlives_a_relays_restart_a_sleep_and_a_change_of_address(internet, node_at):
    # The relay is itself at home, behind a forwarded port.
    relays, sellers = internet.home(forwarded_port=4001), internet.home("masquerade fully-random")
    announced = f"/ip4/{relays.router.address}/tcp/4001"
    relay = node_at(relays, "relay", "--relay", "--announce", announced, listen="/ip4/0.0.0.0/tcp/4001")
    invite = relay.json("invite")
    assert [addr.partition("/p2p/")[0] for addr in invite["peers"]] == [announced]
    seller = node_at(sellers, "seller", "--join", invite["invite"], listen="none")
    buyer = node_at(internet.home(), "buyer", "--join", invite["invite"], listen="none")
    seller.sell(offer(), "--voucher-every", "300ms")
    wait_for(lambda: buyer.json("search"))
    buyer.run("rent")
    assert "through the relay" in buyer.run("status").stdout

    relay.kill()
    relay.json("up")
    assert is_paid_again(buyer) == "running"

    os.kill(seller.status["pid"], signal.SIGSTOP)
    time.sleep(2)
    os.kill(seller.status["pid"], signal.SIGCONT)
    assert is_paid_again(buyer) == "running"

    sellers.ip("addr flush dev lan", "addr add 192.168.1.77/24 dev lan", "route add default via 192.168.1.1")
    assert is_paid_again(buyer) == "running"


def test_a_forwarded_port_is_found_and_needs_no_relay(internet, node_at):
    invite = node_at(internet.server(), "relay", "--relay").json("invite")["invite"]
    home = internet.home(forwarded_port=4001)
    seller = node_at(home, "seller", "--join", invite, listen="/ip4/0.0.0.0/tcp/4001")
    wait_for(lambda: seller.json("status")["addrs"][0].startswith(f"/ip4/{home.router.address}/tcp/4001/"))
    assert seller.json("status")["route"] == "direct"


def test_nodes_on_one_lan_find_each_other_by_mdns(internet, node_at):
    home = internet.home()
    seller = node_at(home, "seller", "--lan", "--market", "lab")
    other = node_at(home.router, "other", "--lan", "--market", "another")
    buyer = node_at(home.router, "buyer", "--lan", "--market", "lab", listen="none")
    seller.sell(offer())
    wait_for(lambda: buyer.json("search"))
    assert buyer.json("rent")["state"] == "running" and other.json("status")["peers"] == 0
