"""A price change reaching many books, beside a message through bare gossipsub in Python and in JavaScript.

Each peer is a process, and the graph is a star. The sender is a leaf, so most books are two hops away.
"""

import selectors
import shutil
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import IO, cast

from gpumarket.client.client import Client
from sim.bench.baselines import CHECKOUT, PYTHON_PEER, BarePeer, at, beside
from sim.bench.nodes import new_folder, start_node, until
from sim.evidence import Json
from sim.market import offer

_JS = CHECKOUT / "tests/js/bare_peer.js"
_ASK_BYTES = 900
_CALM_S = 0.3
_MOST_WARM_UPS = 60


def measure_spread(books: int, rounds: int) -> Json:
    ours_ms, bare_ms = _daemons(books, rounds), _bare((*PYTHON_PEER, "gossip"), books, rounds)
    has_js = shutil.which("node") and (_JS.parent / "node_modules").exists()
    js_ms = _bare(("node", str(_JS)), books, rounds) if has_js else None
    return {
        "books": books,
        "p50": beside(ours_ms, bare_ms) | {"js_ms": js_ms and at(0.5, js_ms)},
        "p99": beside(ours_ms, bare_ms, 0.99) | {"js_ms": js_ms and at(0.99, js_ms)},
    }


def _daemons(books: int, rounds: int) -> list[float]:
    with ExitStack() as stack:
        folder, cents = new_folder(stack), count(10)
        centre = start_node(stack, folder / "centre", [])
        addrs = centre.status()["addrs"]
        seller, *leaves = (start_node(stack, folder / str(n), addrs, listen="none") for n in range(books))
        until(lambda: centre.status()["peers"] == books)
        streams = [_ask_events(stack, node) for node in (centre, *leaves)]
        return _arrivals(
            lambda: seller.sell({"offers": offer(usd=f"{next(cents)}e-2")}), streams, b"event: ask", rounds
        )


def _bare(command: Sequence[str], books: int, rounds: int) -> list[float]:
    with ExitStack() as stack:
        centre, sender, *leaves = (BarePeer(stack, command) for _ in range(books + 1))
        for peer in (sender, *leaves):
            peer.do("dial", centre.address)
        streams = [peer.output for peer in (centre, *leaves)]
        return _arrivals(partial(sender.do, "publish", _ASK_BYTES), streams, b"heard", rounds)


def _ask_events(stack: ExitStack, node: Client) -> IO[bytes]:
    host, port = node.caller.address.url.removeprefix("http://").split(":")
    line = stack.enter_context(socket.create_connection((host, int(port))))
    head = f"GET /v1/events?kinds=ask HTTP/1.1\r\nhost: {host}\r\nauthorization: Bearer {node.caller.address.token}"
    line.sendall(head.encode() + b"\r\n\r\n")
    stream = stack.enter_context(line.makefile("rb", 0))
    assert b" 200 " in stream.readline()
    return cast(IO[bytes], stream)


def _arrivals(send: Callable[[], object], streams: list[IO[bytes]], sign: bytes, rounds: int) -> list[float]:
    """For each round and stream, the time from before `send` until the sign shows there."""

    def once(within_s: float) -> list[float]:
        time.sleep(_CALM_S)
        for key, _ in selector.select(0):
            key.data.read(65_536)  # What came too late for a warm-up.
        times_ms, began = dict[IO[bytes], float](), time.perf_counter()
        send()
        while len(times_ms) < len(streams) and time.perf_counter() - began < within_s:
            for key, _ in selector.select(0.1):
                if sign in key.data.read(65_536):
                    times_ms.setdefault(key.data, 1000 * (time.perf_counter() - began))
        return [*times_ms.values()]

    with selectors.DefaultSelector() as selector:
        for stream in streams:
            selector.register(stream, selectors.EVENT_READ, stream)
        assert any(len(once(1)) == len(streams) for _ in range(_MOST_WARM_UPS)), "no mesh formed"
        found = [each for _ in range(rounds) for each in once(30)]
    assert len(found) == rounds * len(streams), "a message never arrived"
    return found
