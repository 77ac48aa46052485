"""The soak's market, and what is done to it over and over."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random
from typing import cast

from gpumarket.client.client import Client
from gpumarket.client.home import Home
from gpumarket.client.hub_client import HubClient
from gpumarket.records.errors import CannotDo
from gpumarket.schema.orders import BidOrderJson, RentJson
from sim.market import offer
from sim.soak.guest import guest
from sim.soak.resident import NODE, Resident

Act = Callable[[Random], None]

# Whoever has readers of asks keeps the latest changes, and takes about an hour to fill the room for them.
KEEPS_ASKS = "seller"

_CARDS = 64  # So that there are some left while the leases of killed guests wait out their credit window.
_CREDIT_WINDOW_MS = 15_000


class Churn:
    """Each act has a thread of its own. Once `calm` is set, they hurry to their end."""

    def __init__(self, stack: ExitStack, folder: Path, pace: float) -> None:
        self.calm = threading.Event()
        self.done, self.refused = Counter[str](), Counter[str]()
        self._folder, self._pace = folder, pace
        relay = Resident(stack, Home(folder / "relay"), NODE | {"relay": True})
        hub = Resident(stack, Home(folder / "hub"), {}, "hub")
        for resident in (relay, hub):
            resident.wait_until_ready()
        self._hub = stack.enter_context(closing(HubClient.of(hub.home)))
        with closing(Client.of(relay.home)) as client:
            self._joining = NODE | {"peers": client.status()["addrs"], "hub": self._hub.status()["url"]}
        traders = [
            Resident(stack, Home(folder / name), self._joining | more)
            for name, more in (
                ("seller", {"hook": "sh -c 'cat > /dev/null'"}),
                ("hidden-seller", {"listen": "none"}),
                ("buyer", {}),
            )
        ]
        for resident in traders:
            resident.wait_until_ready()
        self.residents, self._nodes = [relay, hub, *traders], [relay, *traders]
        *self._sellers, self._buyer = (stack.enter_context(closing(Client.of(t.home))) for t in traders)
        self._fund(self._buyer)
        for seller in self._sellers:
            _sell(seller, "RTX 4090", Random(0))

    def acts(self) -> dict[Act, float]:
        """With the seconds between one and the next."""
        return {
            self.visit: 4,
            self.rent: 1,
            self.bid: 3,
            self.group: 15,
            self.reprice: 4,
            self.read_events: 1,
            self.look: 1,
        }

    def repeat(self, act: Act, pause_s: float) -> None:
        random = Random(act.__name__)
        while not self.calm.is_set():
            try:
                act(random)
                self.done[act.__name__] += 1
            except CannotDo as error:
                self.refused[f"{act.__name__} {error.code}"] += 1
            self._linger(random, pause_s)

    def visit(self, random: Random) -> None:
        """A guest sells to the buyer and rents from a seller. It then stops or is killed, with both leases live."""
        home = Home(self._folder / f"guest-{random.randbytes(4).hex()}")
        settings = self._joining | random.choice([{}, {"listen": "none"}])
        with guest(home, settings, is_killed=random.random() < 0.5) as client:
            _sell(client, "T4", random)
            self._fund(client)
            client.rent({"gpu": ["4090"]})
            self._buyer.place({"gpu": ["T4"], "expires_in_ms": 5000, "term_ms": 20_000})
            self.calm.wait(random.uniform(1, 4))

    def rent(self, random: Random) -> None:
        limit = random.choice([{}, {}, {"count": 2}, {"term_ms": 1000}, {"budget": "0.000100"}])
        lease = self._buyer.rent(cast(RentJson, {"gpu": ["4090"], **cast(RentJson, limit)}))
        self._linger(random, 2)
        self._buyer.release(lease["id"])

    def bid(self, random: Random) -> None:
        """It rests below the market, and half of the time is raised until it fills."""
        bid = self._buyer.place({"gpu": ["4090"], "max_price": "0.01", "keep": random.random() < 0.5})
        try:
            self._linger(random, 1)
            if random.random() < 0.5:
                self._buyer.change_bid(bid["id"], {"max_price": "1"})
                self._linger(random, 2)
        finally:
            self._buyer.cancel_bid(bid["id"])

    def group(self, random: Random) -> None:
        order: BidOrderJson = {"gpu": ["4090"], "nodes": 2, "now": True}
        bid = self._buyer.place(order)
        self._linger(random, 3)
        self._buyer.cancel_bid(bid["id"])

    def reprice(self, random: Random) -> None:
        _sell(random.choice(self._sellers), "RTX 4090", random)

    def read_events(self, random: Random) -> None:
        """It hangs up with events unread."""
        node = random.choice(self._nodes)
        kinds = "bid,lease,job" + ",ask" * (node.name == KEEPS_ASKS)
        with node.connect() as http, http.stream("GET", "/v1/events", params={"kinds": kinds}) as response:
            response.raise_for_status()
            self._linger(random, 2)

    def look(self, random: Random) -> None:
        paths = ("status", "prices", "leases?limit=20", "ledger?limit=20", "bids?limit=20", "offers")
        with random.choice(self._nodes).connect() as http:
            http.get(f"/v1/{random.choice(paths)}").raise_for_status()
            http.post("/v1/search", json={"vram_mb": random.randrange(1, 24_000)}).raise_for_status()

    def has_live_leases(self) -> bool:
        return any(node.leases(live=True) for node in (*self._sellers, self._buyer))

    def _fund(self, node: Client) -> None:
        key = node.status()["key"]
        self._hub.credit(key, "1000.000000", key)

    def _linger(self, random: Random, mean_s: float) -> None:
        self.calm.wait(random.uniform(0, 2 * mean_s) / self._pace)


def _sell(node: Client, model: str, random: Random) -> None:
    offers = offer(model, f"0.{random.randrange(300_000, 400_000)}", _CARDS if "4090" in model else 1)
    node.sell({"offers": offers, "voucher_every_ms": 2000, "credit_window_ms": _CREDIT_WINDOW_MS})
