"""From POST /v1/leases to a running lease, between real daemons, beside bare libp2p. The two take turns."""

import json
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path

from gpumarket.client.client import Client
from sim.bench.baselines import BarePeer, beside, in_turns
from sim.bench.hosts import hand_over
from sim.bench.nodes import new_folder, start_node, until
from sim.evidence import Json
from sim.market import offer

_CALM_S = 0.2  # For what follows a lease, such as gossip, to be over.
_WARM_UP = 3


def measure_leasing(rounds: int, strangers: int) -> Json:
    with ExitStack() as stack:
        folder, server, caller = new_folder(stack), BarePeer(stack), BarePeer(stack)
        seller = start_node(stack, folder / "seller", [])
        buyer = start_node(stack, folder / "buyer", seller.status()["addrs"])
        seller.sell({"offers": offer()})
        caller.do("dial", server.address)
        ours_ms, bare_ms = [], []
        for _ in range(_WARM_UP + rounds):
            ours_ms.append(rent_ms(buyer, "4090"))
            time.sleep(_CALM_S)
            bare_ms.append(caller.do("echo"))
            caller.do("hang_up")
        found = {"connected": beside(ours_ms[_WARM_UP:], bare_ms[_WARM_UP:])}
        turns = [_with_strangers(folder / str(number), buyer, caller) for number in range(strangers)]
        return found | {"not_yet_dialled": in_turns(turns)}


def rent_ms(buyer: Client, gpu: str) -> float:
    """Over an open connection, with as little client as there can be. The lease is released afterwards."""
    until(lambda: buyer.search({"gpu": [gpu], "limit": 1}))
    address = buyer.caller.address
    with closing(HTTPConnection(address.url.removeprefix("http://"), timeout=60)) as connection:
        connection.connect()
        time.sleep(_CALM_S)
        began = time.perf_counter()
        connection.request(
            "POST",
            "/v1/leases",
            json.dumps({"gpu": [gpu]}).encode(),
            {"authorization": f"Bearer {address.token}"},
        )
        lease = json.loads(connection.getresponse().read())
        took_ms = 1000 * (time.perf_counter() - began)
    assert lease["state"] == "running", lease
    buyer.release(lease["id"])
    return took_ms


def _with_strangers(home: Path, buyer: Client, caller: BarePeer) -> tuple[float, float]:
    """Each is new to its caller, and has served one visitor, so that nothing in it is done for the first time."""
    with ExitStack() as stack:
        server, visitor, seller = BarePeer(stack), BarePeer(stack), start_node(stack, home, [])
        seller.sell({"offers": offer(gpu := f"T{1000 + int(home.name)}")})
        visitor.do("dial_and_echo", server.address)
        hand_over(seller, buyer)
        until(lambda: not seller.status()["peers"])
        ours_ms = rent_ms(buyer, gpu)
        time.sleep(2 * _CALM_S)
        return ours_ms, caller.do("dial_and_echo", server.address)
