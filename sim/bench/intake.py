"""Asks from the wire into a real daemon's book, as fast as it takes them, beside verifying them and nothing else."""

from contextlib import ExitStack
from random import Random
from statistics import median

from sim.bench.crowd import Gamer, fill_book, verify_s
from sim.bench.nodes import new_folder, start_node
from sim.evidence import Json


def measure_intake(sellers: int, rounds: int) -> Json:
    random, found = Random(0), dict[str, list[tuple[float, float]]](new_asks=[], refreshes=[])
    crowd = [Gamer(number, random) for number in range(sellers)]
    for _ in range(rounds):
        with ExitStack() as stack:
            node = start_node(stack, new_folder(stack) / "node", [])
            for rates in found.values():
                asks = [seller.refresh() for seller in crowd]
                rates.append((sellers / fill_book(node, asks), 1 / verify_s(asks[0])))
    return {
        name: {
            "a_second": round(median(ours for ours, _ in rates)),
            "baseline_a_second": round(median(bare for _, bare in rates)),
            "ratio": round(median(ours / bare for ours, bare in rates), 2),
        }
        for name, rates in found.items()
    }
