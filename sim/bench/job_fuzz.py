"""Damaged frames in the middle of real jobs, proofs and groups, where a stranger's messages never get.

An honest buyer rents from a seller that garbles, and a buyer that garbles from an honest seller. All four are real
daemons, in a network namespace of their own, since damage can turn an address or an image into another.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count, cycle
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

import httpx
import trio

from gpumarket import AsyncMarket, BadInput, CannotDo
from gpumarket.client.client import Client
from sim.bench.garbling import SWITCH, TALLY
from sim.bench.nodes import new_folder, process_of, start_liar, start_node, until
from sim.bench.shaped_link import End
from sim.evidence import Json
from sim.market import offer
from sim.stand_ins import stand_ins

_CARDS = 3  # Of each seller.
_EXERCISE_S, _CALL_S = 15, 2  # A frame that is left out can leave both sides waiting.
_MOST_S_A_FRAME = 2


def measure_job_fuzz(frames: int) -> Json:
    with ExitStack() as stack:
        rig, folder = stack.enter_context(stand_ins(2 * _CARDS)), new_folder(stack)
        stack.enter_context(End(stack, "11.0.0.1").entered())
        # A fault is counted, and does not end the run.
        stack.enter_context(patch.dict(os.environ, GPUMARKET_PROOF_DEVICE="cpu", GPUMARKET_FAIL_FAST=""))
        honest = {"seller": start_node(stack, folder / "seller", [])}
        peers = honest["seller"].status()["addrs"]
        honest["buyer"] = start_node(stack, folder / "buyer", peers)
        garblers = {role: start_liar(stack, folder / f"garbling-{role}", peers, "garble") for role in honest}
        buyers, sellers = ([honest[role], garblers[role]] for role in ("buyer", "seller"))
        for n, seller in enumerate(sellers):
            order: Any = {
                "offers": {**offer("Test card", cards=_CARDS), "labels": {"compute.gflops": 1}},
                "devices": rig.devices[n::2],
                "allow": [buyer.status()["key"] for buyer in buyers],
            }
            seller.sell(order | {"notice_ms": 0})
        until(lambda: all(len(buyer.search({"jobs": True})) == 2 for buyer in buyers))
        stack.callback(until, lambda: all(_end_all(node) for node in (*buyers, *sellers)))
        _make_inputs(folder / "in")

        def tally(role: str) -> Counter[str]:
            (path := folder / f"garbling-{role}" / TALLY).touch()
            return Counter(path.read_text().splitlines())

        def is_enough() -> bool:
            is_late = time.monotonic() - began > 60 + _MOST_S_A_FRAME * frames
            return is_late or all(2 * tally(role).total() >= frames for role in garblers)

        async def exercise_both() -> None:
            async with trio.open_nursery() as nursery:
                for home, seller in (("buyer", garblers["seller"]), ("garbling-buyer", honest["seller"])):
                    user = _User(folder / home, seller.status()["key"], rig.image, folder / "in", "during")
                    nursery.start_soon(user.run, is_enough)

        user = partial(_User, folder / "buyer", honest["seller"].status()["key"], rig.image, folder / "in")
        # So that what a node loads on first use is not taken for growth.
        trio.run(user("before").do_each_once)
        began, before_mb = time.monotonic(), _sizes_mb(honest)
        for role in garblers:
            (folder / f"garbling-{role}" / SWITCH).touch()
        trio.run(exercise_both)
        for role in garblers:
            (folder / f"garbling-{role}" / SWITCH).unlink()
        until(lambda: all(_end_all(node) for node in (*buyers, *sellers)))
        afterwards = trio.run(user("after").project)
        logs = "".join(path.read_text() for role in honest for path in (folder / role).glob("*.log"))
        return {
            "seconds": round(time.monotonic() - began),
            **{f"damaged_by_the_{role}": dict(sorted(tally(role).items())) for role in garblers},
            "errors": _errors_in(logs),
            "honest_job_afterwards": afterwards,
            "mb_before": before_mb,
            "mb_after": _sizes_mb(honest),
        }


class _User:
    """Does at one seller, in turn, everything that takes a stream. What fails is only tried again."""

    def __init__(self, home: Path, seller: str, image: str, inputs: Path, name: str) -> None:
        self._market, self._inputs = AsyncMarket(home=home), inputs
        self._seller, self._image = seller, image
        self._folders = (home.with_name(f"{home.name}-{name}-{n}") for n in count())

    async def run(self, is_enough: Callable[[], bool]) -> None:
        exercises = cycle(self._exercises())
        async with self._market:
            while not is_enough():
                await _attempt(next(exercises), _EXERCISE_S)

    async def do_each_once(self) -> None:
        async with self._market:
            for exercise in self._exercises():
                await exercise()

    def _exercises(self) -> list[Callable[[], Awaitable[object]]]:
        return [self._visits, self.project, self._batch, self._endpoint, self._proofs, self._group]

    async def project(self) -> str:
        (self._inputs / "edited").write_text(str(outputs := next(self._folders)))
        script = "cp -r /in/. /out; cp -r /in /checkpoint; cp -r /in /work; ls -R /data"
        order: Any = {
            "inputs": self._inputs,
            "data": f"{self._inputs}:/data",
            "volumes": f"{outputs.name}:/work",
        }
        async with self._job(script, outputs=outputs, wait="1m", **order) as job:
            return (await self._market.wait(job)).state

    async def _visits(self) -> None:
        market = self._market
        async with self._job("while sleep 0.2; do date; done") as job:
            while (await market.job(job)).state == "pending":
                await trio.sleep(0.2)
            for _ in range(10):
                await _attempt(lambda: market.upload(job, self._inputs, "/out"))
                await _attempt(lambda: market.download(job, "/out", next(self._folders)))
                await _attempt(lambda: market.exec(job, ["sh", "-c", "cat; ls /none"], stdin=b"typed"))

    async def _batch(self) -> None:
        command = ["sh", "-c", 'cp "$0" "$GPUMARKET_OUT"', "{}"]
        order: Any = {"seller": self._seller, "image": self._image, "outputs": next(self._folders)}
        async with self._market.map(each=self._inputs / "src", command=command, **order) as batch:
            await self._market.finished(batch)

    async def _endpoint(self) -> None:
        order: Any = {
            "seller": self._seller,
            "image": self._image,
            "name": next(self._folders).name,
            "port": 8000,
        }
        command = ["httpd", "-f", "-p", "8000", "-h", "/bin"]
        async with self._market.serve(command=command, **order) as endpoint:
            await self._market.ready(endpoint)
            headers = {"Authorization": f"Bearer {endpoint.api_key}"}
            async with httpx.AsyncClient(headers=headers, trust_env=False) as http:
                for _ in range(30):
                    await _attempt(lambda: http.get(f"{endpoint.url}/none"))

    async def _proofs(self) -> None:
        async with self._market.rent(seller=self._seller) as lease:
            for _ in range(5):
                await _attempt(lambda: self._market.prove(lease), _EXERCISE_S)

    async def _group(self) -> None:
        command = [
            "sh",
            "-c",
            "for n in $(seq 30); do nc -w 1 rank$((1 - GPUMARKET_RANK)) 9; sleep 0.1; done",
        ]
        async with self._market.bid(nodes=2, image=self._image, command=command) as bid:
            await self._market.wait((await self._market.filled(bid)).jobs[0])

    def _job(self, script: str, **more: Any) -> Any:
        return self._market.run(seller=self._seller, image=self._image, command=["sh", "-c", script], **more)


async def _attempt(call: Callable[[], Awaitable[object]], within_s: float = _CALL_S) -> None:
    with suppress(CannotDo, BadInput, httpx.HTTPError), trio.move_on_after(within_s):
        await call()
    await trio.sleep(0.02)


def _make_inputs(top: Path) -> None:
    (top / "src").mkdir(parents=True)
    for n in range(6):
        (top / "src" / f"{n}.txt").write_text(f"line {n}\n" * 10**n if n < 4 else "")
    (top / "weights").write_bytes(Random(0).randbytes(300_000))
    (top / "latest").symlink_to("weights")


def _end_all(node: Client) -> bool:
    """Whether there was nothing left to end."""
    live = node.leases(live=True)
    for lease in live:
        with suppress(CannotDo):
            node.release(lease["id"])
    return not live and all(card["state"] == "idle" for card in node.cards())


def _sizes_mb(nodes: dict[str, Client]) -> dict[str, int]:
    return {role: process_of(node).memory_info().rss // 10**6 for role, node in nodes.items()}


def _errors_in(log: str) -> dict[str, int]:
    """The end of each traceback, with how often they came."""
    tracebacks = re.findall(r"Traceback \(most recent call last\):\n((?: .*\n)+.*)", log)
    return dict(Counter("\n".join(each.splitlines()[-12:]) for each in tracebacks))
