"""A peer on js-libp2p, written from protocol/ alone, against a real node."""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio

from gpumarket.lease.agreement import Limits
from gpumarket.market.search.request import Request
from gpumarket.net.addresses import read_peer
from gpumarket.ports.network import NoAnswer
from gpumarket.records.jsontext import load_json
from tests.support.daemons import wait_for
from tests.support.hosts import start_host, until

HERE = Path(__file__).parent
MARKET = "interop"
ONE_CARD = {"cards": 1, "vcpu": 0, "ramMb": 0}

pytestmark = pytest.mark.skipif(
    not (shutil.which("node") and (HERE / "node_modules/libp2p").is_dir()),
    reason="it needs Node and js-libp2p: npm install --prefix tests/js --no-package-lock",
)


def offer(name, **more):
    return {
        "id": name,
        "name": name,
        "model": "p2p",
        "updated": "2026-12-01T00:00:00.000Z",
        "gpu": {"model": "RTX 4090", "vram_mb": 24576},
        "price": {"amount": 0.35, "currency": "USD", "interval": "hour"},
        **more,
    }


@pytest.fixture
def js():
    """Gives a command of peer.js to a new peer, and returns its answer."""
    command = ["node", HERE / "peer.js", MARKET, "03" * 32]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8") as peer:

        def do(*words):
            print(json.dumps(words), file=peer.stdin, flush=True)
            answer = peer.stdout.readline()
            assert answer, "the peer died, and its stderr says why"
            return json.loads(answer)

        yield do
        peer.kill()


def test_it_agrees_with_the_vectors():
    subprocess.run(["node", HERE / "vectors.js"], check=True)


def test_asks_pass_both_ways_by_sync_and_by_gossip(js, daemon):
    # With the longest life, no ask is refreshed during the test.
    node = daemon().up("--market", MARKET, "--ask-ttl", "15m")
    addr, node_key, js_key = node.status["addrs"][0], node.status["key"], js("who")["key"]

    def listed():
        return {row["offer"]["name"]: row for row in node.json("search") if row["seller"] == js_key}

    # Node to peer, by sync: the peer is not on the topic yet. These fill more than a page.
    names = [f"card-{number:02}" for number in range(30)]
    node.sell([offer(name, notes="x" * 7000) for name in names])
    pages = js("pull", addr)
    assert len(pages) > 1
    got = sorted((each["offerId"], each["rule"], each["ask"]["seller"]) for page in pages for each in page)
    assert got == [(name, "accepted", node_key) for name in names]

    # Peer to node, by sync: these are never published. The node pulls two pages when the peer subscribes.
    # Their ids come from their names, and the digests agree only if both sides derive the same.
    names = ["Büro_PC 2", "显卡", "!!", "a" * 200, *(f"Desk {number}" for number in range(8))]
    for name in names:
        assert js("keep", js("write", json.dumps(offer(name, id=None)), ONE_CARD)) == "accepted"
    js("subscribe")
    wait_for(lambda: listed().keys() == set(names))
    assert js("pull", addr) == [[]]

    # Node to peer, by gossip.
    node.sell([offer("büro-😀")])
    heard = wait_for(lambda: [each for each in js("heard") if each.get("offerId") == "büro-😀"])[0]
    assert (heard["rule"], heard["ask"]["seller"]) == ("accepted", node_key)

    # Peer to node, by gossip: the ask is not in the peer's book, so no sync can bring it.
    wait_for(lambda: js("subscribers"))
    ask = js("write", json.dumps(offer("from-js")), ONE_CARD)
    js("publish", [ask])
    row = wait_for(lambda: listed().get("from-js"))
    assert (row["offer"], row["seq"], row["usd_per_hour"]) == (offer("from-js"), ask["seq"], "0.350000")

    # Its withdrawal has every number as a float, as some encoders write them.
    withdrawal = js("write", json.dumps(offer("from-js")), {**ONE_CARD, "cards": 0})
    js("publish", [withdrawal], {"forceIntegerToFloat": True})
    wait_for(lambda: "from-js" not in listed())


@pytest.fixture
def stock_relay():
    with subprocess.Popen(["node", HERE / "relay.js"], stdout=subprocess.PIPE, encoding="utf-8") as relay:
        yield relay.stdout.readline().strip()
        relay.kill()


async def test_a_lease_outlives_the_limits_of_a_stock_relay(nursery, stock_relay):
    async def echo(_, data):
        return data

    stock = SimpleNamespace(network=SimpleNamespace(addrs=lambda: [stock_relay]))
    meeting = await start_host(nursery, with_node=True)
    seller = await start_host(nursery, meeting, stock, port=None, with_node=True, wait=False)
    buyer = await start_host(nursery, meeting, port=None, with_node=True)
    buyer.network._upkeep._puncher.go_direct = lambda _: trio.lowlevel.checkpoint()
    seller.network.serve("/test/echo/1", echo)
    await until(seller.network.addrs)
    seller.sell(load_json(json.dumps(offer("a", gpumarket={"voucherEveryMs": 200}))))
    await until(lambda: buyer.node.book.on_sale)
    lease = await buyer.node.buyer.rent(Request(), Limits())
    assert buyer.network.link(seller.key).relay == read_peer(stock_relay)[1]
    for _ in range(2):
        circuit = buyer.network.host.swarm.best(seller.key)
        with suppress(NoAnswer):  # Its 128 KiB are used up, and the relay cuts it.
            await buyer.network.request(seller.key, "/test/echo/1", bytes(200_000), timeout_ms=5000)
        await until(lambda circuit=circuit: circuit.is_closed)
        paid_ms = seller.node.history.lease(lease.id).signed_ms
        await until(lambda paid_ms=paid_ms: seller.node.history.lease(lease.id).signed_ms > paid_ms + 500)
    assert (await buyer.node.release(lease)).reason == "released"


def test_a_private_market_uses_a_stock_relay(daemon, stock_relay):
    operator = daemon("operator").up("--private", "--market", "club")
    seller = daemon("seller").up(
        "--join", operator.json("invite")["invite"], "--peer", stock_relay, listen="none"
    )
    buyer = daemon("buyer").up("--join", operator.json("invite")["invite"], listen="none")
    wait_for(lambda: seller.client.status()["route"] == "relay")
    seller.sell(offer("a"))
    wait_for(lambda: buyer.client.search({}))
    assert buyer.json("rent")["state"] == "running"
