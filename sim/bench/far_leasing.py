"""From POST /v1/leases to a running lease through a hub with TLS, with 40 ms between buyer, seller and hub."""

import socket
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.client.hub_client import HubClient
from gpumarket.daemon.launch import Launch
from sim.bench.baselines import in_turns
from sim.bench.certificates import certificate
from sim.bench.hosts import asks_of, give_asks
from sim.bench.leasing import rent_ms
from sim.bench.nodes import new_folder, start_node
from sim.bench.shaped_link import End, Shape, shaped_network
from sim.evidence import Json
from sim.market import offer

_LINK = Shape(bytes_a_second=10**9 // 8)


def measure_far_leasing(rounds: int, strangers: int, idle_s: int) -> Json:
    """Each ratio is a count of round trips. After idling, each seller is rented once."""
    with ExitStack() as stack:
        folder, (at_buyer, at_sellers, at_hub) = new_folder(stack), shaped_network(stack, 3, _LINK)
        with at_hub.entered():
            operator, of_hub = _start_hub(stack, folder, at_hub)
        with at_sellers.entered():
            listener = stack.enter_context(socket.create_server((at_sellers.address, 0)))
            peers = _start_seller(stack, folder, "4090", at_sellers, of_hub).status()["addrs"]
            gpus = [f"T{1000 + number}" for number in range(strangers)]
            asks = [asks_of(_start_seller(stack, folder, gpu, at_sellers, of_hub))[0] for gpu in gpus]
        with at_buyer.entered():
            buyer = start_node(stack, folder / "buyer", peers, **of_hub)
            key = buyer.status()["key"]
            give_asks(buyer, asks)
        with at_hub.entered():
            operator.credit(key, "100.000000", key)

        def turn(gpu: str) -> tuple[float, float]:
            return rent_ms(buyer, gpu), _round_trip_ms(listener)

        with at_buyer.entered():
            first, *connected = [turn("4090") for _ in range(1 + rounds)]
            dialled = [turn(gpu) for gpu in gpus]
            time.sleep(idle_s)
            idle = [turn(gpu) for gpu in ("4090", *gpus)]
    return {
        "connected": in_turns(connected),
        "first_of_all": in_turns([first]),
        "after_idling": in_turns(idle) | {"first_ms": round(idle[0][0], 1), "idle_s": idle_s},
        "not_yet_dialled": in_turns(dialled),
    }


def _start_hub(stack: ExitStack, folder: Path, end: End) -> tuple[HubClient, Json]:
    """With the settings of a node that uses it."""
    cert, key = map(str, certificate(folder, end.address))
    settings = {"api": f"{end.address}:0", "tls_cert": cert, "tls_key": key}
    launch = Launch(Home(folder / "hub"), settings, "hub", tethered=True)
    stack.callback(launch.stop)
    launch.wait_until_ready()
    operator = stack.enter_context(closing(HubClient.of(launch.home)))
    return operator, {"hub": operator.status()["url"], "hub_ca": cert}


def _start_seller(stack: ExitStack, folder: Path, gpu: str, end: End, of_hub: Json) -> Client:
    seller = start_node(stack, folder / gpu, [], listen=f"/ip4/{end.address}/tcp/0", **of_hub)
    seller.sell({"offers": offer(gpu)})
    return seller


def _round_trip_ms(listener: socket.socket) -> float:
    """TCP's own handshake, over the same link."""
    times_ms = []
    for _ in range(3):
        began = time.perf_counter()
        with socket.create_connection(listener.getsockname()):
            times_ms.append(1000 * (time.perf_counter() - began))
        listener.accept()[0].close()
    return median(times_ms)
