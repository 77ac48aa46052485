"""A pytest plugin. With `pytest_plugins = ["sim.fixture"]`, an async test can ask for `market`."""

from collections.abc import AsyncIterator

import pytest

from sim.checks import check
from sim.market import Market, open_market


@pytest.fixture
async def market() -> AsyncIterator[Market]:
    """An empty market on a virtual clock. When the test is over, what happened must have kept the promises."""
    async with open_market() as simulated:
        yield simulated
        if simulated.hub:
            simulated.hub.close_the_books()
        violations = check(simulated.evidence)
    if violations:
        pytest.fail("\n\n".join(map(str, violations)), pytrace=False)
