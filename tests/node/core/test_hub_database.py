"""Nodes at a simulated hub whose database fails. A card here costs a micro-dollar a millisecond."""

import pytest
import trio

from sim.fakes.chain import address_of
from sim.market import offer


@pytest.mark.parametrize("trouble", [{"is_away": True}, {"lost_answers": 1}], ids=["outage", "lost answers"])
async def test_a_lease_and_a_payout_outlast_it_and_each_is_paid_once(market, trouble):
    hub = await market.add_hub(usdc=True)
    seller, buyer = await market.add(sells=offer(usd="3.6")), await market.add()
    await hub.fund(buyer.key, "10")
    await buyer.node.wallet.register(address_of(buyer.key))
    lease = await buyer.rent(term_ms=240_000)
    await trio.sleep(15)
    await buyer.node.wallet.withdraw(1_000_000)
    hub.set_database_trouble(**trouble)
    await trio.sleep(180)  # Past the credit window.
    assert not seller.lease(lease).ended
    hub.set_database_trouble()
    await market.until(lambda: seller.lease(lease).ended and not (hub.is_busy or hub.balance(buyer.key)[1]))
    assert (hub.balance(seller.key), hub.balance(buyer.key)) == ((240_000, 0), (8_760_000, 0))
    assert hub.chain.held() == 9_000_000
