"""Many sellers that cannot be dialled, all leased through one relay, beside leases from one that can."""

import multiprocessing
import os
import time
from contextlib import ExitStack, closing
from random import Random
from statistics import median
from typing import Any

import trio
from libp2p.custom_types import TProtocol

from gpumarket.client.client import Client
from gpumarket.daemon.clock import SystemClock
from gpumarket.market.listing import Choices, offers_to_sell
from gpumarket.net.nat.punch import PUNCH_PROTOCOL
from gpumarket.node.context import Context
from gpumarket.node.node import open_node
from gpumarket.records.keys import Identity
from gpumarket.store.store import Store
from sim.bench.hosts import joined
from sim.bench.nodes import MARKET, new_folder, process_of, processor_s, start_node, until
from sim.evidence import Json
from sim.market import offer

_PROCESSES = 4


def measure_relay(sellers: int, seconds: int) -> Json:
    with ExitStack() as stack:
        folder = new_folder(stack)
        relay = start_node(stack, folder / "relay", [], relay=True)
        addrs = relay.status()["addrs"]
        for part in range(min(_PROCESSES, sellers)):
            arguments = (_sell, addrs, range(part, sellers, _PROCESSES), os.getpid())
            (process := multiprocessing.get_context("spawn").Process(target=trio.run, args=arguments)).start()
            stack.callback(process.join)
            stack.callback(process.kill)
        buyer = start_node(stack, folder / "buyer", addrs, listen="none")
        until(lambda: len(buyer.search({})) == sellers, 0.5)
        relay.sell({"offers": offer("T4", "3.6", 16)})
        until(lambda: buyer.search({"gpu": ["T4"]}))
        direct_ms = median(_rent_ms(buyer, "T4") for _ in range(16))
        for lease in buyer.leases(live=True):
            buyer.release(lease["id"])
        relayed_ms = median(_rent_ms(buyer, "4090") for _ in range(sellers))
        before_s, before = processor_s(daemon := process_of(relay)), buyer.leases(live=True)
        time.sleep(seconds)
        busy_s, paid_ms = (
            processor_s(daemon) - before_s,
            {lease["id"]: lease["billed_ms"] for lease in before},
        )
        return {
            "sellers": sellers,
            "leases_through_the_relay": sum(link["route"] == "relay" for link in buyer.status()["links"]),
            "of_those_paid_on": sum(
                lease["billed_ms"] > paid_ms[lease["id"]] for lease in buyer.leases(live=True)
            ),
            "lease_with_a_new_circuit_median_ms": round(relayed_ms),
            "lease_from_a_connected_seller_median_ms": round(direct_ms),
            "relay_percent_of_a_core": round(100 * busy_s / seconds, 1),
            "relay_mb": round(daemon.memory_info().rss / 1e6),
        }


def _rent_ms(buyer: Client, gpu: str) -> float:
    began = time.perf_counter()
    buyer.rent({"gpu": [gpu]})
    return 1000 * (time.perf_counter() - began)


async def _sell(addrs: list[str], numbers: range, parent: int) -> None:
    async def one(number: int, task_status: Any) -> None:
        identity, clock = Identity(number.to_bytes(32)), SystemClock()
        with closing(Store(None)) as store:
            async with joined(identity, addrs) as network:
                # On loopback a punch always works.
                network.host.remove_stream_handler(TProtocol(PUNCH_PROTOCOL))
                await network.settled()
                async with open_node(
                    Context(identity, MARKET, clock, Random(number), network, store)
                ) as node:
                    terms = Choices({"voucher_every_ms": 10_000 if len(numbers) > 5 else 500})
                    node.listings.sell(offers_to_sell(offer(usd="3.6"), terms, clock.now_ms()))
                    task_status.started()
                    await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        for number in numbers:
            await nursery.start(one, number)
        while os.getppid() == parent:
            await trio.sleep(1)
        nursery.cancel_scope.cancel()
