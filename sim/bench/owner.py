"""What selling costs an owner: an idle node's share of the machine, and the wait for a card that a job has."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path
from random import Random
from statistics import median
from typing import Any
from unittest.mock import patch

import psutil

from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.client.hub_client import HubClient
from gpumarket.daemon.launch import Launch
from sim.bench.nodes import new_folder, process_of, processor_s, start_node, until
from sim.evidence import Json
from sim.fakes.nvml import Nvml, geforce
from sim.stand_ins import stand_ins

_SETTLES_IN_S = 20
_NOTICE_MS = 1000
_SLEEPER = ["sleep", "98765"]
_IGNORES_ITS_NOTICE = ["sh", "-c", f"trap '' TERM; exec {' '.join(_SLEEPER)}"]


def measure_idle(seconds: float) -> Json:
    """Each has dialled a peer, and is counted with its children. The baseline sells nothing."""
    with ExitStack() as stack:
        folder = new_folder(stack)
        stack.callback((hub := Launch(Home(folder / "hub"), {}, "hub", tethered=True)).stop)
        hub.wait_until_ready()
        hub_url = stack.enter_context(closing(HubClient.of(hub.home))).status()["url"]
        nodes = {
            "selling": _idle_seller(stack, folder / "selling"),
            "selling_through_a_hub": _idle_seller(stack, folder / "paid", hub=hub_url),
            "not_selling": start_node(stack, folder / "idle", _new_peer(stack, folder / "peer")),
        }
        time.sleep(min(_SETTLES_IN_S, seconds))
        daemons = {name: process_of(node) for name, node in nodes.items()}
        families = {name: [daemon, *daemon.children()] for name, daemon in daemons.items()}
        before_s = {name: _processor_s(family) for name, family in families.items()}
        time.sleep(seconds)
        return {
            name: {
                "processes": len(family),
                "percent_of_a_core": round(100 * (_processor_s(family) - before_s[name]) / seconds, 2),
                "mb": round(sum(process.memory_info().rss for process in family) / 1e6),
            }
            for name, family in families.items()
        }


def _idle_seller(stack: ExitStack, folder: Path, **settings: object) -> Client:
    """In a market of its own, as `sell` leaves it by default, with a program of the desktop on its card."""
    folder.mkdir()
    cards, peers = Nvml(folder / "nvml", geforce()), _new_peer(stack, folder / "peer", **settings)
    seller = start_node(stack, folder / "node", peers, os.environ | cards.env, **settings)
    cards.use(0, (os.getpid(), 300, 2))
    seller.sell({"floor": "0.10"})
    until(lambda: seller.status()["asks"])
    return seller


def _new_peer(stack: ExitStack, home: Path, **settings: Any) -> list[str]:
    return start_node(stack, home, [], **settings).status()["addrs"]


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
    return next((p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == _SLEEPER), None)
