"""The demo: five nodes and a hub on loopback, and one lease from ask to settlement."""

import json
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from decimal import Decimal
from pathlib import Path
from typing import Protocol, TypeVar

from gpumarket.client.client import Client
from gpumarket.client.home import Daemon, Home
from gpumarket.client.hub_client import HubClient
from gpumarket.daemon.backups import audit_home
from gpumarket.daemon.launch import Launch
from gpumarket.lease.agreement import Agreement
from gpumarket.lease.events import TYPE_PREFIX
from gpumarket.lease.hub.receipt import Receipt
from gpumarket.records.errors import CannotDo
from gpumarket.records.keys import short_id
from gpumarket.records.money import format_usd
from gpumarket.records.record import Record
from gpumarket.schema.fields import Json
from gpumarket.schema.market import LeaseJson, MatchJson
from gpumarket.schema.orders import RequestJson

T = TypeVar("T")

_VOUCHERS = 6
_VOUCHER_EVERY_MS = 2000
_WAIT_S = 60
_APPEND = "import sys; open(sys.argv[1], 'a').write(sys.stdin.read())"


def _offer(name: str, model: str, vram_gb: int, link: str, cards: range, usd: str, each_more: str) -> Json:
    span = {"key": "count", "min": cards[0], "max": cards[-1], "step": cards.step}
    gpu = {"model": model, "count": cards[0], "vram_mb": vram_gb * 1024, "access": "passthrough"}
    if len(cards) > 1 or cards[0] > 1:
        gpu |= {"interconnect": link, "range": {**span, "price": {"amount": Decimal(each_more)}}}
    return {
        "name": name,
        "gpu": gpu,
        "price": {"amount": Decimal(usd), "currency": "USD", "interval": "hour"},
    }


_SELLERS = {
    "gamer": [_offer("desk", "GeForce RTX 4090", 24, "none", range(1, 2), "0.35", "0")],
    "lab": [
        _offer("sxm-rig", "A100-SXM4-80GB", 80, "nvlink", range(1, 9), "1.40", "1.20"),
        _offer("pcie-pair", "A100 80GB PCIe", 80, "pcie", range(2, 3), "1.90", "0"),
    ],
    "cluster": [_offer("hgx", "NVIDIA H100 SXM", 80, "nvswitch", range(1, 9), "1.99", "1.99")],
}


class Screen(Protocol):
    def step(self, text: str) -> None: ...
    def line(self, text: str) -> None: ...
    def matches(self, matches: Sequence[MatchJson]) -> None: ...
    def leases(self, leases: Sequence[LeaseJson]) -> None: ...


def run_demo(screen: Screen) -> Json:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # So that it cleans up then too.
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpumarket-demo-")))
        outcome = _Demo(screen, folder, stack).run()
    screen.step("Every daemon has stopped, and its files are gone.")
    return outcome


class _Demo:
    def __init__(self, screen: Screen, folder: Path, stack: ExitStack) -> None:
        self._screen = screen
        self._folder = folder
        self._stack = stack
        self._events_file = folder / "events.jsonl"
        self._events: list[Json] = []

    def run(self) -> Json:
        screen = self._screen
        buyer, sellers = self._open_market()
        screen.step("The buyer's book. Every ask is signed, and came by gossip.")
        listed = sum(map(len, _SELLERS.values()))
        screen.matches(
            _until("the asks", lambda: found if len(found := buyer.search({})) == listed else None)
        )

        screen.step("The buyer asks for two 80 GB cards with NVLink, under $4 an hour.")
        wanted: RequestJson = {"count": 2, "vram_mb": 81920, "interconnect": "nvlink", "max_price": "4"}
        screen.matches(buyer.search(wanted))
        began = time.monotonic()
        lease = buyer.rent(wanted)
        screen.step(
            f"Both sides signed a lease, {(time.monotonic() - began) * 1000:.0f} ms after the request."
        )
        screen.leases([lease])
        screen.line(
            f"The hub holds ${buyer.wallet()['held_usd']} of the buyer's credit for it: an hour's rent."
        )

        screen.step("The buyer pays as it goes, and the seller's settlement hook hears of it.")
        self._follow(buyer, lease["id"])
        screen.step("The buyer releases the lease.")
        lease = buyer.release(lease["id"])
        _until("the hook's last event", lambda: self._show_events() and ".ended." in self._events[-1]["type"])
        seller = sellers[lease["seller"]]
        screen.step("Both sides agree on the bill.")
        screen.leases([lease, seller.lease(lease["id"])])
        return {"lease": lease, "events": self._events, **self._show_money(buyer, seller, lease["id"])}

    def _show_money(self, buyer: Client, seller: Client, lease_id: str) -> Json:
        screen = self._screen
        sold = _until("the receipt", lambda: found if (found := seller.lease(lease_id))["settled"] else None)
        receipt = Receipt.verified(sold["receipt"], Agreement.read(Record.read(sold["record"])))
        wallets = {"buyer": buyer.wallet(), "seller": seller.wallet()}
        books = audit_home(Home(self._folder / "middle"))
        if books.problems:
            raise CannotDo("unbalanced", f"the hub's books do not balance: {books.problems[0]}")
        screen.step("The seller redeemed its vouchers, and the hub freed the rest of the hold.")
        for name, wallet in wallets.items():
            screen.line(f"{name:<8} balance ${wallet['balance_usd']}  held ${wallet['held_usd']}")
        signer = short_id(receipt.record.signers()[0])
        screen.line(
            f"receipt  ${format_usd(receipt.total)} for {receipt.total_ms} ms, verified: the hub {signer} signed it"
        )
        screen.line(f"audit    {books.counts['transfers']} transfers, which balance to the micro-dollar")
        return {"receipt": sold["receipt"], "wallets": wallets}

    def _open_market(self) -> tuple[Client, dict[str, Client]]:
        screen = self._screen
        screen.step("Starting a hub and five nodes on loopback. Each node knows only the first.")
        middle, hub_launch = self._launch("middle", {}), self._launch("middle", {"name": "demo"}, "hub")
        hub_launch.wait_until_ready()
        hub = self._stack.enter_context(closing(HubClient.of(hub_launch.home)))
        first, hub_status = self._ready(middle).status(), hub.status()
        joining = {"peers": first["addrs"], "hub": hub_status["url"]}
        hook = shlex.join([sys.executable, "-S", "-c", _APPEND, str(self._events_file)])
        launches = {name: self._launch(name, {**joining, "hook": hook}) for name in _SELLERS}
        buyer = self._ready(self._launch("buyer", joining))
        clients = {name: self._ready(launch) for name, launch in launches.items()}
        nodes = {"middle": first, **{name: c.status() for name, c in {**clients, "buyer": buyer}.items()}}
        for name, node in nodes.items():
            screen.line(f"{name:<8} key {short_id(node['key'])}  pid {node['pid']}")
        screen.line(f"{'hub':<8} key {short_id(hub_status['key'])}  pid {hub_status['pid']}")
        granted = hub.credit(nodes["buyer"]["key"], "10.000000", "demo")
        screen.line(f"The hub's operator grants the buyer ${granted['usd']} of credit.")
        screen.step("Three sellers list their cards. These are declared, not detected: no GPU is used.")
        for name, client in clients.items():
            for offer in client.sell({"offers": _SELLERS[name], "voucher_every_ms": _VOUCHER_EVERY_MS}):
                screen.line(f"{name:<8} {offer['cards']} x {offer['gpu']}")
        return buyer, {nodes[name]["key"]: client for name, client in clients.items()}

    def _follow(self, buyer: Client, lease_id: str) -> None:
        signed_ms = 0

        def next_voucher() -> Json | None:
            voucher = buyer.lease(lease_id)["voucher"]
            if voucher and voucher["ms"] > signed_ms:
                return voucher
            self._show_events()
            return None

        for _ in range(_VOUCHERS):
            voucher = _until("a voucher", next_voucher)
            signed_ms = voucher["ms"]
            self._screen.line(f"voucher  {signed_ms:>6} ms  ${voucher['usd']}")

    def _show_events(self) -> bool:
        lines = self._events_file.read_text().split("\n")[:-1] if self._events_file.exists() else []
        for line in lines[len(self._events) :]:
            self._events.append(event := json.loads(line))
            self._screen.line(
                f"hook     {event['type'].removeprefix(TYPE_PREFIX):<17} ${event['data']['paid_usd']}"
            )
        return bool(self._events)

    def _launch(self, name: str, changes: Json, daemon: Daemon = "node") -> Launch:
        common = {"market": "demo", "listen": "/ip4/127.0.0.1/tcp/0"} if daemon == "node" else {}
        launch = Launch(Home(self._folder / name), common | changes, daemon, tethered=True)
        self._stack.callback(launch.stop)
        return launch

    def _ready(self, launch: Launch) -> Client:
        launch.wait_until_ready()
        client = Client.of(launch.home)
        self._stack.callback(client.close)
        return client


def _until(what: str, look: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + _WAIT_S
    while not (found := look()):
        if time.monotonic() > deadline:
            raise CannotDo("demo_stuck", f"the demo waited {_WAIT_S} s for {what}.")
        time.sleep(0.05)
    return found
