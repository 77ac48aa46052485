"""A real daemon with a long history: how its other calls fare while each of its lists is read whole."""

import subprocess
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.client.hub_client import HubClient
from gpumarket.client.transport.address import Address
from gpumarket.daemon.launch import Launch
from sim.bench.growth import copy_lease
from sim.bench.nodes import new_folder, process_of, start_node, until
from sim.evidence import Json
from sim.market import offer

_READS = {
    "leases": ["leases", "--json"],
    "ledger": ["ledger", "--csv"],
    "ledger_of_a_month": ["ledger", "--period", "2020-01"],
}


def measure_history(*sizes: int) -> Json:
    return {str(rows): _measure(rows) for rows in sizes}


def _measure(rows: int) -> Json:
    with ExitStack() as stack:
        folder = new_folder(stack)
        secret = _trade_once(stack, folder)
        copy_lease(folder / "buyer/node.db", rows)
        buyer = start_node(stack, folder / "buyer", [])
        agent = stack.enter_context(closing(Client(Address(buyer.caller.address.url, secret))))
        found: Json = {"database_mb": round((folder / "buyer/node.db").stat().st_size / 1e6)}
        found["idle"] = {"slowest_call_ms": max(_slowest_ms(buyer, agent) for _ in range(10))}
        daemon = process_of(buyer)
        before = daemon.memory_info().rss
        for name, words in _READS.items():
            began, slowest_ms, most, command_most = time.perf_counter(), 0, before, 0
            command = [sys.executable, "-m", "gpumarket", "--home", str(folder / "buyer"), *words]
            with psutil.Popen(command, stdout=subprocess.DEVNULL) as reader:
                while reader.poll() is None:
                    command_most = max(command_most, reader.memory_info().rss)
                    slowest_ms = max(slowest_ms, _slowest_ms(buyer, agent))
                    most = max(most, daemon.memory_info().rss)
                    time.sleep(0.1)
            assert reader.returncode == 0
            found[name] = {
                "s": round(time.perf_counter() - began, 1),
                "slowest_call_ms": slowest_ms,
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
        seller = start_node(first, folder / "seller", [], hub=url)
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


def _slowest_ms(owner: Client, agent: Client) -> int:
    times = []
    for call in (owner.status, lambda: owner.leases(10), lambda: agent.ledger(10)):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return round(1000 * max(times))
