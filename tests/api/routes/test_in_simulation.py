"""Routes whose tests need a hub or a look inside the node, in the simulator."""

import httpx
import pytest

from gpumarket.api.app import build_app
from sim.market import offer
from sim.practice.api import FixedLinks


def client_of(node):
    transport = httpx.ASGITransport(build_app(node, "http://node", None, "owner", FixedLinks()))
    return httpx.AsyncClient(
        transport=transport, base_url="http://node", headers={"authorization": "Bearer owner"}
    )


async def test_a_payout_to_an_address_is_refused_at_a_credit_hub(market):
    await market.add_hub()
    async with client_of((await market.add()).node) as client:
        refusal = (await client.post("/v1/payouts", json={"usd": "1", "address": "0x" + "1" * 40})).json()
    assert refusal["code"] == "wrong_kind" and "pays to no address" in refusal["detail"]


@pytest.mark.parametrize(("price", "wakes"), [("auto", 1), (" AUTO ", 1), ("0.50", 0)])
async def test_a_change_to_an_automatic_price_fetches_the_book_however_it_is_spelt(
    market, monkeypatch, price, wakes
):
    node, woken = (await market.add(sells=offer())).node, []

    async def wake(*_):
        woken.append(price)

    monkeypatch.setattr(type(node.light_mode), "wake", wake)
    async with client_of(node) as client:
        await client.patch(f"/v1/offers/{node.listings.listed()[0].id}", json={"price": price})
    assert len(woken) == wakes
