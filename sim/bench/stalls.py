"""A real daemon with a large book: how long it keeps a call for its status waiting, while it does each thing that
reads or changes all of the book. The sellers are only keys, so nothing is ever asked of them."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from random import Random

import httpx

from gpumarket.client.client import Client
from gpumarket.records.errors import CannotDo
from sim.bench.crowd import Gamer, fill_book
from sim.bench.leasing import rent_ms
from sim.bench.nodes import new_folder, process_of, start_node, until
from sim.bench.prober import start_prober
from sim.evidence import Json
from sim.market import offer


def measure_stalls(sellers: int, last_life_s: int) -> Json:
    """The sellers' last asks live `last_life_s`, which must be enough for all to arrive."""
    random = Random(0)
    crowd = [Gamer(number, random) for number in range(sellers)]
    with ExitStack() as stack:
        folder = new_folder(stack)
        seller = start_node(stack, folder / "seller", [], follow=["T4"])
        seller.sell({"offers": offer("T4", "3.6")})
        node = start_node(stack, folder / "buyer", seller.status()["addrs"])
        fill_book(node, [each.refresh() for each in crowd])
        prober, daemon, found = start_prober(stack, node, "/v1/status"), process_of(node), {}

        def during(name: str, work: Callable[[], object]) -> None:
            prober.do("")
            began = time.perf_counter()
            work()
            found[name] = {
                "s": round(time.perf_counter() - began, 2),
                "slowest_status_ms": round(prober.do("")),
            }
            found[name]["mb"] = round(daemon.memory_info().rss / 1e6)

        for name, work in _reads(node, sellers).items():
            during(name, work)
        refreshes = [each.say().short for each in crowd]
        during("every ask is refreshed", lambda: fill_book(node, refreshes, is_short=True))
        for each in crowd:
            each.reprice(random)
        changes = [each.say(1000 * last_life_s).whole for each in crowd]
        during("every price changes", lambda: fill_book(node, changes) and node.search({"limit": 10}))
        during("every ask expires", lambda: until(lambda: len(node.search({"limit": 2})) == 1, 1))
        return {"sellers": sellers, "kinds": found}


def _reads(node: Client, sellers: int) -> dict[str, Callable[[], object]]:
    def group() -> None:
        try:
            node.place({"nodes": 2, "same": ["rack"], "now": True})  # No offer has that label.
        except CannotDo as error:
            assert error.code == "no_match", error

    def descriptor() -> None:
        url = f"{node.caller.address.url}/.well-known/opengpu.json"
        assert httpx.get(url, timeout=60, trust_env=False).json()["gpumarket"]["asks"] >= sellers

    return {
        "nothing, the baseline": lambda: time.sleep(min(3, sellers / 1000)),
        "the first search, which builds the index": lambda: node.search({"limit": 10})[0],
        "a later search": lambda: node.search({"limit": 100, "spread": True})[0],
        "a rent": lambda: rent_ms(node, "T4"),
        "prices": lambda: node.prices()[0],
        "a search that turns every ask down": lambda: node.search({"verified": True, "limit": 10}),
        "explaining that": lambda: node.explain({"verified": True}),
        "a fifth of the book, by expected cost": lambda: node.search({"gpu": ["4090"], "sort": "cost"})[0],
        "a bid that ranks every ask and finds no group": group,
        "the published descriptor": descriptor,
    }
