"""Asks from the wire into a real daemon's book, as fast as it takes them, beside verifying them and nothing else."""

from contextlib import ExitStack
from random import Random
from statistics import median

from sim.bench.crowd import Gamer, fill_book, verify_s
from sim.bench.nodes import new_folder, process_of, start_node, with_children
from sim.evidence import Json


def measure_intake(sellers: int, rounds: int) -> Json:
    """Refreshes come in their short form, and then whole, as a neighbour of release 0.1.0 sends them."""
    random = Random(0)
    found = dict[str, list[tuple[float, float, float]]](new_asks=[], refreshes=[], whole_refreshes=[])
    crowd = [Gamer(number, random) for number in range(sellers)]
    for _ in range(rounds):
        with ExitStack() as stack:
            daemon = process_of(node := start_node(stack, new_folder(stack) / "node", []))
            for name, turns in found.items():
                said, is_short = [seller.say() for seller in crowd], name == "refreshes"
                before_s, bare_s = with_children(daemon)[0], verify_s(said[0].whole)
                took_s = fill_book(
                    node, [each.short if is_short else each.whole for each in said], is_short=is_short
                )
                busy_s, bare_s = with_children(daemon)[0] - before_s, (bare_s + verify_s(said[0].whole)) / 2
                turns.append((took_s / sellers, busy_s / sellers, bare_s))
    return {
        name: {
            "a_second": round(median(1 / took_s for took_s, _, _ in turns)),
            "baseline_a_second": round(median(1 / bare_s for _, _, bare_s in turns)),
            "ratio": round(median(bare_s / took_s for took_s, _, bare_s in turns), 2),
            "processor_us_each": round(median(1e6 * busy_s for _, busy_s, _ in turns)),
        }
        for name, turns in found.items()
    }
