import pytest

from sim.market import offer


@pytest.fixture
async def seller(market):
    """One card at a micro-dollar a millisecond."""
    return await market.add("seller", sells=offer(usd="3.6"))


@pytest.fixture
async def buyer(market, seller):
    return await market.add("buyer")
