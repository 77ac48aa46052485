"""A forwarded port beside a bare libp2p stream, and vouchers and memory while a large file is copied."""

import os
import socket
import threading
import time
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil

from gpumarket.client.client import Client
from sim.bench.baselines import BarePeer
from sim.bench.nodes import new_folder, start_node, until
from sim.evidence import Json
from sim.market import offer
from sim.stand_ins import stand_ins

_VOUCHER_EVERY_MS = 1000


def measure_jobs(stream_mb: int, rounds: int, file_mb: int) -> Json:
    with ExitStack() as stack:
        rig = stack.enter_context(stand_ins(1))
        folder = new_folder(stack)
        seller = start_node(stack, folder / "seller", [])
        buyer = start_node(stack, folder / "buyer", seller.status()["addrs"])
        seller.sell(
            {
                "offers": offer(),
                "devices": rig.devices,
                "allow": [buyer.status()["key"]],
                "voucher_every_ms": _VOUCHER_EVERY_MS,
            }
        )
        until(lambda: buyer.search({"jobs": True}))
        serve = f"nc -ll -p 9000 -e dd if=/dev/zero bs=1M count={stream_mb} status=none"
        job = buyer.run({"image": rig.image, "command": serve.split()})["id"]
        stack.callback(until, lambda: not any((folder / "seller/sandbox").iterdir()))
        stack.callback(buyer.cancel_job, job)
        until(lambda: buyer.job(job)["state"] == "running")
        return _forwarding(stack, buyer, job, stream_mb * 2**20, rounds) | _copying(
            buyer, seller, job, folder, file_mb
        )


def _forwarding(stack: ExitStack, buyer: Client, job: str, size: int, rounds: int) -> Json:
    session = stack.enter_context(closing(buyer.session(job, "forward", {"port": 9000, "local_port": 0})))
    port = next(iter(session))["local_port"]
    server, reader, bare, ours = BarePeer(stack), BarePeer(stack), [], []
    reader.do("dial", server.address)
    for _ in range(rounds):
        bare.append(1000 * size / reader.do("zeros", size))
        began, got = time.perf_counter(), 0
        with socket.create_connection(("127.0.0.1", port), timeout=60) as connection:
            while data := connection.recv(2**20):
                got += len(data)
        assert got == size, got
        ours.append(size / (time.perf_counter() - began))
    rates = {"bare_mb_per_s": round(median(bare) / 1e6, 1), "forward_mb_per_s": round(median(ours) / 1e6, 1)}
    return {**rates, "ratio": round(median(one / other for one, other in zip(ours, bare, strict=True)), 2)}


def _copying(buyer: Client, seller: Client, job: str, folder: Path, size_mb: int) -> Json:
    def copy() -> None:
        with closing(
            buyer.session(job, "copy", {"put": True, "local": str(folder / "big"), "remote": "/in"})
        ) as session:
            results.extend(message for message in session if "moved" in message)

    with (folder / "big").open("wb") as file:
        for _ in range(size_mb):
            file.write(os.urandom(2**20))
        os.fsync(file.fileno())
    lease, results = buyer.job(job)["lease"] or "", list[Json]()
    nodes = [psutil.Process(client.status()["pid"]) for client in (buyer, seller)]
    memory = [[node.memory_info().rss / 1e6 for node in nodes]]
    signed_ms: dict[int, float] = {}  # Each voucher, and when the seller was first seen to hold it.
    began = time.perf_counter()
    (copying := threading.Thread(target=copy)).start()
    while copying.is_alive():
        memory.append([node.memory_info().rss / 1e6 for node in nodes])
        signed_ms.setdefault((seller.lease(lease)["voucher"] or {"ms": 0})["ms"], time.perf_counter())
        copying.join(0.05)
    assert results[0]["moved"] == size_mb * 2**20
    return {
        "copied_mb": round(results[0]["moved"] / 1e6),
        "copy_mb_per_s": round(results[0]["moved"] / 1e6 / (time.perf_counter() - began), 1),
        "voucher_every_ms": _VOUCHER_EVERY_MS,
        "longest_between_vouchers_ms": round(
            1000 * max((b - a for a, b in pairwise(signed_ms.values())), default=0)
        ),
        "buyer_and_seller_mb_before": [round(each) for each in memory[0]],
        "buyer_and_seller_mb_at_most": [round(max(each)) for each in zip(*memory, strict=True)],
    }
