"""Renting from an honest stranger behind cheap liars, between real daemons, beside renting with no liar there."""

import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any

from gpumarket.client.client import Client
from sim.bench.job_market import timed
from sim.bench.nodes import new_folder, start_liar, start_node, until
from sim.evidence import Json
from sim.market import offer
from sim.stand_ins import stand_ins, what_is_missing


def measure_liars(refusers: int, frozen: int, stallers: int, offers: int, rounds: int) -> Json:
    """Each time is that of the whole command, from a buyer with no history."""
    found: Json = {}
    with ExitStack() as stack:
        folder = new_folder(stack)
        honest = start_node(stack, folder / "honest", [])
        peers = honest.status()["addrs"]
        honest.sell({"offers": offer(usd="1")})
        liars = [start_liar(stack, folder / f"refuser{n}", peers, "taken") for n in range(refusers)]
        liars += [start_node(stack, folder / f"frozen{n}", peers) for n in range(frozen)]
        buyers = {name: start_node(stack, folder / name, peers) for name in ("no_liars", "liars")}
        found["no_liars"] = _rents(folder / "no_liars", buyers["no_liars"], 1, rounds)
        for liar in liars:
            liar.sell({"offers": [{**offer(usd="0.1"), "id": f"cheap-{n}"} for n in range(offers)]})
        listed = 1 + len(liars) * offers
        until(lambda: len(buyers["liars"].search({})) == listed)
        for pid in [liar.status()["pid"] for liar in liars[refusers:]]:
            os.kill(pid, signal.SIGSTOP)
            stack.callback(os.kill, pid, signal.SIGCONT)
        found["liars"] = _rents(folder / "liars", buyers["liars"], listed, rounds)
    if stallers and not what_is_missing():
        found["run_true"] = _runs(stallers)
    return found


def _command(home: Path, *words: object) -> float:
    return round(timed(sys.executable, "-m", "gpumarket", "--home", home, *words)[0])


def _rents(home: Path, buyer: Client, listed: int, rounds: int) -> Json:
    took_ms = []
    for _ in range(1 + rounds):
        until(lambda: len(buyer.search({})) >= listed)
        took_ms.append(_command(home, "rent", "--gpu", "4090"))
        (lease,) = [each for each in buyer.leases() if each["state"] == "running"]
        assert buyer.release(lease["id"])["usd_per_hour"] == "1.000000"
    return {"first_ms": took_ms[0], "later_median_ms": median(took_ms[1:]), "later_most_ms": max(took_ms[1:])}


def _runs(stallers: int) -> Json:
    with ExitStack() as stack:
        rig, folder = stack.enter_context(stand_ins(1 + stallers)), new_folder(stack)
        buyer = start_node(stack, folder / "buyer", [])
        peers, key = buyer.status()["addrs"], buyer.status()["key"]
        sellers = [start_node(stack, folder / "honest", peers)]
        sellers += [start_liar(stack, folder / f"staller{n}", peers, "stall") for n in range(stallers)]
        for seller, device in zip(sellers, rig.devices, strict=True):
            usd = "1" if seller is sellers[0] else "0.1"
            order: Any = {"offers": offer(usd=usd), "devices": [device], "allow": [key]}
            seller.sell(order)
        until(lambda: len(buyer.search({"jobs": True})) == len(sellers))
        first_ms, later_ms = (
            _command(folder / "buyer", "run", "--image", rig.image, "--", "true") for _ in "12"
        )
        until(lambda: not any(folder.glob("honest/sandbox/*")))
        return {"first_ms": first_ms, "later_ms": later_ms}
