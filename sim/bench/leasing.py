"""From POST /v1/leases to a running lease, between real daemons, beside its floor and bare libp2p. All take turns."""

import json
import sys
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
_BARE_LEASE = (sys.executable, "-m", "sim.bench.bare_lease")


def measure_leasing(rounds: int, strangers: int) -> Json:
    with ExitStack() as stack:
        folder, server, caller = new_folder(stack), BarePeer(stack), BarePeer(stack)
        bare_seller = BarePeer(stack, (*_BARE_LEASE, str(folder / "seller.db")))
        bare_buyer = BarePeer(stack, (*_BARE_LEASE, str(folder / "buyer.db"), bare_seller.address))
        seller = start_node(stack, folder / "seller", [])
        buyer = start_node(stack, folder / "buyer", seller.status()["addrs"])
        seller.sell({"offers": offer()})
        caller.do("dial", server.address)
        rounds_ms = []
        for _ in range(_WARM_UP + rounds):
            times_ms = [rent_ms(buyer, "4090"), _post(bare_buyer.address, "", "4090")[0]]
            for command in ("echo", "echo_again"):
                time.sleep(_CALM_S)
                times_ms.append(caller.do(command))
            caller.do("hang_up")
            rounds_ms.append(times_ms)
        ours_ms, *baselines_ms = zip(*rounds_ms[_WARM_UP:], strict=True)
        names = ("beside_its_floor", "beside_a_new_stream", "beside_an_open_stream")
        found = {name: beside(ours_ms, bare_ms) for name, bare_ms in zip(names, baselines_ms, strict=True)}
        turns = [_with_strangers(folder / str(number), buyer, caller) for number in range(strangers)]
        return found | {"not_yet_dialled": in_turns(turns)}


def rent_ms(buyer: Client, gpu: str) -> float:
    """The lease is released afterwards."""
    until(lambda: buyer.search({"gpu": [gpu], "limit": 1}))
    took_ms, lease = _post(buyer.caller.address.url, buyer.caller.address.token, gpu)
    buyer.release(lease["id"])
    return took_ms


def _post(url: str, token: str, gpu: str) -> tuple[float, Json]:
    """Over an open connection, with as little client as there can be."""
    body, headers = json.dumps({"gpu": [gpu]}).encode(), {"authorization": f"Bearer {token}"}
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        connection.connect()
        time.sleep(_CALM_S)
        began = time.perf_counter()
        connection.request("POST", "/v1/leases", body, headers)
        lease = json.loads(connection.getresponse().read())
        took_ms = 1000 * (time.perf_counter() - began)
    assert lease.get("state") == "running", lease
    return took_ms, lease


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
