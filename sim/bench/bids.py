"""How soon a resting bid is filled, between two real daemons, beside a plain rent between the same two.

The clock starts before the seller is told to list, so the ask's making and its way to the buyer are counted too.
"""

import time
from contextlib import ExitStack, closing

from gpumarket import Market
from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.schema.orders import BidOrderJson
from sim.bench.baselines import at
from sim.bench.nodes import new_folder, start_node, until
from sim.evidence import Json
from sim.market import offer

_CALM_S = 0.3  # Between rounds.


def measure_bids(resting: int, rounds: int) -> Json:
    with ExitStack() as stack:
        folder = new_folder(stack)
        seller = start_node(stack, folder / "seller", [])
        start_node(stack, folder / "buyer", seller.status()["addrs"])
        buyer = stack.enter_context(closing(Client.of(Home(folder / "buyer"))))
        market = stack.enter_context(Market(home=folder / "buyer"))
        rents_ms = [_rent_ms(seller, buyer) for _ in range(rounds + 1)][1:]
        found: Json = {"resting": resting, "rent_ms": _spread(rents_ms)}
        # Each of these is turned away only by its last rule.
        for number in range(resting - 1):
            buyer.place({"gpu": ["4090"], "max_price": "9", "priority": 1, "affinities": [f"rack={number}"]})
        last: BidOrderJson = {"gpu": ["4090"]}
        found["the_last_matches_ms"] = _spread([_fill_ms(seller, buyer, market, last) for _ in range(rounds)])
        for bid in buyer.bids():
            buyer.cancel_bid(bid["id"])
        for _ in range(resting - 1):
            buyer.place(last)
        found["all_match_ms"] = _spread([_fill_ms(seller, buyer, market, last) for _ in range(rounds)])
        return found


def _rent_ms(seller: Client, buyer: Client) -> float:
    seller.sell({"offers": offer()})
    until(lambda: buyer.search({}))
    time.sleep(_CALM_S)
    began = time.perf_counter()
    lease = buyer.rent({})
    took_ms = 1000 * (time.perf_counter() - began)
    seller.unsell()
    buyer.release(lease["id"])
    until(lambda: not buyer.search({}))
    return took_ms


def _fill_ms(seller: Client, buyer: Client, market: Market, order: BidOrderJson) -> float:
    buyer.place(order)
    time.sleep(_CALM_S)
    with market.events("bid") as events:
        began = time.perf_counter()
        seller.sell({"offers": offer()})
        filled = next(event.json for event in events if event.json["state"] == "filled")
        took_ms = 1000 * (time.perf_counter() - began)
    seller.unsell()
    buyer.cancel_bid(filled["id"])
    return took_ms


def _spread(times_ms: list[float]) -> Json:
    return {"median": at(0.5, times_ms), "most": at(1, times_ms)}
