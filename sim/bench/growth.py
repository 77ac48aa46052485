"""A real daemon with ten times the asks, running leases and ledger rows, beside one of the usual size.

Short calls are timed on both in turns. Then each long list is read whole, and other calls are timed meanwhile."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from random import Random

import psutil

from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.client.hub_client import HubClient
from gpumarket.client.transport.address import Address
from gpumarket.daemon.launch import Launch
from gpumarket.store.store import Store
from sim.bench.baselines import in_turns
from sim.bench.crowd import Gamer, fill_book
from sim.bench.leasing import rent_ms
from sim.bench.nodes import new_folder, process_of, start_node, until
from sim.bench.prober import start_prober
from sim.evidence import Json
from sim.market import offer

_READS: dict[str, Callable[[Client], object]] = {
    "status": lambda node: node.status(),
    "search": lambda node: node.search({"vram_mb": 16_384, "limit": 10}),
    "prices": lambda node: node.prices(),
    "newest_leases": lambda node: node.leases(10),
    "ledger": lambda node: node.ledger(10),
}
_LISTS = ("search --json", "ledger --csv", "ledger --json", "ledger --period 2020-01", "leases --json")


def measure_growth(asks: int, leases: int, rows: int, rounds: int) -> Json:
    with ExitStack() as stack:
        folder = new_folder(stack)
        empty_mb = _mb(start_node(stack, folder / "empty", []))
        token, _ = (_trade_once(stack, folder / str(n)) for n in (10, 1))
        nodes = [_buyer(stack, folder / str(n), n * asks, n * leases, n * rows) for n in (10, 1)]
        timers: dict[str, Callable[[Client], float]] = {
            name: partial(_timed, read) for name, read in _READS.items()
        }
        timers["rent"] = lambda node: rent_ms(node, "T4")
        found: Json = {"usual": {"asks": asks, "running_leases": leases, "ledger_rows": rows}}
        for name, timer in timers.items():
            found[name] = in_turns([[*map(timer, nodes)] for _ in range(rounds)])
        found["mb"] = {"empty": empty_mb, "usual": _mb(nodes[1]), "ten_times": _mb(nodes[0])}
        found["database_mb"] = round((folder / "10/buyer/node.db").stat().st_size / 1e6)
        return found | {"read_whole": _read_whole(stack, nodes[0], folder / "10/buyer", token)}


def _read_whole(stack: ExitStack, node: Client, home: Path, token: str) -> Json:
    """The other calls are a named token's, since only its own rows count in its lists and totals."""
    prober = start_prober(
        stack, node, "/v1/status", "/v1/leases?limit=10", "/v1/ledger?limit=10", token=token
    )
    daemon = process_of(node)
    before = daemon.memory_info().rss
    time.sleep(1)
    found: Json = {"nothing": {"slowest_call_ms": round(prober.do(""))}}
    for words in _LISTS:
        began, most, command_most = time.perf_counter(), before, 0
        command = [sys.executable, "-m", "gpumarket", "--home", str(home), *words.split()]
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as reader:
            while reader.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    command_most = max(command_most, reader.memory_info().rss)
                most = max(most, daemon.memory_info().rss)
                time.sleep(0.05)
        assert reader.returncode == 0, words
        found[words] = {
            "s": round(time.perf_counter() - began, 1),
            "slowest_call_ms": round(prober.do("")),
            "daemon_grew_mb": round((most - before) / 1e6),
            "command_mb": round(command_most / 1e6),
        }
    return found


def _trade_once(stack: ExitStack, folder: Path) -> str:
    """A named token's lease, through a hub, so that its row has every record. Returns the token."""
    hub = Launch(Home(folder / "hub"), {}, "hub", tethered=True)
    stack.callback(hub.stop)
    hub.wait_until_ready()
    operator = stack.enter_context(closing(HubClient.of(hub.home)))
    with ExitStack() as first:
        url = operator.status()["url"]
        seller = start_node(first, folder / "first", [], hub=url)
        seller.sell({"offers": offer("T4", "3.6")})
        buyer = start_node(first, folder / "buyer", seller.status()["addrs"], hub=url)
        operator.credit(buyer.status()["key"], "10.000000", "first")
        secret = buyer.create_token({"name": "agent", "scopes": ["buy"]})["token"]
        until(lambda: buyer.search({}))
        with closing(Client(Address(buyer.caller.address.url, secret))) as agent:
            lease = agent.rent({})
            time.sleep(0.05)
            agent.release(lease["id"])
            until(lambda: agent.lease(lease["id"])["settled"])
    return secret


def _buyer(stack: ExitStack, folder: Path, asks: int, leases: int, rows: int) -> Client:
    seller = start_node(stack, folder / "seller", [], relay=True)
    seller.sell({"offers": offer("T4", "3.6", leases + 1)})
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
