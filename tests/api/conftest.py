import itertools
import json

import pytest

from sim.market import offer
from tests.support.daemons import wait_for

_NUMBERS = itertools.count()


class Pair:
    """A buyer, and a seller of 64 cards at a micro-dollar a millisecond each."""

    def __init__(self, daemon):
        self.seller = daemon("seller").up()
        self.seller.sell(offer(usd="3.6", cards=64), "--voucher-every", "200ms", "--credit-window", "30s")
        self.buyer = daemon("buyer").up(peer=self.seller)
        self.owner = self.buyer.http()
        wait_for(lambda: self.owner.post("/v1/search").json())

    def token(self, *scopes, on=None, **limits):
        """An HTTP client with a new token, whose name is its `name`."""
        client, name = (on or self.buyer).http(), f"token-{next(_NUMBERS)}"
        made = client.post("/v1/tokens", json={"name": name, "scopes": scopes, **limits}).json()
        client.headers["authorization"], client.name = f"Bearer {made['token']}", name
        return client

    def crash(self):
        self.buyer.kill()
        self.buyer.up()
        assert json.loads(self.buyer.home.api_file.read_text())["url"] == self.owner.base_url


@pytest.fixture(scope="module")
def pair(shared_daemon):
    return Pair(shared_daemon)
