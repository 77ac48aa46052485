"""One real PostgreSQL server for all tests of a process."""

import pytest


@pytest.fixture(scope="session")
def postgres():
    from sim.postgres import MISSING, programs, running

    if not programs():
        pytest.skip(MISSING)
    with running(is_durable=False) as server:
        yield server


@pytest.fixture(scope="session")
def reused_database(postgres):
    """For a test that empties it first, which is quicker than making one."""
    return postgres.new_database()
