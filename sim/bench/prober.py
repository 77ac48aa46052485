"""Calls a node again and again from a process of its own, where nothing else that a benchmark does delays it.

Each line on standard input is answered with the seconds of the slowest call since the line before."""

import sys
import threading
import time
from contextlib import ExitStack
from http.client import HTTPConnection

from gpumarket.client.client import Client
from sim.bench.baselines import BarePeer

_PAUSE_S = 0.01


def start_prober(stack: ExitStack, node: Client, *paths: str, token: str | None = None) -> BarePeer:
    address = node.caller.address
    prober = BarePeer(stack, (sys.executable, "-m", __name__, address.url, *paths))
    prober.do(token or address.token)
    return prober


def main(url: str, *paths: str) -> None:
    print("ready", flush=True)
    connection = HTTPConnection(url.removeprefix("http://"), timeout=120)
    headers, turn, times_s = {"authorization": f"Bearer {input().strip()}"}, threading.Lock(), list[float]()

    def call_each() -> None:
        for path in paths:
            began = time.perf_counter()
            connection.request("GET", path, headers=headers)
            (answer := connection.getresponse()).read()
            times_s.append(time.perf_counter() - began)
            assert answer.status == 200, path

    def keep_calling() -> None:
        while True:
            with turn:
                call_each()
            time.sleep(_PAUSE_S)

    (caller := threading.Thread(target=keep_calling, daemon=True)).start()
    while True:
        with turn:
            call_each()
            print(max(times_s), flush=True)
            times_s.clear()
        if not (sys.stdin.readline() and caller.is_alive()):
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
