"""Real daemons over real libp2p on loopback, killed, frozen and restarted while they trade."""

import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import cast

from gpumarket.client.home import Home
from gpumarket.records.errors import CannotDo
from gpumarket.schema.orders import RentJson
from sim.actors.people import offer_of
from sim.checks import books
from sim.evidence import Evidence, Json, Rent
from sim.real import RealNode
from sim.scenario import Scenario

CALM_WITHIN_S = 120
_TERMS = {"voucher_every_ms": 1000, "credit_window_ms": 15_000}  # Short, so that a minute shows every ending.
_POLL_S = 0.1


def run_swarm(nodes: int, seed: int, duration_s: float, faults: bool) -> Evidence:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpumarket-swarm-")))
        swarm = _Swarm(seed)
        swarm.start(folder, nodes, stack)
        swarm.trade(duration_s, faults)
    return swarm.evidence


class _Swarm:
    def __init__(self, seed: int) -> None:
        began = time.monotonic()
        self.evidence = Evidence(lambda: int((time.monotonic() - began) * 1000))
        self._seed = seed
        self._lock = threading.RLock()
        self._nodes: list[RealNode] = []
        self._calm, self._over = threading.Event(), threading.Event()

    def start(self, folder: Path, count: int, stack: ExitStack) -> None:
        random, kinds = Random(self._seed), Scenario.load().sellers
        while len(self._nodes) < count:
            wave = []
            for number in range(len(self._nodes), min(count, len(self._nodes) + (4 if self._nodes else 1))):
                peers = [node.addrs[0] for node in random.sample(self._nodes, min(2, len(self._nodes)))]
                home = Home(folder / f"{'buyer' if number % 2 else 'seller'}-{number}")
                wave.append(RealNode(home, peers, self.evidence, self._lock))
                stack.callback(wave[-1].stop)
            for node in wave:
                node.wait_until_ready()
            self._nodes += wave
        for node in self._nodes[::2]:
            kind = replace(random.choice(kinds), cards=random.choice([1, 1, 2, 4]))
            node.client.sell({"offers": offer_of(kind, random), **_TERMS})  # type: ignore[typeddict-item]

    def trade(self, duration_s: float, faults: bool) -> None:
        def actor(act: Callable[[RealNode, Random], None], node: RealNode) -> None:
            random = Random(f"{self._seed} {act.__name__} {node.home.path.name}")
            while not self._calm.is_set():
                act(node, random)

        with ThreadPoolExecutor(4 * len(self._nodes)) as pool:
            try:
                watchers = [pool.submit(self._watch_ledgers)]
                casts = [
                    (self._rent, self._nodes[1::2]),
                    (self._look, self._nodes),
                    (self._strike, self._nodes * faults),
                ]
                actors = [pool.submit(actor, act, node) for act, nodes in casts for node in nodes]
                time.sleep(duration_s)
                self._calm.set()
                for future in actors:
                    future.result()
                self.evidence.calm_from_ms = self.evidence.now_ms()
                self._calm_down()
            finally:
                self._calm.set()
                self._over.set()
            watchers[0].result()
        for node in self._nodes:
            node.read_ledger()
            node.read_events()
            node.note_if_dead()
            counts = node.client.status()["counts"]
            self.evidence.refusals.update({k[8:]: n for k, n in counts.items() if k.startswith("refused_")})
        self.evidence.stop_the_clock()

    def _watch_ledgers(self) -> None:
        read_ms = dict.fromkeys(self._nodes, self.evidence.now_ms())
        while not self._over.wait(_POLL_S):
            for node in self._nodes:
                with suppress(sqlite3.OperationalError):
                    node.read_ledger()
                    now_ms = self.evidence.now_ms()
                    self.evidence.slack_ms = max(self.evidence.slack_ms, now_ms - read_ms[node] + 100)
                    read_ms[node] = now_ms

    def _look(self, node: RealNode, _: Random) -> None:
        with suppress(CannotDo):
            if look := node.look():
                self.evidence.looks.append(look)
        self._calm.wait(1)

    def _strike(self, node: RealNode, random: Random) -> None:
        if not self._calm.wait(random.uniform(2, 45)):
            strike = random.choice([node.kill_for, node.kill_for, node.freeze_for])
            strike(random.uniform(0, random.choice([1, 8, 20])))

    def _rent(self, node: RealNode, random: Random) -> None:
        hold_s, key = random.uniform(0.5, 8), random.randbytes(8).hex()
        request: Json = random.choice(
            [{}, {"count": 2}, {"term_ms": int(hold_s * 800)}, {"budget": "0.000200"}]
        )
        lease = None
        while lease is None and not self._calm.wait(0.3):
            self.evidence.rents.append(rent := Rent(node.key, key, request, self.evidence.now_ms()))
            try:
                lease = node.client.rent(cast(RentJson, request), key)
            except CannotDo as error:
                rent.answered_ms, rent.error = self.evidence.now_ms(), error.code
                if error.code in ("no_match", "refused"):
                    self._calm.wait(1)
                    return
        if lease:
            with suppress(sqlite3.OperationalError):
                node.told(lease)
                rent.answered_ms, rent.lease = self.evidence.now_ms(), lease["id"]
            self._calm.wait(hold_s)
            with suppress(CannotDo, sqlite3.OperationalError):
                node.told(node.client.release(lease["id"]))

    def _calm_down(self) -> None:
        evidence, deadline = self.evidence, time.monotonic() + CALM_WITHIN_S
        while True:
            for node in self._nodes[1::2]:
                for lease in node.client.leases():
                    if lease["state"] in ("starting", "running"):
                        node.client.release(lease["id"])
            time.sleep(1)
            offers = {(node.key, o["id"]): o["cards"] for node in self._nodes for o in node.client.offers()}
            evidence.final_stock = offers
            evidence.final_looks = looks = [look for node in self._nodes if (look := node.look())]
            with self._lock:
                is_calm = evidence.is_settled() and not any(books.disagreements(evidence, looks))
            if (
                is_calm and not any(node.has_events_waiting() for node in self._nodes)
            ) or time.monotonic() > deadline:
                return
