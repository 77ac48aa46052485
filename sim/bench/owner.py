"""What selling costs an owner: an idle node's share of the machine, and the wait for a card that a job has."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from random import Random
from statistics import median
from unittest.mock import patch

import psutil

from gpumarket.client.client import Client
from sim.bench.nodes import new_folder, processor_s, start_node, until
from sim.evidence import Json
from sim.fakes.nvml import Nvml, geforce
from sim.stand_ins import stand_ins

_NOTICE_MS = 1000
_IGNORES_ITS_NOTICE = ["sleep", "98765"]  # A container's first process has no default action for SIGTERM.


def measure_idle(seconds: float) -> Json:
    """The baseline is its peer, which sells nothing."""
    with ExitStack() as stack:
        cards, seller, buyer = stack.enter_context(_market(geforce()))
        cards.use(0, (os.getpid(), 300, 2))
        seller.sell({"floor": "0.10"})
        until(lambda: buyer.search({}))
        time.sleep(min(5, seconds))
        nodes = [psutil.Process(client.status()["pid"]) for client in (seller, buyer)]
        families = [[node, *node.children()] for node in nodes]
        before = [*map(_processor_s, families)]
        time.sleep(seconds)
        shares = [100 * (_processor_s(each) - s) / seconds for each, s in zip(families, before, strict=True)]
        sizes = [sum(process.memory_info().rss for process in each) / 1e6 for each in families]
        return {
            "seconds": seconds,
            "selling_processes": len(families[0]),
            "selling_percent_of_a_core": round(shares[0], 2),
            "selling_mb": round(sizes[0]),
            "not_selling_percent_of_a_core": round(shares[1], 2),
            "not_selling_mb": round(sizes[1]),
        }


def measure_preemption(rounds: int) -> Json:
    """The baseline is `pause`, which has nothing to detect."""
    with stand_ins(1) as rig, _market(geforce(uuid=rig.uuids[0])) as (cards, seller, buyer):
        seller.sell({"price": "3.6", "allow": [buyer.status()["key"]], "notice_ms": _NOTICE_MS})
        waits_s: dict[str, list[float]] = {"owner": [], "paused": []}
        billed_after_ms, random = [], Random(0)
        for why in [*waits_s] * rounds:
            until(lambda: buyer.search({"jobs": True}))
            job = buyer.run({"image": rig.image, "command": _IGNORES_ITS_NOTICE})["id"]
            process = until(_job_process)
            time.sleep(1 + random.random())
            started = datetime.fromisoformat(seller.leases(live=True)[0]["started_at"] or "")
            began, served_ms = time.perf_counter(), round(1000 * (time.time() - started.timestamp()))
            cards.use(0, (os.getpid(), 1000, 90)) if why == "owner" else seller.set_paused(True)
            until(lambda: not process.is_running(), 0.01)  # noqa: B023
            waits_s[why].append(time.perf_counter() - began)
            lease = buyer.lease(until(lambda: buyer.job(job)["finished"] and buyer.job(job)["lease"]) or "")  # noqa: B023
            assert lease["why"] == why, lease
            billed_after_ms.append(lease["billed_ms"] - served_ms)
            cards.use(0)
            until(lambda: "is using" not in (seller.cards()[0]["detail"] or ""))
            seller.set_paused(False)
        return {
            "rounds": rounds,
            "notice_s": _NOTICE_MS / 1000,
            "game_to_job_gone_median_s": round(median(waits_s["owner"]), 2),
            "game_to_job_gone_most_s": round(max(waits_s["owner"]), 2),
            "pause_to_job_gone_median_s": round(median(waits_s["paused"]), 2),
            "most_billed_after_the_game_began_s": max(billed_after_ms) / 1000,
        }


@contextmanager
def _market(card: Json) -> Iterator[tuple[Nvml, Client, Client]]:
    with ExitStack() as stack:
        folder = new_folder(stack)
        cards = Nvml(folder / "nvml", card)
        with patch.dict(os.environ, cards.env):
            seller = start_node(stack, folder / "seller", [])
        yield cards, seller, start_node(stack, folder / "buyer", seller.status()["addrs"])
        until(lambda: not any((folder / "seller").glob("sandbox/*")))


def _processor_s(processes: list[psutil.Process]) -> float:
    return sum(map(processor_s, processes))


def _job_process() -> psutil.Process | None:
    return next(
        (p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == _IGNORES_ITS_NOTICE), None
    )
