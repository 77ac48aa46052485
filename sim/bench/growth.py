"""A real daemon with ten times the asks, running leases and ledger rows, beside one of the usual size."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from random import Random

from gpumarket.client.client import Client
from gpumarket.store.store import Store
from sim.bench.baselines import in_turns
from sim.bench.crowd import Gamer, fill_book
from sim.bench.leasing import rent_ms
from sim.bench.nodes import new_folder, process_of, start_node, until
from sim.evidence import Json
from sim.market import offer

_READS: dict[str, Callable[[Client], object]] = {
    "status": lambda node: node.status(),
    "search": lambda node: node.search({"vram_mb": 16_384, "limit": 10}),
    "prices": lambda node: node.prices(),
    "newest_leases": lambda node: node.leases(10),
    "ledger": lambda node: node.ledger(10),
}


def measure_growth(asks: int, leases: int, rows: int, rounds: int) -> Json:
    with ExitStack() as stack:
        folder = new_folder(stack)
        empty_mb = _mb(start_node(stack, folder / "empty", []))
        nodes = [_buyer(stack, folder / str(n), n * asks, n * leases, n * rows) for n in (10, 1)]
        timers: dict[str, Callable[[Client], float]] = {
            name: partial(_timed, read) for name, read in _READS.items()
        }
        timers["rent"] = lambda node: rent_ms(node, "T4")
        found: Json = {"usual": {"asks": asks, "running_leases": leases, "ledger_rows": rows}}
        for name, timer in timers.items():
            found[name] = in_turns([[*map(timer, nodes)] for _ in range(rounds)])
        return found | {"mb": {"empty": empty_mb, "usual": _mb(nodes[1]), "ten_times": _mb(nodes[0])}}


def _buyer(stack: ExitStack, folder: Path, asks: int, leases: int, rows: int) -> Client:
    seller = start_node(stack, folder / "seller", [], relay=True)
    seller.sell({"offers": offer("T4", "3.6", leases + 1)})
    with ExitStack() as first:
        rent_ms(start_node(first, folder / "buyer", seller.status()["addrs"]), "T4")
    copy_lease(folder / "buyer/node.db", rows)
    buyer = start_node(stack, folder / "buyer", seller.status()["addrs"])
    for _ in range(leases):
        until(lambda: buyer.search({"gpu": ["T4"]}))
        buyer.rent({"gpu": ["T4"]})
    random = Random(0)
    fill_book(buyer, [Gamer(number, random).refresh() for number in range(asks)])
    until(lambda: seller.status()["asks"] > asks)
    assert _READS["search"](buyer)
    return buyer


def copy_lease(path: Path, rows: int) -> None:
    """Each copy has an id of its own, and one of a thousand sellers."""
    with closing(Store(path)) as store, store.atomic():
        names = [row["name"] for row in store.rows("PRAGMA table_info(leases)") if row["name"] != "number"]
        fresh = {
            "id": "'sha256:' || lower(hex(randomblob(32)))",
            "counterparty": "printf('ed25519:%064d', n % 1000)",
        }
        store.write(
            f"WITH RECURSIVE counter(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter LIMIT {rows}) "
            f"INSERT INTO leases ({', '.join(names)}) "
            f"SELECT {', '.join(fresh.get(name, name) for name in names)} FROM counter, (SELECT * FROM leases)"
        )


def _timed(read: Callable[[Client], object], node: Client) -> float:
    began = time.perf_counter()
    read(node)
    return 1000 * (time.perf_counter() - began)


def _mb(node: Client) -> int:
    return round(process_of(node).memory_info().rss / 1e6)
