"""A pytest plugin. With `pytest_plugins = ["sim.fixture"]`, an async test can ask for `market`."""

from collections.abc import AsyncIterator

import pytest

from sim.market import Market, open_market


@pytest.fixture
async def market() -> AsyncIterator[Market]:
    """An empty market on a virtual clock."""
    async with open_market() as simulated:
        yield simulated
        assert not simulated.evidence.failures, simulated.evidence.failures
